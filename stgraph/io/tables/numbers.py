"""Parsing of numbers: decimal marks, thousands separators and missing-value markers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.tables.cells import as_text, factorize_column, is_all_text, split_words
from stgraph.io.tables.missing_values import NONE_MARKER, collect_missing_markers
from stgraph.utils.identifiers import normalize_id

_OPPOSITE_MARK = {".": ",", ",": "."}
_GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"  # these separate thousands with either decimal mark
_UNIT_SYMBOL_PATTERN = "[$€£¥%]"
_PADDED_UNIT_SYMBOL_PATTERN = rf"\s*{_UNIT_SYMBOL_PATTERN}\s*"
_AMBIGUOUS_NUMBER_PATTERN = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234: a fraction or an integer
_THREE_DIGIT_INTEGER_PATTERN = r"[1-9][0-9][0-9]"
_BOOLEAN_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PRECIPITATION_NAME = re.compile(r"precip\w*|prcp|snwd|(rain|snow)(fall|depth)?(mm|cm|in)?")


def _build_number_pattern(decimal: str) -> str:
    separator = f"[{_OPPOSITE_MARK[decimal]}{_GROUP_SEPARATORS}]"
    # The Indian numbering system has groups of two digits.
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    return rf"[-+]?(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?"


_NUMBER_PATTERNS = {decimal: _build_number_pattern(decimal) for decimal in _OPPOSITE_MARK}
_NUMERAL = re.compile(f"{_NUMBER_PATTERNS['.']}|{_NUMBER_PATTERNS[',']}")


def is_numeral(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    text = re.sub(_PADDED_UNIT_SYMBOL_PATTERN, "", text.lower().replace("−", "-"))
    return bool(_NUMERAL.fullmatch(text))


def _normalize_text(cells: pd.Index) -> pd.Index:
    """Convert the cells to lowercase strings without currency and percent signs."""
    text = as_text(cells).str.lower().str.replace("−", "-")
    if not text.str.contains(_UNIT_SYMBOL_PATTERN).any():
        return text
    return text.str.replace(_PADDED_UNIT_SYMBOL_PATTERN, "", regex=True)


def get_text_cells(column: pd.Series) -> pd.Index:
    """Return the unique cells that are strings, and therefore still contain their decimal mark."""
    _, cells = factorize_column(column)
    return cells if is_all_text(cells) else cells[[isinstance(cell, str) for cell in cells]]


def detect_decimal_mark(cells: pd.Index) -> str | None:
    """Return the decimal mark of most unambiguous cells (`1,5`, but not `1,234`), or `None`."""
    text = _normalize_text(cells)
    dot_mask = np.asarray(text.str.fullmatch(_NUMBER_PATTERNS["."]))
    comma_mask = np.asarray(text.str.fullmatch(_NUMBER_PATTERNS[","]))
    dot_count = (dot_mask & ~comma_mask).sum()
    comma_count = (comma_mask & ~dot_mask).sum()
    if not dot_count and not comma_count:
        return None
    return "," if comma_count > dot_count else "."


def infer_decimal_mark(
    text_columns: Iterable[pd.Index], sep: str, default_mark: str | None
) -> str | None:
    """Return the decimal mark of a table, or `None` if it has none or is ambiguous.

    Args:
        text_columns: The string cells of each numeric column.
        sep: The field separator.
        default_mark: The mark to use if all numbers are ambiguous.
    """
    columns = [
        _normalize_text(cells)
        for cells in text_columns
        if as_text(cells).str.contains("[.,]").any()
    ]
    if not columns:
        return None
    if mark := detect_decimal_mark(columns[0].append(columns[1:])):
        return mark
    ambiguous_columns = [
        cells for cells in columns if cells.str.fullmatch(_AMBIGUOUS_NUMBER_PATTERN).any()
    ]
    if not ambiguous_columns:
        return None
    return default_mark or _guess_decimal_mark(ambiguous_columns, sep)


def _guess_decimal_mark(ambiguous_columns: list[pd.Index], sep: str) -> str | None:
    # Locales with a decimal comma use semicolon files, where a dot may separate thousands.
    thousands_separator = "." if sep == ";" else ","
    columns_with_hundreds = [
        cells
        for cells in ambiguous_columns
        if cells.str.fullmatch(_THREE_DIGIT_INTEGER_PATTERN).sum() > 1
    ]
    # A program that writes 980 without decimals does not pad a fraction with a zero, as in 1,230.
    trailing_zero_pattern = rf"[0-9]+[{thousands_separator}][0-9][0-9]0"
    if any(cells.str.fullmatch(trailing_zero_pattern).any() for cells in columns_with_hundreds):
        return _OPPOSITE_MARK[thousands_separator]
    has_commas = any(cells.str.contains(",").any() for cells in ambiguous_columns)
    return None if sep == ";" or has_commas or columns_with_hundreds else "."


def _get_numeric_words(column_name: Any) -> dict[str, float]:
    # Weather services write T for a trace of precipitation that is too small to measure.
    is_precipitation = any(_PRECIPITATION_NAME.fullmatch(word) for word in split_words(column_name))
    return _BOOLEAN_WORDS | {"t": 0.0} if is_precipitation else _BOOLEAN_WORDS


def is_categorical(column: pd.Series, missing_value: Sequence[float | str] = ()) -> bool:
    """Return whether most non-missing cells of `column` are not numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    codes, cells = factorize_column(column)
    counts = np.bincount(codes)
    text = _normalize_text(cells)
    missing_mask = text.isin(collect_missing_markers(missing_value))
    numeric_mask = text.str.fullmatch(_NUMERAL.pattern) | text.isin(_get_numeric_words(column.name))
    if not numeric_mask.any():
        return bool((~missing_mask | (text == NONE_MARKER)).any())
    word_count = counts[~missing_mask & ~numeric_mask].sum()
    # In a column that has other words, "yes" and "no" are categories too.
    boolean_mask = text.isin(_BOOLEAN_WORDS)
    number_count = counts[numeric_mask & ~boolean_mask].sum()
    return bool(word_count and word_count + counts[boolean_mask].sum() > number_count)


def parse_numbers(
    column: pd.Series,
    decimal: str | None = None,
    missing_value: Sequence[float | str] = (),
    dtype: str = "f4",
) -> np.ndarray:
    """Convert `column` to floats, with NaN for missing values. Raise `DataError` on other text."""
    if column.dtype.kind in "mMc":
        raise DataError(f"Column {column.name!r} must hold real numbers, got {column.dtype}.")
    if pd.api.types.is_numeric_dtype(column):
        source_dtype = None if column.dtype.kind == "f" else "f8"
        exact_values = column.to_numpy(dtype=source_dtype, na_value=np.nan)
    else:
        exact_values = _parse_text_column(column, decimal, missing_value)
    with np.errstate(over="ignore"):
        values = exact_values.astype(dtype)
    for marker in missing_value:
        if not isinstance(marker, str):
            values[exact_values == marker] = np.nan
    if (infinite_mask := np.isinf(values)).any():
        index = int(infinite_mask.argmax())
        raise DataError(
            f"Column {column.name!r} holds an infinite or out-of-range value, "
            f"{exact_values[index]}, in row {column.index[index]}. Clear the cell if the value is "
            "missing."
        )
    return values


def coerce_numbers(cells: pd.Index, decimal: str | None) -> np.ndarray:
    """Convert `cells` to float64, with NaN for each cell that is not a number."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy("f8", na_value=np.nan)
    mark = decimal or "."
    text = _normalize_text(cells)
    valid_mask = text.str.fullmatch(f"{_NUMBER_PATTERNS[mark]}|[-+]?inf(?:inity)?")
    text = text.str.replace(f"[{_OPPOSITE_MARK[mark]}{_GROUP_SEPARATORS}]", "", regex=True)
    values = np.array(text.str.replace(",", ".").where(valid_mask).astype("f8"))
    if cells.dtype == object:  # a spreadsheet column can mix numbers and strings
        numeric_mask = np.array([isinstance(cell, int | float | np.number) for cell in cells], bool)
        values[numeric_mask] = cells[numeric_mask].astype("f8")
    return values


def _parse_text_column(
    column: pd.Series, decimal: str | None, missing_value: Sequence[float | str]
) -> np.ndarray:
    codes, cells = factorize_column(column)
    values = coerce_numbers(cells, decimal)
    text = as_text(cells).str.lower()
    for word, number in _get_numeric_words(column.name).items():
        values[text == word] = number
    missing_mask = text.isin(collect_missing_markers(missing_value))
    invalid_mask = np.isnan(values) & ~missing_mask
    if decimal is None:
        ambiguous_mask = _normalize_text(cells).str.fullmatch(_AMBIGUOUS_NUMBER_PATTERN)
        invalid_mask |= cells.isin(get_text_cells(column)) & ambiguous_mask & ~missing_mask
    if invalid_mask.any():
        code = int(invalid_mask.argmax())
        row_label = column.index[np.argmax(codes == code)]
        raise _make_invalid_number_error(column.name, cells[code], row_label, decimal)
    return np.where(missing_mask, np.nan, values)[codes]


def _make_invalid_number_error(
    column_name: Any, cell: Any, row_label: Any, decimal: str | None
) -> AmbiguousFormatError:
    prefix = f"Column {column_name!r} holds {cell!r} in row {row_label}"
    if not is_numeral(normalize_id(cell)):
        return AmbiguousFormatError(
            f"{prefix}, which cannot be read as a number. Correct it, or pass it as missing_value= "
            "if it marks a missing value."
        )
    if decimal is None:
        mark = "," if "," in cell else "."
        return AmbiguousFormatError(
            f"{prefix}, which could be a fraction or an integer. Pass decimal={mark!r} if it is a "
            f"fraction, or decimal={_OPPOSITE_MARK[mark]!r} if not."
        )
    return AmbiguousFormatError(
        f"{prefix}, but the table was read with the decimal mark {decimal!r}. Correct the cell, or "
        f"pass decimal={_OPPOSITE_MARK[decimal]!r}."
    )

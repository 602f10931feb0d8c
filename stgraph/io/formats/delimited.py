"""The reader of CSV and other delimited text."""

import csv
import dataclasses
import heapq
import itertools
import re
import statistics
import warnings
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stgraph.exceptions import InvalidArgumentError
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.cells import UNNAMED, find_column
from stgraph.io.tables.header import SAMPLE_ROW_COUNT, apply_header, find_header
from stgraph.io.tables.missing_values import (
    COMMON_MISSING_MARKERS,
    NONE_MARKER,
    collect_missing_markers,
)
from stgraph.io.tables.numbers import detect_decimal_mark, is_numeral
from stgraph.io.tables.wide_text import MIN_WIDE_COLUMN_COUNT, convert_numeric_text
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.utils.identifiers import normalize_id

if TYPE_CHECKING:
    from stgraph.io.files import FileOptions

_DECIMAL_SAMPLE_CELL_COUNT = 3000
_MARKER_SAMPLE_COLUMN_COUNT = 40
_MAX_TYPED_COLUMN_COUNT = 500  # with more, pandas' per-column options cost more than they save
_SEARCH_CELL_COUNT = 2_000_000  # the cells of a wide table that are searched for a first fraction
_CHUNK_CELL_COUNT = 12_000_000  # the cells of a long table that are in memory as text at once
_SAMPLE_LINE_LENGTH = 500
_SEPARATORS = "\t;|,"  # by priority, if the numbers do not decide
_WHITESPACE_SEPARATOR = r"\s+"
_SEPARATOR_ALIASES = {" ": _WHITESPACE_SEPARATOR, r"\t": "\t"}  # as typed in a shell
_QUOTED_FIELD = re.compile(r'"[^"]*"?')
_UNUSED_CHARACTER = "\x1f"  # a control character that does not occur in tables


def read_delimited(
    path: Path, options: "FileOptions", key_columns: Collection[str] | None
) -> RawTable:
    """Infer the separator and the header from the first lines, then parse the file with pandas."""
    encoding = options.encoding or "utf-8-sig"
    lines = _read_lines(path, encoding, SAMPLE_ROW_COUNT)
    sep = options.sep or _sniff_separator(lines)
    sep = _SEPARATOR_ALIASES.get(sep, sep)
    sample_rows = _split_fields(lines, sep)
    header = find_header(sample_rows, options.header, options.inferred.is_headerless)
    columns = list(itertools.zip_longest(*sample_rows[header.first_data_row :], fillvalue=""))
    names = [normalize_id(name) for name in header.names]
    names += [""] * (len(columns) - len(names))

    time_indices = _find_time_indices(names, columns)
    key_indices = time_indices | _find_key_indices(names, key_columns)
    decimal = options.decimal or _detect_sample_decimal_mark(columns, key_indices)
    if decimal is None and len(names) >= MIN_WIDE_COLUMN_COUNT and len(lines) == SAMPLE_ROW_COUNT:
        later_columns = _sample_marked_lines(path, encoding, sep, len(names))
        decimal = _detect_sample_decimal_mark(later_columns, key_indices)
    missing_value = getattr(options, "missing_value", ())
    markers = _find_missing_markers(columns, missing_value)
    if len(names) < _MAX_TYPED_COLUMN_COUNT or key_columns is None:
        column_options: dict[str, Any] = {
            "categorical_indices": key_indices if key_columns else set(),
            "dtype": _choose_key_dtypes(columns, key_indices, time_indices) or None,
            "na_values": {
                index: [""] if index in key_indices else markers for index in range(len(names))
            },
        }
    else:
        # The space, which later stages strip, keeps an id such as NA from matching a marker.
        converters = dict.fromkeys(key_indices, lambda text: f"{text} " if text else np.nan)
        column_options = {"converters": converters, "na_values": markers}
    frame = _parse_file(
        path,
        sep=sep,
        encoding=encoding,
        names=range(len(names)),
        skiprows=header.first_data_row,
        skipinitialspace=any(f"{sep} " in line or line.startswith(" ") for line in lines),
        # If the sample is ambiguous, fractions stay text, so that the whole table can decide.
        decimal=decimal if decimal and decimal != sep else _UNUSED_CHARACTER,
        **column_options,
    )
    frame.index += header.first_data_row + 1
    table = apply_header(frame, names, header, sample_rows, options.selects_columns)
    table = table.with_inferred(sep=sep, decimal=decimal)
    key_names = {names[index] or UNNAMED for index in key_indices}
    if key_columns is not None:
        table = convert_numeric_text(table, key_names, missing_value, options.inferred)
    if time_indices or table.frame.empty or not len(table.find_empty_rows()):
        return table
    return _mark_missing_steps(table, _read_lines(path, encoding), sep)


def _open_source(path: Path) -> AbstractContextManager[Any]:
    """Return what `pd.read_csv` reads. pandas decompresses every other format by itself."""
    return pa.input_stream(path, "zstd") if path.suffix.lower() == ".zst" else nullcontext(path)


def _read_lines(path: Path, encoding: str, max_count: int | None = None) -> list[str]:
    """Read lines through pandas, which decompresses the file."""
    with _open_source(path) as source:
        frame = pd.read_csv(
            source,
            encoding=encoding,
            sep=_UNUSED_CHARACTER,
            quoting=csv.QUOTE_NONE,
            names=["line"],
            dtype=object,
            nrows=max_count,
            na_filter=False,
            skip_blank_lines=False,
        )
    return [f"{line}\n" for line in frame["line"]]


def _sniff_separator(lines: list[str]) -> str:
    unquoted_lines = [_QUOTED_FIELD.sub("", line).strip("\r\n") for line in lines if line.strip()]
    if not unquoted_lines:
        return ","
    start = len(unquoted_lines) // 2  # skips the titles and notes above the data
    sample = unquoted_lines[start : start + max(1, len(unquoted_lines) // 4)]
    # csv.Sniffer requires the same separator count in every line, which titles, ragged rows and
    # decimal commas violate.
    candidates = [
        sep for sep in _SEPARATORS if statistics.median_low(sep in line for line in sample)
    ]
    if not candidates:
        return _WHITESPACE_SEPARATOR if _is_space_separated(unquoted_lines[0], sample) else ","

    def count_number_characters(sep: str) -> int:
        cells = (cell for line in sample for cell in line[:_SAMPLE_LINE_LENGTH].split(sep))
        return sum(len(cell) for cell in cells if is_numeral(cell.strip()))

    # Any other candidate, such as the comma of 1,5 or the semicolon of rain;fog, leaves fewer numbers.
    return max(candidates, key=count_number_characters) if len(candidates) > 1 else candidates[0]


def _is_space_separated(first_line: str, sample: list[str]) -> bool:
    rows = [line.split() for line in sample]
    return len(first_line.split()) > 1 and all(len(row) > 1 and is_numeral(row[-1]) for row in rows)


def _split_fields(lines: list[str], sep: str) -> list[list[str]]:
    if sep == _WHITESPACE_SEPARATOR:
        lines = [" ".join(line.split()) for line in lines]
        sep = " "
    if len(sep) != 1:
        raise InvalidArgumentError(f"sep must be one character, got {sep!r}.")
    rows = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    return [list(map(str.strip, row)) for row in rows]


def _find_time_indices(names: list[str], columns: list[tuple[str, ...]]) -> set[int]:
    by_name = {
        index for index, name in enumerate(names) if infer_time_role(name) in ("timestamp", "hour")
    }
    by_value = {index for index, cells in enumerate(columns) if is_timestamp(cells[0])}
    return by_name | by_value


def _find_key_indices(names: list[str], key_columns: Collection[str] | None) -> set[int]:
    if key_columns is None:
        return set(range(len(names)))
    key_names = {find_column(names, name) for name in key_columns}
    return {index for index, name in enumerate(names) if name in key_names}


def _sample_marked_lines(
    path: Path, encoding: str, sep: str, column_count: int
) -> list[tuple[str, ...]]:
    """Return the columns of the lines below the header's sample with the most dots and commas."""
    lines = _read_lines(path, encoding, SAMPLE_ROW_COUNT + _SEARCH_CELL_COUNT // column_count)
    marked_lines = heapq.nlargest(
        3, lines[SAMPLE_ROW_COUNT:], key=lambda line: line.count(".") + line.count(",")
    )
    return list(itertools.zip_longest(*_split_fields(marked_lines, sep), fillvalue=""))


def _detect_sample_decimal_mark(
    columns: list[tuple[str, ...]], key_indices: set[int]
) -> str | None:
    value_columns = (column for index, column in enumerate(columns) if index not in key_indices)
    cells = (cell for column in value_columns for cell in column if "." in cell or "," in cell)
    sample = list(itertools.islice(cells, _DECIMAL_SAMPLE_CELL_COUNT))
    return detect_decimal_mark(pd.Index(sample, dtype="str"))


def _find_missing_markers(
    columns: list[tuple[str, ...]], missing_value: Sequence[float | str]
) -> list[str]:
    """Return the common markers and those in the sample. Any other leaves its column as text."""
    markers = collect_missing_markers(missing_value) - {NONE_MARKER}
    cells = {cell for column in columns[:_MARKER_SAMPLE_COLUMN_COUNT] for cell in column}
    return [*COMMON_MISSING_MARKERS, *(cell for cell in cells if cell.lower() in markers)]


def _choose_key_dtypes(
    columns: list[tuple[str, ...]], key_indices: set[int], time_indices: set[int]
) -> dict[int, str]:
    """Choose the fastest dtype that preserves the text of each key column."""
    dtypes = {}
    for index in key_indices:
        sample = columns[index] if index < len(columns) else ()
        # Categories are fast for few ids or repeated timestamps. For distinct timestamps, pandas
        # is several times faster without a dtype, which is safe unless they look like numbers.
        if index not in time_indices or len(set(sample)) < len(sample) / 2:
            dtypes[index] = "category"
        elif any(map(is_numeral, sample)):
            dtypes[index] = "str"
    return dtypes


def _parse_file(
    path: Path, categorical_indices: Collection[int] = (), **csv_options: Any
) -> pd.DataFrame:
    """Call `pd.read_csv`, and encode the categorical columns chunk by chunk to limit memory."""
    csv_options |= {"header": None, "skip_blank_lines": False, "keep_default_na": False}
    value_chunks = []
    key_chunks: dict[int, list[pd.Categorical]] = {
        index: [] for index in sorted(categorical_indices)
    }
    with _open_source(path) as source, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        if not categorical_indices:
            return pd.read_csv(source, **csv_options)
        chunk_row_count = _CHUNK_CELL_COUNT // len(csv_options["names"]) + 1
        with pd.read_csv(source, chunksize=chunk_row_count, **csv_options) as reader:
            for chunk in reader:
                for index, chunks in key_chunks.items():
                    chunks.append(_to_categorical(chunk.pop(index)))
                value_chunks.append(chunk)
    frame = pd.concat(value_chunks) if len(value_chunks) > 1 else value_chunks[0]
    value_chunks.clear()
    keys = {
        index: pd.api.types.union_categoricals(key_chunks.pop(index)) for index in list(key_chunks)
    }
    return pd.concat([frame, pd.DataFrame(keys, frame.index, copy=False)], axis=1).sort_index(
        axis=1
    )


def _to_categorical(column: pd.Series) -> pd.Categorical:
    if column.dtype == "category":
        codes = column.array.codes
        categories = column.cat.categories
    else:
        codes, categories = pd.factorize(column)
    return pd.Categorical.from_codes(codes, categories.astype("str"))


def _mark_missing_steps(table: RawTable, lines: list[str], sep: str) -> RawTable:
    """Record which empty rows are steps with missing values, as opposed to blank lines."""
    empty_lines = table.frame.index[table.find_empty_rows()]
    last_data_line = max(table.frame.index.difference(empty_lines), default=0)
    # `NA,NA` is a step. So is `,`, except after the data, where spreadsheets append such lines.
    step_lines = frozenset(
        line_number
        for line_number in empty_lines
        if lines[line_number - 1].strip(" \r\n" + (sep if line_number > last_data_line else ""))
    )
    return dataclasses.replace(table, missing_step_lines=step_lines)

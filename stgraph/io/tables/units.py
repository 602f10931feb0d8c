"""Numbers that are written with a unit, such as `22℃` or `5 km/h`."""

import collections
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.tables.cells import as_text, factorize_column
from stgraph.io.tables.missing_values import collect_missing_markers
from stgraph.io.tables.numbers import is_numeral

# A column with this many different quantities is numeric, and any other text in it is an error.
_MIN_QUANTITY_COUNT = 10
_QUANTITY = re.compile(
    r"""
    (?P<number>[-+−$€£¥\d.,'’\s]*\d)\s*
    (?!(?i:st|nd|rd|th)$)            # an ordinal is a label
    (?![a-zA-Z](?<![CFKWVghlLmst])$) # so is a code such as 1A or 5G
    (?P<unit>(?:°\ |deg\ )?[^\d\s.,:;~<>()/+-][^\d\s]{0,9}(?:(?<=[ms])[23](?:/[^\d\s]+)?)?)
    """,
    re.VERBOSE,
)


def remove_unit(
    column: pd.Series, missing_value: Sequence[float | str] = (), *, is_numeric: bool = False
) -> tuple[pd.Series, str | None]:
    """Return `column` without its most frequent unit, and that unit.

    A column of labels, of which a few happen to look like quantities, is returned unchanged.

    Args:
        column: The cells.
        missing_value: The custom markers of a missing value.
        is_numeric: Whether the column is known to hold numbers, and not labels.
    """
    if column.dtype.kind != "O":
        return column, None
    codes, cells = factorize_column(column)
    texts = as_text(cells)
    word_mask = texts.str.contains(r"[^\d\s.,+-]") & ~texts.str.lower().isin(
        collect_missing_markers(missing_value)
    )
    words = {index: texts[index] for index in np.flatnonzero(word_mask)}
    matches = {i: _QUANTITY.fullmatch(word) for i, word in words.items() if not is_numeral(word)}
    quantities = {i: match for i, match in matches.items() if match and is_numeral(match["number"])}
    if not quantities:
        return column, None
    unit = collections.Counter(match["unit"] for match in quantities.values()).most_common(1)[0][0]
    numbers = {
        i: match["number"] for i, match in quantities.items() if _is_same_unit(match["unit"], unit)
    }
    if not is_numeric and len(numbers) < min(len(matches), _MIN_QUANTITY_COUNT):
        return column, None
    new_cells = np.array(cells, object)
    new_cells[list(numbers)] = list(numbers.values())
    return pd.Series(new_cells[codes], column.index, object, column.name), unit


def check_unit(name: str, unit: str | None, expected_unit: str | None) -> None:
    """Raise `DataError` if the covariate `name` has two different units."""
    if unit and expected_unit and not _is_same_unit(unit, expected_unit):
        raise DataError(
            f"The input {name!r} is in {unit}, but its earlier values are in {expected_unit}. "
            "Convert it to one unit."
        )


def _is_same_unit(first: str, second: str) -> bool:
    """Return whether two spellings, such as `℃` and `° C`, name one unit."""
    first_key, second_key = (
        re.sub(r"\s|°|^deg", "", unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold())
        for unit in (first, second)
    )
    return first_key == second_key

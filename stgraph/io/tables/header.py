"""Detection of the header row and the first data row of a text file or a worksheet."""

import collections
import enum
import functools
import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError, InvalidArgumentError
from stgraph.io.raw_table import RawTable, normalize_column_names
from stgraph.io.tables.cells import UNNAMED
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.tables.missing_values import MISSING_MARKERS
from stgraph.io.tables.numbers import is_categorical, is_numeral
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.time_of_day import is_time_of_day
from stgraph.utils.formatting import format_row_numbers

SAMPLE_ROW_COUNT = 120  # twice the maximum number of title rows above a header
_SAMPLE_COLUMN_COUNT = 40  # enough to distinguish a header from a data row
_UNIT = re.compile(r"[(\[].*[)\]]|\w{0,5}/[^\W\d]\w{0,3}|.?[%°].?|mph|kph|kwh?|mwh?", re.I)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(\d\d){0,2}")


class _CellType(enum.Enum):
    EMPTY = enum.auto()
    TEXT = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    TIME_OF_DAY = enum.auto()


class Header(NamedTuple):
    """The header of a table.

    Attributes:
        names: The column names. The list is empty if the table has no header.
        row: The index of the row that holds `names`.
        first_data_row: The index of the first data row.
    """

    names: list[str]
    row: int
    first_data_row: int

    @classmethod
    def from_row(cls, rows: list[list[str]], row_index: int) -> "Header":
        """Return the header at `row_index`, with the data directly below it."""
        return cls(rows[row_index], row_index, row_index + 1)


def find_header(
    rows: list[list[str]], header: int | bool | None, is_headerless: bool | None
) -> Header:
    """Locate the header in the first rows of a table.

    Args:
        rows: The cells of the first rows.
        header: The user's option. `None` infers the header.
        is_headerless: The default for a first row that could be either numeric names or data.
    """
    if not any(map(any, rows)):
        raise DataError("the table is empty.")
    if header is None:
        return _HeaderDetector(rows).detect_header(is_headerless)
    if header is False:
        return Header([], 0, 0)
    row_index = 0 if header is True else header
    if not 0 <= row_index < len(rows):
        raise InvalidArgumentError(f"header={header} is not among the first {len(rows)} rows.")
    return Header.from_row(rows, row_index)


def apply_header(
    frame: pd.DataFrame,
    names: list[str],
    header: Header,
    sample_rows: list[list[str]],
    selects_columns: bool,
) -> RawTable:
    """Assign `names` to the data rows in `frame`, and drop the unnamed columns that are not data.

    With `selects_columns`, the options name the columns to read, so no unnamed column is data.
    """
    if len(frame) and not isinstance(frame.index, pd.RangeIndex):
        raise DataError("the rows have more fields than the header.")
    kept_indices = [
        index for index, name in enumerate(names) if name or frame.iloc[:, index].notna().any()
    ]
    # A value beyond the header's last field indicates a shifted row, so it is never dropped.
    side_indices = [
        index
        for index in kept_indices[1:]
        if index < len(header.names)
        and not names[index]
        and any(names)
        and (selects_columns or is_categorical(frame.iloc[:, index]))
    ]
    kept_indices = [index for index in kept_indices if index not in side_indices]
    if len(kept_indices) < len(names):
        frame = frame.iloc[:, kept_indices]
        names = [names[index] for index in kept_indices]
    is_headerless = not any(names)
    if is_headerless:
        names = [str(index) for index in range(len(names))]
    elif "" in names[1:]:
        index = names.index("", 1)
        raise DataError(
            f"column {kept_indices[index] + 1} has no name, but has a value in row "
            f"{frame.iloc[:, index].first_valid_index()}. Correct that row, or name the column."
        )
    table = RawTable(
        normalize_column_names(frame.set_axis([name or UNNAMED for name in names], axis=1)),
        InferredFormat(sep="", is_headerless=is_headerless),
        has_line_numbers=True,
    )
    table = table.with_notes(
        *(f"Left out: the unnamed column {index + 1}" for index in side_indices)
    )
    skipped_rows = [
        index
        for index in range(header.first_data_row)
        if any(sample_rows[index]) and (is_headerless or index != header.row)
    ]
    if not skipped_rows:
        return table
    line_numbers = np.add(skipped_rows, 1)
    return table.with_notes(f"Left out: {format_row_numbers(line_numbers)}, above the data")


class _HeaderDetector:
    """Finds the header by comparing each row with the column types of the sample's second half.

    Attributes:
        rows: The sampled rows.
        cell_types: The type of each cell.
        cell_counts: The number of non-empty cells in each row.
        nonempty_rows: The indices of the non-empty rows.
        column_types: The most common cell type of each column.
        has_dates: Whether any column holds dates.
        min_cell_count: The minimum number of non-empty cells in a header or a data row.
    """

    def __init__(self, rows: list[list[str]]):
        classify_cell = functools.cache(_classify_cell)
        self.rows = rows
        self.cell_types = [list(map(classify_cell, row[:_SAMPLE_COLUMN_COUNT])) for row in rows]
        self.cell_counts = [sum(map(bool, row)) for row in rows]
        self.nonempty_rows = [index for index, count in enumerate(self.cell_counts) if count]
        is_single_column = max(self.cell_counts) == 1
        body_types = [
            self.cell_types[index]
            for index in self.nonempty_rows[len(self.nonempty_rows) // 2 :]
            if is_single_column or self.cell_counts[index] > 1
        ]
        columns = itertools.zip_longest(*body_types, fillvalue=_CellType.EMPTY)
        self.column_types = [_find_most_common_type(column) for column in columns]
        self.has_dates = _CellType.DATE in self.column_types
        column_count = len(self.column_types) - self.column_types.count(_CellType.EMPTY)
        self.min_cell_count = max(min(2, column_count), column_count // 2)

    def detect_header(self, is_headerless: bool | None) -> Header:
        """Return the header. `is_headerless` resolves a first row of integers."""
        data_row = next(filter(self._is_data_row, self.nonempty_rows), self.nonempty_rows[-1])
        candidates = [
            index
            for index in self.nonempty_rows
            if index < data_row
            and self.cell_counts[index] + self._has_unnamed_index(index) >= self.min_cell_count
        ]
        if candidates:
            column_count = max(map(len, self.rows[data_row:]))
            header_row = self._select_header_row(candidates, column_count)
            rows_below = range(header_row + 1, data_row)
            data_row = next(itertools.filterfalse(self._is_subheader, rows_below), data_row)
            return Header(self.rows[header_row], header_row, data_row)
        is_all_text = _CellType.NUMBER not in self.column_types
        if not self.has_dates and (
            is_all_text or _is_numeric_header(self.rows, data_row, is_headerless)
        ):
            return Header.from_row(self.rows, data_row)
        return Header([], data_row, data_row)

    def _has_unnamed_index(self, row_index: int) -> bool:
        """Return whether the row starts with an empty cell, as the header of a saved index does."""
        return not self.rows[row_index][0]

    def _count_units(self, row_index: int) -> int:
        return sum(bool(_UNIT.fullmatch(cell)) for cell in self.rows[row_index])

    def _count_names(self, row_index: int, column_count: int) -> int:
        """Count the row's distinct cells, minus its units and its cells beyond `column_count`."""
        row = self.rows[row_index]
        distinct_count = len(set(row[:column_count]) - {""})
        count = distinct_count - self._count_units(row_index) - sum(map(bool, row[column_count:]))
        return count if self.has_dates else count + self._has_unnamed_index(row_index)

    def _is_data_row(self, row_index: int) -> bool:
        """Return whether the row's cell types match the column types."""
        cell_types = self.cell_types[row_index]
        if self.has_dates:
            return (_CellType.DATE, _CellType.DATE) in zip(self.column_types, cell_types)
        types_in_numeric_columns = {
            cell_type
            for column_type, cell_type in zip(self.column_types, cell_types)
            if column_type is _CellType.NUMBER
        }
        if types_in_numeric_columns - {_CellType.NUMBER, _CellType.EMPTY}:
            return False
        if _CellType.TEXT in self.column_types and _has_ordered_dates(self.rows[row_index]):
            return False
        lacks_numbers = (
            _CellType.NUMBER in self.column_types
            and _CellType.NUMBER not in types_in_numeric_columns
        )
        if lacks_numbers and len(cell_types) < len(self.column_types):
            return False
        lacks_id = self.column_types[:1] == [_CellType.TEXT] and cell_types[0] is _CellType.EMPTY
        return self.cell_counts[row_index] >= self.min_cell_count and not lacks_id

    def _is_subheader(self, row_index: int) -> bool:
        """Return whether a row between the header and the data holds units or descriptions."""
        row = self.rows[row_index]
        is_text = set(self.cell_types[row_index]) <= {_CellType.TEXT, _CellType.EMPTY}
        if not is_text or "".join(row)[:1].isdigit():
            return False
        # Without dates, a text row may be a malformed data row, which must be parsed or rejected.
        return self.has_dates or self._count_units(row_index) > 0 or not any(row[:1])

    def _select_header_row(self, candidates: list[int], column_count: int) -> int:
        """Select the header among titles, names and units: the row with the most distinct names."""

        def score_row(row_index: int) -> tuple[int, ...]:
            name_count = self._count_names(row_index, column_count)
            if not self.has_dates:
                return name_count, -row_index
            has_time_name = any(map(infer_time_role, self.rows[row_index][:_SAMPLE_COLUMN_COUNT]))
            text_count = self.cell_types[row_index].count(_CellType.TEXT)
            return name_count, has_time_name, text_count, -row_index if has_time_name else row_index

        # A blank line separates the header from a metadata block, unless only units follow it.
        blank_rows = [index for index in range(candidates[-1]) if not self.cell_counts[index]]
        last_blank_row = max(blank_rows, default=-1)
        preferred_candidates = [
            index
            for index in candidates
            if index > last_blank_row and self._count_names(index, column_count) >= column_count / 2
        ]
        return max(preferred_candidates or candidates, key=score_row)


def _has_ordered_dates(row: list[str]) -> bool:
    """Return whether the row's numbers are ordered years or compact dates, as in a header."""
    cells = row[:_SAMPLE_COLUMN_COUNT]
    dates = [int(cell) for cell in cells if _COMPACT_DATE.fullmatch(cell)]
    numeral_count = sum(map(is_numeral, cells))
    differences = np.diff(dates)
    is_ordered = (differences > 0).all() or (differences == -1).all()
    return len(dates) == numeral_count > 2 and bool(is_ordered)


def _is_numeric_header(rows: list[list[str]], row_index: int, is_headerless: bool | None) -> bool:
    """Return whether a first row of numbers, in a table without dates, holds sensor ids."""
    row = rows[row_index]
    rows_below = rows[row_index + 1 :]
    names = [cell for cell in row if cell]
    if not all(map(str.isdecimal, names)) or len(set(names)) < len(names):
        return False
    if not row[0] and all(cells[0] for cells in rows_below if any(cells)):
        return True  # the first column is a saved index
    if is_headerless is not None:
        return not is_headerless
    ids = [int(name) for name in names]
    is_consecutive = len(ids) > 2 and ids == list(range(ids[0], ids[0] + len(ids)))
    values = [cell for cells in rows_below for cell in cells if cell]
    digit_counts = {len(re.split("[.,]", value)[0]) for value in values}
    has_other_magnitude = not digit_counts & set(map(len, names))
    has_fractions = not all(map(str.isdecimal, values))
    if has_fractions and (is_consecutive or has_other_magnitude):
        return True
    if is_consecutive and ids[0] == 0:
        return True
    raise AmbiguousFormatError(
        f"row {row_index + 1} could be numeric column names or data. Pass header={row_index} if it "
        "holds the names, or header=False if not."
    )


def _classify_cell(cell: str) -> _CellType:
    if cell.casefold() in MISSING_MARKERS:
        return _CellType.EMPTY
    if not any(map(str.isdigit, cell)):
        return _CellType.TEXT
    if is_numeral(cell):
        return _CellType.NUMBER
    if is_timestamp(cell):
        return _CellType.DATE
    return _CellType.TIME_OF_DAY if is_time_of_day(cell) else _CellType.TEXT


def _find_most_common_type(cell_types: tuple[_CellType, ...]) -> _CellType:
    counts = collections.Counter(cell_types)
    del counts[_CellType.EMPTY]
    return max(counts, key=counts.__getitem__, default=_CellType.EMPTY)

"""A loaded table whose columns have not been assigned roles yet."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError, InsufficientDataError
from stgraph.io.tables.cells import UNNAMED, matches_majority
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.tables.numbers import get_text_cells, infer_decimal_mark, is_numeral
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.utils.formatting import format_row_numbers
from stgraph.utils.identifiers import normalize_id

type Table = pd.DataFrame | np.ndarray | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclasses.dataclass(frozen=True)
class RawTable:
    """A frame with normalized column names, and metadata about its source.

    Attributes:
        frame: The cells.
        inferred: The format that has been inferred so far.
        has_line_numbers: Whether the index of `frame` holds the line numbers of a file.
        missing_step_lines: In a file without timestamps, the lines that are steps although all
            their values are missing.
        sensor_columns: The columns that identify the sensor, if the layout implies them.
        grid: The `sensor,row,col` table that an array of images implies.
        file_row_counts: The number of rows from each file, if several were concatenated.
        notes: Lines for `Signal.summary`, which list the rows and columns that were dropped.
        integer_names: The column names that were integers in the source frame.
    """

    frame: pd.DataFrame
    inferred: InferredFormat = dataclasses.field(default_factory=InferredFormat)
    has_line_numbers: bool = False
    missing_step_lines: frozenset[int] = frozenset()
    sensor_columns: tuple[str, ...] = ()
    grid: pd.DataFrame | None = None
    file_row_counts: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    integer_names: frozenset[str] = frozenset()

    def with_frame(self, frame: pd.DataFrame, **changes: Any) -> "RawTable":
        """Return a copy with `frame` and the fields in `changes` replaced."""
        return dataclasses.replace(self, frame=frame, **changes)

    def with_notes(self, *notes: str) -> "RawTable":
        """Return a copy with `notes` appended."""
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def with_inferred(self, **changes: Any) -> "RawTable":
        """Return a copy with the fields of `inferred` in `changes` replaced."""
        return dataclasses.replace(self, inferred=dataclasses.replace(self.inferred, **changes))

    def describe_rows(self, row_indices: np.ndarray) -> tuple[str, str]:
        """Return the location of rows and the advice on dropping them, for an error message."""
        labels = self.frame.index[row_indices].unique()
        if not pd.api.types.is_integer_dtype(labels):
            return f"{format_row_numbers(row_indices)} by position", "remove those rows"
        location = format_row_numbers(labels)
        # skip_rows= would also drop other rows with the same label: of another file, or melted.
        if not self.frame.index.is_unique:
            return location, "remove those rows"
        return location, f"pass skip_rows={labels[0] if len(labels) == 1 else '[...]'}"

    def drop_rows(self, row_indices: np.ndarray) -> "RawTable":
        """Return a copy without the rows at the positions `row_indices`."""
        if len(row_indices) == len(self.frame):
            raise make_no_rows_error()
        if not len(row_indices):
            return self
        file_ends = np.cumsum(self.file_row_counts)
        file_ends = file_ends - np.searchsorted(np.sort(row_indices), file_ends)
        keep_mask = np.ones(len(self.frame), bool)
        keep_mask[row_indices] = False
        return self.with_frame(
            self.frame[keep_mask], file_row_counts=tuple(np.diff(file_ends, prepend=0))
        )

    def drop_empty_rows(self, keep_labels: Collection[int] = ()) -> "RawTable":
        """Return a copy without the empty rows, except those whose label is in `keep_labels`."""
        row_indices = self.find_empty_rows()
        if keep_labels:
            row_indices = row_indices[~self.frame.index[row_indices].isin(list(keep_labels))]
        return self.drop_rows(row_indices)

    def find_empty_rows(self) -> np.ndarray:
        """Return the positions of the rows in which every cell is empty."""
        # Filtering by the first column avoids converting the whole frame to text.
        candidates = np.flatnonzero(self.frame.iloc[:, 0].isna())
        if not len(candidates):
            return candidates
        text = self.frame.iloc[candidates].astype(object).map(normalize_id)
        return candidates[text.eq("").all(axis=1)]

    def resolve_decimal_mark(
        self, decimal: str | None, previous: InferredFormat, key_columns: Collection[str | None]
    ) -> "RawTable":
        """Return a copy with `inferred.decimal` set.

        Args:
            decimal: The user's option, which takes precedence.
            previous: The format of a previous table, which applies if the cells are ambiguous.
            key_columns: The columns to ignore, because they hold ids or timestamps.
        """
        if known_mark := decimal or self.inferred.decimal:
            return self.with_inferred(decimal=known_mark)
        text_columns = [
            get_text_cells(self.frame[name])
            for name, dtype in self.frame.dtypes.items()
            if dtype.kind == "O"
            and name not in key_columns
            and infer_time_role(name) != "timestamp"
            and matches_majority(self.frame[name], _can_be_numeric)
        ]
        sep = self.inferred.sep or ""
        default_mark = previous.decimal if previous.sep in (None, sep) else None
        return self.with_inferred(decimal=infer_decimal_mark(text_columns, sep, default_mark))


def _can_be_numeric(cell: Any) -> bool:
    text = normalize_id(cell)
    return is_numeral(text) or not any(map(str.isdigit, text))  # a word may mark a missing value


def make_no_rows_error() -> InsufficientDataError:
    """Return the error for a table without data rows."""
    return InsufficientDataError("The table has no rows of data.")


def normalize_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with string column names, or raise `DataError` if two are equal."""
    names = pd.Index([normalize_id(name) or UNNAMED for name in frame.columns])
    if names.has_duplicates:
        raise DataError(
            f"The table has more than one column {names[names.duplicated()][0]!r}. Rename or "
            "remove the duplicates."
        )
    return frame.set_axis([UNNAMED if name == "Unnamed: 0" else name for name in names], axis=1)

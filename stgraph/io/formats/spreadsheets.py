"""The reader of Excel and OpenDocument workbooks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.header import SAMPLE_ROW_COUNT, apply_header, find_header
from stgraph.io.tables.numbers import is_numeral
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.validation import make_unknown_name_error

if TYPE_CHECKING:
    from stgraph.io.files import FileOptions

_SAMPLE_COLUMN_COUNT = 20  # enough to distinguish a data sheet from a cover sheet
_RAW_CELL_OPTIONS: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}


def read_workbook(path: Path, options: "FileOptions") -> RawTable:
    """Read the worksheet `options.sheet`, or by default the one that holds the data."""
    from python_calamine import CalamineError

    try:
        with pd.ExcelFile(path, engine="calamine") as workbook:
            sheet_names = workbook.sheet_names
            sheet = _select_sheet(workbook, options)
            frame = pd.read_excel(workbook, sheet, **_RAW_CELL_OPTIONS)
    except CalamineError as error:
        raise DataError(str(error)) from error
    sample_rows = _to_text_rows(frame.head(SAMPLE_ROW_COUNT))
    header = find_header(sample_rows, options.header, options.inferred.is_headerless)
    frame = frame.iloc[header.first_data_row :]
    frame = frame.where(frame != "", np.nan).infer_objects()
    frame.index += 1  # spreadsheet rows are numbered from 1
    names = header.names + [""] * (frame.shape[1] - len(header.names))
    table = apply_header(frame, names, header, sample_rows, options.selects_columns)
    table = table.with_inferred(sheet=sheet)
    if other_sheets := [name for name in sheet_names if name != sheet]:
        return table.with_notes(
            f"Sheet: {sheet!r}; the other sheets are {format_names(other_sheets)}"
        )
    return table


def _to_text_rows(frame: pd.DataFrame) -> list[list[str]]:
    return [[normalize_id(cell) for cell in row] for row in frame.to_numpy()]


def _select_sheet(workbook: pd.ExcelFile, options: "FileOptions") -> str:
    """Return the requested sheet, or else the first, unless that is a cover sheet."""
    names = workbook.sheet_names
    requested = options.sheet
    if requested in names:
        return str(requested)
    if requested is not None:
        if not (str(requested).isdecimal() and int(requested) < len(names)):
            raise make_unknown_name_error("sheet", requested, names)
        return names[int(requested)]
    if len(names) == 1 or _has_data(workbook, names[0]):
        return names[0]
    if options.inferred.sheet in names:
        return str(options.inferred.sheet)
    data_sheets = [name for name in names[1:] if _has_data(workbook, name)]
    if len(data_sheets) > 1:
        raise AmbiguousFormatError(
            f"the sheets {format_names(data_sheets)} all hold data. Choose one with sheet=."
        )
    return (data_sheets or names)[0]


def _has_data(workbook: pd.ExcelFile, sheet: str) -> bool:
    """Return whether most rows of `sheet` have at least two numbers or timestamps."""
    sample = pd.read_excel(workbook, sheet, nrows=SAMPLE_ROW_COUNT, **_RAW_CELL_OPTIONS)
    rows = [row[:_SAMPLE_COLUMN_COUNT] for row in _to_text_rows(sample) if any(row)]
    value_counts = [sum(is_numeral(cell) or is_timestamp(cell) for cell in row) for row in rows]
    min_count = min(2, max(map(len, rows), default=1))
    return 2 * sum(count >= min_count for count in value_counts) > len(rows)

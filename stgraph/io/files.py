"""Loading of a path, a frame or an array as a `RawTable`."""

import csv
import dataclasses
import lzma
import os
import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import (
    AmbiguousFormatError,
    DataError,
    InvalidArgumentError,
    SizeLimitError,
    StgraphError,
)
from stgraph.io.formats import delimited, file_types, hdf5, numpy_files, spreadsheets
from stgraph.io.formats.json_records import read_json_records
from stgraph.io.raw_table import RawTable, Table, normalize_column_names
from stgraph.io.tables import arrays
from stgraph.io.tables.cells import find_column, matches_majority
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.tables.numbers import get_text_cells
from stgraph.io.timestamps.date_formats import is_date
from stgraph.utils.formatting import format_names
from stgraph.utils.paths import require_file

MAX_FILE_GIB = 16
MAX_FILE_BYTES = MAX_FILE_GIB * 2**30
_ARCHIVE_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_NUMBER_WITH_MARK_PATTERN = r"[-+]?[0-9]*(?:[.,][0-9]{3})*[.,][0-9]+"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileOptions:
    r"""The options of `read` that describe a file's format.

    Pass them as keywords. An option is required only if it cannot be inferred from the file.

    Attributes:
        sep: The field separator, one character.
        decimal: The decimal mark, `"."` or `","`.
        encoding: The text encoding. The default is UTF-8.
        header: The zero-based index of the header row, or `False` if the file has no header.
        sheet: The name or index of the worksheet. The default is the one that holds the data.
        key: The name of the array to read from an `.npz` or `.h5` file that holds several.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("flow.csv").write_text("time;a\n2024-01-01;1.234\n2024-01-02;5\n")
        >>> sg.read("flow.csv", decimal=",").values.ravel().tolist()
        [1234.0, 5.0]
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | bool | None = None
    sheet: str | int | None = None
    key: str | None = None
    inferred: InferredFormat = dataclasses.field(default_factory=InferredFormat)

    @property
    def selects_columns(self) -> bool:
        """Whether only the columns that the options name are read."""
        return False


def read_table(
    source: Table, options: FileOptions | None = None, key_columns: Collection[str] | None = ()
) -> RawTable:
    """Load `source`, and infer its header and its decimal mark.

    Args:
        source: A frame, an array, a path, or a list of them to concatenate.
        options: The format options.
        key_columns: The columns to keep as text, so that an id such as `007` is not parsed as a
            number. `None` selects all columns.
    """
    options = options or FileOptions()
    if isinstance(source, list | tuple) and source:
        if isinstance(source[0], list | tuple):
            raise InvalidArgumentError(
                "Expected a DataFrame, a path or a list of paths, got a list of rows."
            )
        tables = [read_table(item, options, key_columns) for item in source]
        return _concatenate_tables(tables, source) if len(tables) > 1 else tables[0]
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name if source.name is not None else "0")
    if isinstance(source, pd.DataFrame):
        table = _wrap_frame(source)
    elif isinstance(source, np.ndarray):
        table = arrays.to_raw_table(source)
    elif isinstance(source, str | os.PathLike):
        table = _read_file(require_file(source), options, key_columns)
    else:
        raise InvalidArgumentError(
            f"Expected a DataFrame, an array, a path or a list of paths, got {source!r:.60}."
        )
    matched_keys = {find_column(table.frame.columns, name) for name in key_columns or ()}
    return table.resolve_decimal_mark(options.decimal, options.inferred, matched_keys)


def _wrap_frame(frame: pd.DataFrame) -> RawTable:
    is_headerless = True if isinstance(frame.columns, pd.RangeIndex) else None
    inferred = InferredFormat(sep="", is_headerless=is_headerless)
    # The default labels 0, 1, ... are positions, as in an array, and not ids.
    labels = [] if is_headerless and 0 in frame.columns else frame.columns
    integer_names = frozenset(str(label) for label in labels if pd.api.types.is_integer(label))
    return RawTable(normalize_column_names(frame), inferred, integer_names=integer_names)


def _read_file(path: Path, options: FileOptions, key_columns: Collection[str] | None) -> RawTable:
    """Read `path`, and add it to the message of any parse error."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SizeLimitError(f"{path} exceeds the limit of {MAX_FILE_GIB} GiB. Split it by time.")
    try:
        return _read_by_suffix(path, options, key_columns)
    except UnicodeError as error:
        raise AmbiguousFormatError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Save it as UTF-8, or pass its "
            "encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    except PermissionError:
        raise
    except (ValueError, OSError, EOFError, csv.Error, *_ARCHIVE_ERRORS) as error:
        error_type = type(error) if isinstance(error, StgraphError) else DataError
        raise error_type(f"Cannot read {path}: {str(error).strip()}") from error


def _read_by_suffix(
    path: Path, options: FileOptions, key_columns: Collection[str] | None
) -> RawTable:
    if path.is_dir():
        return _read_parquet_directory(path)
    suffix, compression = file_types.split_suffixes(path)
    if suffix in file_types.PICKLE_SUFFIXES:
        raise numpy_files.make_pickle_error("the file", f"pd.read_pickle({str(path)!r})")
    if suffix in file_types.UNSUPPORTED_SUFFIXES:
        raise DataError(f"{suffix} files are not supported. {file_types.CONVERSION_ADVICE}")
    readers = {
        file_types.PARQUET_SUFFIXES: lambda: _wrap_frame(pd.read_parquet(path)),
        file_types.FEATHER_SUFFIXES: lambda: _wrap_frame(pd.read_feather(path)),
        file_types.JSON_SUFFIXES: lambda: _wrap_frame(read_json_records(path, options.encoding)),
        file_types.WORKBOOK_SUFFIXES: lambda: spreadsheets.read_workbook(path, options),
        file_types.HDF5_SUFFIXES: lambda: hdf5.read_hdf5(path, options.key),
        (".npy",): lambda: numpy_files.read_npy(path),
        (".npz",): lambda: numpy_files.read_npz(path, options.key),
    }
    for suffixes, reader in readers.items():
        if suffix in suffixes:
            if compression:
                raise DataError(
                    f"only delimited text can be compressed. Decompress it to {path.stem}."
                )
            return reader()
    if not compression and (message := file_types.describe_binary_content(path)):
        raise DataError(message)
    return delimited.read_delimited(path, options, key_columns)


def _read_parquet_directory(path: Path) -> RawTable:
    suffixes = {entry.suffix.lower() for entry in (path, *path.rglob("*"))}
    if suffixes.isdisjoint(file_types.PARQUET_SUFFIXES):
        raise DataError("it is a directory without Parquet files. Pass a list of its files.")
    return _wrap_frame(pd.read_parquet(path))


def _concatenate_tables(tables: list[RawTable], sources: Sequence[Any]) -> RawTable:
    """Concatenate the rows, keep their line numbers, and match the columns by name."""
    tables = [table for table in tables if len(table.frame)] or tables
    frames = [_reset_date_index(table.frame) for table in tables]
    first_names = frames[0].columns
    frames = [
        frame.rename(columns=lambda name: find_column(first_names, name) or name)
        for frame in frames
    ]
    return dataclasses.replace(
        tables[0].with_inferred(decimal=_find_common_decimal_mark(tables, sources)),
        frame=pd.concat(frames),
        has_line_numbers=True,
        missing_step_lines=frozenset().union(*(table.missing_step_lines for table in tables)),
        file_row_counts=tuple(map(len, frames)),
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def _reset_date_index(frame: pd.DataFrame) -> pd.DataFrame:
    if matches_majority(frame.index, is_date):
        return frame.reset_index(names=frame.index.name or "time")
    return frame


def _find_common_decimal_mark(tables: list[RawTable], sources: Sequence[Any]) -> str | None:
    # A table whose numbers are already parsed does not need to agree with the others.
    unparsed_tables = [table for table in tables if _has_unparsed_marks(table)]
    marks = [
        table.inferred.decimal for table in unparsed_tables or tables if table.inferred.decimal
    ]
    if unparsed_tables and len(set(marks)) > 1:
        raise DataError(
            f"The files {format_names(sources)} have different decimal marks. Save them with the "
            "same mark."
        )
    return marks[0] if marks else None


def _has_unparsed_marks(table: RawTable) -> bool:
    """Return whether any number is still a string with a dot or a comma."""
    return any(
        get_text_cells(column).astype("str").str.fullmatch(_NUMBER_WITH_MARK_PATTERN).any()
        for _, column in table.frame.items()
        if column.dtype.kind == "O"
    )

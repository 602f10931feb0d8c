"""Output of a table in the format that its file name states."""

import sys
from pathlib import Path
from typing import IO

import pandas as pd

from stgraph.exceptions import InvalidArgumentError
from stgraph.io.formats import file_types
from stgraph.io.tables.numbers import is_numeral
from stgraph.utils.identifiers import FORMULA_PREFIXES
from stgraph.utils.paths import PathLike, write_atomically

_UNCOMPRESSED_OUTPUT_SUFFIXES = (
    *file_types.PARQUET_SUFFIXES,
    *file_types.FEATHER_SUFFIXES,
    *file_types.JSON_SUFFIXES,
)
_OUTPUT_COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zip")


def check_output_format(path: PathLike) -> None:
    """Raise `InvalidArgumentError` if `path` names a format that `write_table` cannot write."""
    suffix, compression = file_types.split_suffixes(Path(path))
    if suffix in file_types.NON_DELIMITED_SUFFIXES:
        is_supported = suffix in _UNCOMPRESSED_OUTPUT_SUFFIXES and not compression
    else:
        is_supported = compression in _OUTPUT_COMPRESSION_SUFFIXES
    if not is_supported:
        raise InvalidArgumentError(
            f"Cannot write {path}: {suffix}{compression} is not an output format. Use the suffix "
            ".csv, .csv.gz, .tsv, .json, .jsonl, .parquet or .feather."
        )


def write_table(table: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write `table` to `path`. Standard output and a suffix that names no format get CSV."""
    if path is None:
        _write_delimited(table, sys.stdout, lineterminator="\n")
        return
    check_output_format(path)
    suffix, compression = file_types.split_suffixes(Path(path))
    with write_atomically(path) as temporary_path:
        if suffix in file_types.PARQUET_SUFFIXES:
            table.to_parquet(temporary_path, index=False)
        elif suffix in file_types.FEATHER_SUFFIXES:
            table.reset_index(drop=True).to_feather(temporary_path)
        elif suffix in file_types.JSON_SUFFIXES:
            _format_times(table).to_json(temporary_path, orient="records", lines=suffix != ".json")
        else:
            # A ZIP member would otherwise be named after the temporary file.
            zip_options = {"method": "zip", "archive_name": Path(path).stem}
            _write_delimited(
                table,
                temporary_path,
                sep="\t" if suffix == ".tsv" else ",",
                compression=zip_options if compression == ".zip" else "infer",
            )


def _format_times(table: pd.DataFrame) -> pd.DataFrame:
    """Convert timestamps to ISO 8601 with their local offsets, which `to_json` would drop."""
    return table.assign(
        **{
            str(name): column.map(pd.Timestamp.isoformat, na_action="ignore")
            for name, column in table.items()
            if column.dtype.kind == "M"
        }
    )


def _write_delimited(table: pd.DataFrame, target: Path | IO[str], **csv_options: object) -> None:
    """Prefix formula-like text with `'`, so that the file is safe to open in a spreadsheet."""
    text_columns = table.loc[:, [dtype.kind in "OU" for dtype in table.dtypes]]
    escaped_columns = {name: text_columns[name].map(_escape_formula) for name in text_columns}
    table = table.assign(**escaped_columns).rename(columns=_escape_formula)
    table.to_csv(target, index=False, **csv_options)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not is_numeral(cell):
        return f"'{cell}"
    return cell

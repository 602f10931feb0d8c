"""Validation and writing of the output files of a command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stgraph.utils.paths import check_output_path

if TYPE_CHECKING:
    import pandas as pd

_OUTPUT_OPTIONS = ("out", "checkpoint", "picture")


def check_output_options(arguments: dict[str, Any]) -> None:
    """Raise an error if an output path is not writable or equals any other `Path` in `arguments`."""
    named_paths = [
        (name, path)
        for name, value in arguments.items()
        for path in (value if isinstance(value, list | tuple) else [value])
        if isinstance(path, Path)
    ]
    for output_name in _OUTPUT_OPTIONS:
        other_paths = [path for name, path in named_paths if name != output_name]
        check_output_path(arguments.get(output_name), other_paths)


def check_table_format(path: Path | None) -> Path | None:
    """Return `path`, or raise an error if it names a format that `write_table` cannot write."""
    if path is not None:
        from stgraph.io.formats.table_writer import check_output_format

        check_output_format(path)
    return path


def write_table(table: "pd.DataFrame", path: Path | None) -> None:
    """Write `table` to `path`, or as CSV to standard output if `path` is `None`."""
    from stgraph.io.formats import table_writer

    table_writer.write_table(table, path)

"""The files in which a benchmark keeps its results."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import filelock
import pandas as pd

from stgraph.exceptions import InvalidArgumentError
from stgraph.io.formats.table_writer import write_table
from stgraph.utils.paths import PathLike, check_output_path


@dataclasses.dataclass(frozen=True)
class ResultFiles:
    """A directory with `runs.csv`, which only grows, and the latest table of each dataset."""

    directory: Path

    @classmethod
    def from_path(cls, path: PathLike) -> Self:
        """Create the directory, and raise an error now if it cannot be written."""
        files = cls(Path(path).expanduser())
        if files.directory.is_file():
            raise InvalidArgumentError(f"out must be a directory, but {path} is a file.")
        files.directory.mkdir(parents=True, exist_ok=True)
        check_output_path(files.runs_path)
        return files

    @property
    def runs_path(self) -> Path:
        """The table with a row for each finished fit."""
        return self.directory / "runs.csv"

    def append_run(self, row: dict[str, Any]) -> None:
        """Add `row`. Other processes may add theirs, and earlier rows may have other columns."""
        with filelock.FileLock(self.directory / ".runs.lock"):
            table = pd.DataFrame([row], dtype=object)
            if self.runs_path.exists():
                earlier_rows = pd.read_csv(self.runs_path, dtype=object, keep_default_na=False)
                table = pd.concat([earlier_rows, table], ignore_index=True)
            write_table(table, self.runs_path)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Replace the file `name.csv`."""
        write_table(table.reset_index(), self.directory / f"{name}.csv")

"""Protection of a model file against lost updates: a lock, and a check for other writers."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from stgraph.exceptions import ModelFileError
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.serialization.model_file import save_model
from stgraph.utils.paths import PathLike, check_output_path
from stgraph.utils.tensor_file import read_checksum


@dataclasses.dataclass(frozen=True)
class FileVersions:
    """The files that a model was loaded from or saved to, as it last saw them.

    Attributes:
        checksums: The checksum of each file, by its resolved path.
        is_updated: Whether the model continues those files. Any other model may replace them, as a
            new fit or a backup does.
    """

    checksums: Mapping[Path, str | None] = dataclasses.field(default_factory=dict)
    is_updated: bool = False

    def add_file(self, path: PathLike) -> Self:
        """Return a copy with the present checksum of `path`."""
        checksums = {**self.checksums, _resolve_path(path): read_checksum(path)}
        return dataclasses.replace(self, checksums=checksums)

    def mark_updated(self) -> Self:
        """Return a copy for the model after an update."""
        return dataclasses.replace(self, is_updated=True)

    def save_model(self, model: ForecastModel, path: PathLike) -> Self:
        """Write `model`, unless that would undo another writer's update, and add the file."""
        expected_checksum = self.checksums.get(_resolve_path(path)) if self.is_updated else None
        with lock_model_file(path) if expected_checksum else contextlib.nullcontext():
            if expected_checksum and read_checksum(path) not in (expected_checksum, None):
                raise ModelFileError(
                    f"{path} was replaced after this model was loaded from it or saved to it, and "
                    "saving would undo that change. Repeat the update inside "
                    "`with Forecaster.edit(path) as model:`, or save to another path."
                )
            save_model(model, path)
            return self.add_file(path)


def lock_model_file(path: PathLike) -> contextlib.AbstractContextManager[Any]:
    """Return a reentrant lock on `path`, which the operating system releases if its process ends.

    The lock is on a hidden file beside `path`, because saving replaces `path` itself.
    """
    if int(os.environ.get("RANK", 0)):  # under torchrun, the first process writes for all
        return contextlib.nullcontext()
    check_output_path(path)
    target = _resolve_path(path)
    return filelock.FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)


def _resolve_path(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()

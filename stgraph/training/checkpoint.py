"""Checkpoints, from which an interrupted fit resumes."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from stgraph.exceptions import FitWarning, ModelFileError, warn_user
from stgraph.utils.distributed import get_rank
from stgraph.utils.tensor_file import Tensors, read_tensor_file, write_tensor_file


class Checkpoint:
    """A file that holds nested dictionaries and lists of tensors and plain values.

    Args:
        path: The file. If it exists, it is read.
        fingerprint: Identifies the data and the settings. A file with another one is refused.

    Attributes:
        initial_state: The state that the file held, or `None` if there was no file.
    """

    def __init__(self, path: Path, fingerprint: str):
        self.path = path
        self.fingerprint = fingerprint
        self.initial_state: dict[str, Any] | None = None
        if path.exists():
            metadata, tensors = read_tensor_file(path, "checkpoint")
            if metadata["fingerprint"] != fingerprint:
                raise ModelFileError(
                    f"{path} is the checkpoint of a fit on other data or with other settings. "
                    "Delete it, or pass another checkpoint= path."
                )
            self.initial_state = _decode_state(metadata["state"], tensors)

    def write_state(self, state: dict[str, Any]) -> None:
        """Write `state`. An I/O error only warns, so that a full disk does not end the fit."""
        if get_rank() > 0:
            return
        tensors: Tensors = {}
        metadata = {"fingerprint": self.fingerprint, "state": _encode_state(state, tensors)}
        try:
            write_tensor_file(self.path, "checkpoint", metadata, tensors)
        except OSError as error:
            warn_user(f"The fit continues without saving to {self.path}: {error}", FitWarning)


def _encode_state(value: Any, tensors: Tensors) -> Any:
    """Move tensors into `tensors`, and turn dictionaries into pairs, as keys may be integers."""
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _encode_state(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_encode_state(item, tensors) for item in value]
    if value is None or isinstance(value, str | int | float | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    raise ModelFileError(
        f"The state of the optimizer or the scheduler holds a {type(value).__name__}, but a "
        "checkpoint stores only tensors and plain values. Omit checkpoint=."
    )


def _decode_state(value: Any, tensors: Tensors) -> Any:
    if isinstance(value, list):
        return [_decode_state(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return {key: _decode_state(item, tensors) for key, item in value["pairs"]}

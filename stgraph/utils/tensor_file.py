"""The envelope of model files and checkpoints: safetensors with JSON metadata and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from stgraph.exceptions import ModelFileError
from stgraph.utils.paths import PathLike, require_file, write_atomically

FORMAT_VERSION = 4

_LENGTH_FIELD_BYTES = 8  # a safetensors file starts with the length of its JSON header

type Metadata = dict[str, Any]
type Tensors = dict[str, Tensor]


def compute_checksum(text: str, tensors: Tensors) -> str:
    """Return the SHA-256 of `text` and of each tensor's name, dtype, shape and bytes."""
    checksum = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        if tensor.numel():
            checksum.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def write_tensor_file(path: PathLike, kind: str, metadata: Metadata, tensors: Tensors) -> None:
    """Write a file atomically. `kind` is `"model"` or `"checkpoint"`."""
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps({"format": FORMAT_VERSION, "kind": kind, **metadata})
    header = {"stgraph": text, "sha256": compute_checksum(text, tensors)}
    data = safetensors.torch.save(tensors, header)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def read_tensor_file(path: PathLike, kind: str) -> tuple[Metadata, Tensors]:
    """Read a file, and verify its format version, its checksum and its `kind`."""
    path = require_file(path)
    with path.open("rb") as raw_file:
        header_start = raw_file.read(_LENGTH_FIELD_BYTES + 1)[_LENGTH_FIELD_BYTES:]
    wrong_type_error = ModelFileError(f"{path} is not a stgraph {kind} file.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if "stgraph" not in header:
                raise wrong_type_error
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        metadata = json.loads(header["stgraph"])
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        if header_start not in (b"{", b""):
            raise wrong_type_error from error
        raise ModelFileError(f"{path} is truncated or corrupted: {error}") from error
    if isinstance(metadata.get("format"), int) and metadata["format"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has the newer format {metadata['format']}, but this release reads formats up "
            f"to {FORMAT_VERSION}. Upgrade stgraph to open it."
        )
    if header.get("sha256") != compute_checksum(header["stgraph"], tensors):
        raise ModelFileError(
            f"{path} was altered or corrupted after it was saved: its checksum does not match."
        )
    if metadata["kind"] != kind:
        raise ModelFileError(f"{path} is a {metadata['kind']} file, not a {kind} file.")
    return metadata, tensors


def read_checksum(path: PathLike) -> str | None:
    """Return the checksum in the header of `path`, or `None` if it is absent or of another type."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file:
            return (file.metadata() or {}).get("sha256")
    except (safetensors.SafetensorError, OSError):
        return None


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Prepend `prefix` and a dot to each name."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def select_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors under `prefix`, with the prefix removed from their names."""
    return {
        name.removeprefix(f"{prefix}."): tensor
        for name, tensor in tensors.items()
        if name.startswith(f"{prefix}.")
    }


def restore_state(module: nn.Module, state: Tensors) -> None:
    """Call `load_state_dict`, after giving each empty buffer the shape that it has in `state`."""
    for name, buffer in list(module.named_buffers(remove_duplicate=False)):
        if name in state and not buffer.numel():
            owner_name, _, buffer_name = name.rpartition(".")
            setattr(module.get_submodule(owner_name), buffer_name, state[name])
    module.load_state_dict(state)

"""Device selection and random seeds."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import nn

from stgraph.exceptions import InvalidArgumentError

_MIN_BFLOAT16_CAPABILITY = 8, 0


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the requested device. `"auto"` is this process's GPU if there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError:
        raise InvalidArgumentError(
            f"Unknown device {device!r}. Use 'auto', 'cpu' or 'cuda'."
        ) from None
    if device.type not in ("cpu", "cuda"):
        raise InvalidArgumentError(f"device must be 'auto', 'cpu' or 'cuda', got {device.type!r}.")
    return _resolve_gpu(device.index) if device.type == "cuda" else device


def _resolve_gpu(index: int | None) -> torch.device:
    if not torch.cuda.is_available():
        raise InvalidArgumentError(
            "device='cuda' was requested, but torch finds no GPU. Use 'auto' or 'cpu'."
        )
    if index is None:
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise InvalidArgumentError(
            f"device='cuda:{index}' does not exist: torch finds {torch.cuda.device_count()} "
            "GPU(s). Under torchrun, start one process per GPU."
        )
    return torch.device("cuda", index)


def should_use_bfloat16(precision: str, device: torch.device, network: nn.Module) -> bool:
    """Return whether `network` trains in bfloat16. cuDNN's recurrent layers would use float16."""
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in network.modules())
    is_supported = (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_CAPABILITY
        and not is_recurrent
    )
    if precision == "bfloat16" and not is_supported:
        raise InvalidArgumentError(
            "precision='bfloat16' requires a GPU that supports it and a network without torch's "
            "recurrent layers. Use 'auto' or 'float32'."
        )
    return precision != "float32" and is_supported


def set_seed(seed: int, device: torch.device) -> None:
    """Seed the default generators of the CPU and of `device`."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextlib.contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the default generators for the block, and restore the caller's state afterwards."""
    is_gpu = device.type == "cuda"
    with (
        torch.random.fork_rng([device] if is_gpu else []),
        torch.cuda.device(device if is_gpu else -1),
    ):
        set_seed(seed, device)
        yield

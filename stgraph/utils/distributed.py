"""Collective operations under `torchrun`. Each is a no-op in a single process."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn


def init_process_group(device: torch.device) -> None:
    """Initialize the default process group if `torchrun` started several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_close_process_group)


def _close_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def get_rank() -> int:
    """Return the index of this process."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def get_local_shard(items: Tensor) -> Tensor:
    """Return this process's share of `items` along the first dimension."""
    return items.tensor_split(get_world_size())[get_rank()] if get_world_size() > 1 else items


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the sum of `values` over all processes. The argument may be overwritten."""
    if get_world_size() == 1:
        return values
    is_gpu_only = "cpu:" not in dist.get_backend_config()  # possible in a user's process group
    buffer = values.cuda() if is_gpu_only else values
    dist.all_reduce(buffer)
    return buffer.to(values.device)


def all_reduce_mean(value: float) -> float:
    """Return the mean of `value` over all processes, so that they all take the same branch."""
    if get_world_size() == 1:
        return value
    return float(all_reduce_sum(torch.tensor(value, dtype=torch.float64))) / get_world_size()


def broadcast_state(module: nn.Module) -> None:
    """Copy the floating-point state of `module` from the first process to all others."""
    if get_world_size() == 1:
        return
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.numel():
            buffer = tensor.contiguous()
            dist.broadcast(buffer, 0)
            tensor.copy_(buffer)

"""The number of windows in one forward and backward pass."""

import torch
from torch import Tensor, nn

_CACHE_BYTES = 2**27
_MAX_CPU_BYTES = 3 * 2**29
_MIN_TENSOR_BYTES = 3 * 2**19  # on smaller tensors, dispatch costs more than the operation
_MIN_WINDOW_COUNT = 4
_FIXED_COST_FACTOR = 4  # bytes for windows, per byte of weight computations that each pass repeats
_GPU_MEMORY_FACTOR = 6  # covers gradients, workspaces and the memory pool of a CUDA graph


def choose_micro_batch_size(objective: nn.Module, origins: Tensor, low_memory: bool = False) -> int:
    """Return how many windows' saved activations fit a CPU's cache or a GPU's memory.

    With `low_memory`, a CPU's micro-batch never grows beyond the cache to save on dispatch.
    """
    saved_buffers = [buffer.clone() for buffer in objective.buffers()]
    two_window_sizes = _measure_saved_tensors(objective, origins[:1].repeat(2))
    three_window_sizes = _measure_saved_tensors(objective, origins[:1].repeat(3))
    for buffer, saved_buffer in zip(objective.buffers(), saved_buffers):
        buffer.copy_(saved_buffer)
    window_bytes = max(sum(three_window_sizes) - sum(two_window_sizes), 1)
    if origins.is_cuda:
        return max(1, _get_free_gpu_bytes(origins.device) // (_GPU_MEMORY_FACTOR * window_bytes))
    if low_memory:
        return max(1, _CACHE_BYTES // window_bytes)
    fixed_bytes = max(sum(two_window_sizes) - 2 * window_bytes, 0)
    budget_bytes = max(
        _CACHE_BYTES + _FIXED_COST_FACTOR * fixed_bytes, _MIN_TENSOR_BYTES * len(two_window_sizes)
    )
    window_count = max(budget_bytes // window_bytes, _MIN_WINDOW_COUNT)
    return max(1, min(window_count, _MAX_CPU_BYTES // window_bytes))


def _measure_saved_tensors(objective: nn.Module, origins: Tensor) -> list[int]:
    """Return the bytes of each storage that a forward pass saves for the backward pass."""
    bytes_by_address: dict[int, int] = {}

    def record_size(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        objective(origins)
    return list(bytes_by_address.values())


def _get_free_gpu_bytes(device: torch.device) -> int:
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes

"""Dropout in one pass over memory."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import float32, uint32
from torch import Tensor

from stgraph.nn.ops.backend import should_use_cpu_operators
from stgraph.nn.ops.registration import define_operator
from stgraph.utils.jit import can_use_kernels, compile_kernel


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Apply dropout without storing a mask. The seed is drawn from torch's generator."""
    if not training or p == 0:
        return x
    if p < 1 and should_use_cpu_operators(x):
        return seeded_dropout(x, torch.randint(2**31, ()), p)
    return torch.nn.functional.dropout(x, p)


class Dropout(torch.nn.Dropout):
    """A `torch.nn.Dropout` that stores no mask."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply dropout in training mode."""
        return dropout(x, self.p, self.training)


def _seeded_dropout(x: Tensor, seed: Tensor, p: float) -> Tensor:
    """Apply dropout with a mask that is a function of `seed` and of each element's index."""
    threshold = uint32(p * (2**32 - 1))
    if not can_use_kernels(x):
        is_kept = _hash_indices(x.numel(), int(seed)) >= threshold
        scale = torch.from_numpy(is_kept).to(x).view(x.shape) / (1 - p)
        return x.contiguous() * scale
    out = x.new_empty(x.shape)
    flat_x = x.contiguous().view(-1)
    _drop_elements(flat_x, threshold, float32(1 / (1 - p)), uint32(int(seed)), out.view(-1))
    return out


def _save_seed(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, seed, ctx.p = inputs
    ctx.save_for_backward(seed)


def _differentiate_dropout(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
    return seeded_dropout(grad_output, *ctx.saved_tensors, ctx.p), None, None


seeded_dropout = define_operator(
    _seeded_dropout,
    fake=lambda x, seed, p: x.new_empty(x.shape),
    setup_context=_save_seed,
    backward=_differentiate_dropout,
)


def _hash_indices(count: int, seed: int) -> np.ndarray:
    """Return the random bits of `_drop_elements`, without Numba."""
    bits = np.arange(count, dtype=uint32) * uint32(0x9E3779B1) + uint32(seed)
    bits = (bits ^ (bits >> 16)) * uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * uint32(0xC2B2AE35)


@compile_kernel
def _drop_elements(
    x: np.ndarray, threshold: uint32, scale: float32, seed: uint32, out: np.ndarray
) -> None:
    for i in prange(len(x)):
        # MurmurHash3's finalizer maps the index to its random bits.
        bits = uint32(uint32(i) * uint32(0x9E3779B1) + seed)
        bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
        bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
        out[i] = x[i] * (scale if bits >= threshold else float32(0))

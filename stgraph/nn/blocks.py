"""Functions that summarize long sequences as a few bounded features."""

import numpy as np
import torch
from torch import Tensor

_MAX_FEATURE = 6.0
# From this size, torch transposes a single matrix far faster than a stack of matrices.
_MIN_LOOPED_TRANSPOSE_SIZE = 2**15


def make_growing_blocks(steps: int, singles: int, blocks: int) -> Tensor:
    """Return a `[block, step]` indicator: `singles` final steps, then geometrically longer blocks."""
    single_count = min(singles, steps)
    max_lags = np.geomspace(single_count, steps, blocks + 1).round()
    max_lags = np.unique([*range(1, single_count), *max_lags])
    lags = np.arange(steps, 0, -1)
    return torch.eye(len(max_lags))[np.searchsorted(max_lags, lags)].T.contiguous()


def make_equal_blocks(steps: int, blocks: int) -> Tensor:
    """Return a `[block, step]` indicator of at most `blocks` blocks of equal length."""
    blocks = min(blocks, steps)
    return torch.eye(blocks)[torch.arange(steps) * blocks // steps].T.contiguous()


def make_suffix_blocks(steps: int, lengths: list[int]) -> Tensor:
    """Return a `[block, step]` indicator of the last `lengths[block]` steps."""
    return (torch.arange(steps, 0, -1) <= torch.tensor(lengths)[:, None]).float()


def make_knot_interpolation(steps: int, max_knots: int) -> Tensor:
    """Return `[knot, step]` weights of a linear interpolation whose knots are denser early on."""
    knot_count = min(steps, max_knots)
    positions = np.arange(knot_count) + (steps - knot_count) * np.linspace(0, 1, knot_count) ** 2
    weights = [np.interp(np.arange(steps), positions, basis) for basis in np.eye(knot_count)]
    return torch.tensor(np.array(weights, np.float32))


def flatten_series(x: Tensor) -> Tensor:
    """Copy `[batch, time, node, target]` to `[series, time]`."""
    columns = x.flatten(2)
    if x.requires_grad or x.is_cuda or columns[0].numel() < _MIN_LOOPED_TRANSPOSE_SIZE:
        return columns.mT.clone(memory_format=torch.contiguous_format).flatten(0, 1)
    out = x.new_empty(columns.mT.shape)
    for destination, matrix in zip(out, columns):
        destination.copy_(matrix.T)
    return out.flatten(0, 1)


def apply_signed_log(x: Tensor) -> Tensor:
    """Return `sign(x) log(1 + |x|)`, clamped so that no feature dominates the others."""
    return (1 + x.abs()).log().clamp_max(_MAX_FEATURE).copysign(x)

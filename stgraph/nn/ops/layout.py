"""Conversions between the public axis order and the memory layout.

The public order is `[batch, time, node, channel]`, and memory is time-major:
`[time, node, batch, channel]`. In that layout a convolution tap is one contiguous block, and the row
of a node holds the whole batch. Layers return views of it, so a stack of layers makes no copies.
"""

import math

from torch import Tensor

from stgraph.exceptions import InvalidArgumentError


def to_time_major(x: Tensor, channels: int) -> Tensor:
    """Convert `x` to contiguous `[time, node, batch, channel]`.

    Unless `x` has four axes, all of its leading axes count as the batch.
    """
    return _to_four_axes(x, channels).permute(1, 2, 0, 3).contiguous()


def to_node_major(x: Tensor, channels: int) -> Tensor:
    """Convert `x` to contiguous `[node, time, batch, channel]`."""
    return _to_four_axes(x, channels).permute(2, 1, 0, 3).contiguous()


def from_time_major(h: Tensor, like: Tensor) -> Tensor:
    """Return the time-major `h` as a view with the axis order and the rank of `like`."""
    h = h.permute(2, 0, 1, 3)
    return h if like.dim() == 4 else h.reshape(*like.shape[:-1], h.size(-1))


def check_channels(x: Tensor, channels: int) -> None:
    """Raise `InvalidArgumentError` unless `x` has the shape `[..., node, channels]`."""
    if x.dim() < 2 or x.size(-1) != channels:
        raise InvalidArgumentError(
            f"Expected x of shape [..., node, {channels}], got {list(x.shape)}."
        )


def _to_four_axes(x: Tensor, channels: int) -> Tensor:
    check_channels(x, channels)
    return x if x.dim() == 4 else x.reshape(math.prod(x.shape[:-2]), 1, *x.shape[-2:])

"""Support for the exchangeable temporal layers of ATGraph and MTGNN."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import GatedInception, latest
from stgraph.nn.shared_graph import LayerFactory
from stgraph.nn.submodules import is_unmodified

_MAX_EXTRA_STEPS = 128  # by which the receptive field of one custom layer may exceed the window


class DeferredInput(NamedTuple):
    """The hidden state `input_layer(x) + context`, for a pointwise `input_layer`, before it is computed.

    A `GatedInception` folds the input layer into its weights, so the full state is never needed.
    """

    x: Tensor
    input_layer: Any
    context: Tensor | None = None

    def compute_latest(self, step_count: int, stride: int = 1) -> Tensor:
        """Return `latest(h, step_count, stride)`."""
        return add_context(self.input_layer(latest(self.x, step_count, stride)), self.context)


def add_context(h: Tensor, context: Tensor | None) -> Tensor:
    """Return `h + context`, or `h` if there is no context."""
    return h if context is None else h + context


def get_stride(temporal_layer: nn.Module) -> int:
    """Return the number of input steps between two output steps."""
    return temporal_layer.stride if isinstance(temporal_layer, GatedInception) else 1


def apply_temporal_layer(layer: nn.Module, h: Tensor | DeferredInput) -> tuple[Tensor, Tensor]:
    """Return `layer(h)`, and `h` at the same steps for the residual connection."""
    if isinstance(h, DeferredInput):
        if is_unmodified(layer, GatedInception):
            out = layer(h.x, after=h.input_layer, plus=h.context)
            return out, h.compute_latest(out.size(1), get_stride(layer))
        h = h.compute_latest(h.x.size(1))
    out = layer(h)
    return out, latest(h, out.size(1), get_stride(layer))


def build_temporal_layers(
    make_layer: LayerFactory, channels: tuple[int, int], layer_count: int, shape: tuple[int, int]
) -> tuple[list[nn.Module], list[int]]:
    """Create custom temporal layers, and count the steps by which each shortens its input.

    `channels` are the arguments of `make_layer`, and `shape` is `(window, num_nodes)`.
    """
    layers = [build_layer("temporal_layer", make_layer, *channels) for _ in range(layer_count)]
    return layers, [_count_dropped_steps(layer, channels, shape) for layer in layers]


def build_layer(
    parameter: str, make_layer: LayerFactory, in_channels: int, out_channels: int
) -> nn.Module:
    """Call the factory that was passed as the option `parameter`."""
    is_factory = callable(make_layer) and not isinstance(make_layer, nn.Module)
    layer = make_layer(in_channels, out_channels) if is_factory else None
    if not isinstance(layer, nn.Module):
        raise InvalidArgumentError(
            f"{parameter} must be a class or a function that creates a module from (in_channels, "
            f"out_channels), got {make_layer!r:.60}."
        )
    return layer


@torch.no_grad()
def _count_dropped_steps(
    layer: nn.Module, channels: tuple[int, int], shape: tuple[int, int]
) -> int:
    in_channels, out_channels = channels
    window, num_nodes = shape
    layer.eval()
    dropped_counts = set()
    for step_count in window + _MAX_EXTRA_STEPS, window + _MAX_EXTRA_STEPS + 2:
        out = layer(torch.zeros(1, step_count, num_nodes, in_channels))
        dropped_counts.add(step_count - out.size(1))
        has_valid_shape = out.shape[2:] == (num_nodes, out_channels) and out.size(1) <= step_count
        if not has_valid_shape or len(dropped_counts) > 1:
            raise InvalidArgumentError(
                f"temporal_layer must map [batch, time, node, {in_channels}] to [batch, time - k, "
                f"node, {out_channels}] for a fixed k, but it mapped "
                f"{[1, step_count, num_nodes, in_channels]} to {list(out.shape)}."
            )
    layer.train()
    return dropped_counts.pop()

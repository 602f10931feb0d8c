"""One calling convention for the graph layers of stgraph, of PyG and of the user."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from stgraph.nn.diffusion import DiffusionConv, random_walks
from stgraph.nn.fused_pyg_convs import BoundConv, bind_fused_conv
from stgraph.nn.graph_attention import GraphAttention
from stgraph.nn.message_passing import FusedMessagePassing
from stgraph.nn.ops.propagate import Walk
from stgraph.nn.per_snapshot import PerSnapshot, apply_per_snapshot
from stgraph.nn.submodules import is_unmodified

type LayerFactory = Callable[[int, int], nn.Module]


def apply_graph_layer(
    layer: nn.Module,
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
) -> Tensor:
    """Apply `layer` to `[..., node, channel]`, with the edge arguments that its `forward` names.

    A PyG layer is applied to each snapshot. If it has `edge_dim=1` and the edges have no features,
    the weights are its `edge_attr`.
    """
    if type(layer) is GraphAttention:  # the default of ATGraph, which needs no inspection
        return layer(x, edge_index, edge_weight, edge_attr)
    conv = layer.conv if isinstance(layer, PerSnapshot) else layer
    parameters = inspect.signature(conv.forward).parameters
    edge_dim = getattr(conv, "edge_dim", -1)  # in PyG, `None` declares that there are no features
    if edge_attr is None or edge_attr.size(-1) == 0 or edge_dim is None:
        edge_attr = edge_weight if edge_dim == 1 and "edge_weight" not in parameters else None
    options = {
        name: value
        for name, value in (("edge_weight", edge_weight), ("edge_attr", edge_attr))
        if name in parameters and value is not None
    }
    if _is_single_graph_layer(layer):
        return apply_per_snapshot(layer, x, edge_index, **options)
    return layer(x, edge_index, **options)


def _is_single_graph_layer(layer: nn.Module) -> bool:
    if isinstance(layer, MessagePassing):
        return not isinstance(layer, FusedMessagePassing)
    return any(cls.__module__.startswith("torch_geometric.") for cls in type(layer).__mro__)


class SharedGraph:
    """A graph that is normalized once for all steps of a recurrence, whose inputs have one shape."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None = None):
        self.edge_index = edge_index
        self.edge_weight = edge_weight
        self._walks: list[Walk] = []
        self._fused_convs: list[tuple[nn.Module, BoundConv | None]] = []

    def apply_layer(self, layer: Any, x: Tensor) -> Tensor:
        """Return `apply_graph_layer(layer, x, edge_index, edge_weight)`."""
        if is_unmodified(layer, DiffusionConv):
            self._walks = self._walks or random_walks(x, self.edge_index, self.edge_weight)
            return layer.on_walks(x, self._walks)
        if (fused_conv := self._get_fused_conv(layer, x)) is not None:
            return fused_conv(x)
        return apply_graph_layer(layer, x, self.edge_index, self.edge_weight)

    def _get_fused_conv(self, layer: Any, x: Tensor) -> BoundConv | None:
        for bound_layer, fused_conv in self._fused_convs:
            if bound_layer is layer:
                return fused_conv
        conv = layer.conv if is_unmodified(layer, PerSnapshot) else layer
        fused_conv = bind_fused_conv(conv, x, self.edge_index, self.edge_weight)
        self._fused_convs.append((layer, fused_conv))
        return fused_conv

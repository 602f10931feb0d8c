"""PyG's `GCNConv` and `ChebConv` on a batch of snapshots, without one message per edge in memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import ChebConv, GCNConv, Linear, SumAggregation
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from stgraph.nn.ops.layout import from_time_major, to_time_major
from stgraph.nn.ops.products import apply_linear
from stgraph.nn.ops.propagate import Walk
from stgraph.nn.submodules import has_method_hooks, is_unmodified

type BoundConv = Callable[[Tensor], Tensor]

_MESSAGE_PASSING_METHODS = "propagate", "message", "aggregate"


def bind_fused_conv(
    conv: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None
) -> BoundConv | None:
    """Return `conv` on a static graph as a function of `x`, or `None` if there is no fused form."""
    is_static_graph = is_edge_list(edge_index) and (edge_weight is None or edge_weight.dim() == 1)
    if not (is_static_graph and x.dim() > 2 and _can_fuse(conv)):
        return None
    num_nodes = x.size(-2)
    if type(conv) is ChebConv:
        edge_index, edge_weight = conv.__norm__(
            edge_index, num_nodes, edge_weight, conv.normalization, dtype=x.dtype
        )
    elif conv.normalize:
        edge_index, edge_weight = gcn_norm(
            edge_index, edge_weight, num_nodes, conv.improved, conv.add_self_loops, dtype=x.dtype
        )
    walk = Walk(
        edge_index, x.new_ones(edge_index.size(1)) if edge_weight is None else edge_weight, x
    )
    if not walk.is_fast:
        return None
    apply_conv = _apply_cheb_conv if type(conv) is ChebConv else _apply_gcn_conv
    return lambda x: from_time_major(apply_conv(conv, x, walk), x)


def is_edge_list(edge_index: Any) -> bool:
    """Return whether `edge_index` is a dense tensor, as opposed to a sparse adjacency matrix."""
    return isinstance(edge_index, Tensor) and edge_index.layout == torch.strided


def _can_fuse(conv: Any) -> bool:
    if type(conv) is GCNConv and not conv.cached:
        linear_maps: list[nn.Module] = [conv.lin]
    elif type(conv) is ChebConv:
        linear_maps = list(conv.lins)
    else:
        return False
    has_hooks = has_method_hooks(conv, _MESSAGE_PASSING_METHODS)
    is_overridden = any(name in conv.__dict__ for name in (*_MESSAGE_PASSING_METHODS, "update"))
    return (
        not (has_hooks or is_overridden or conv.explain)
        and conv.flow == "source_to_target"
        and is_unmodified(conv, type(conv))
        and is_unmodified(conv.aggr_module, SumAggregation)
        and all(is_unmodified(linear, Linear) and linear.bias is None for linear in linear_maps)
    )


def _apply_gcn_conv(conv: Any, x: Tensor, walk: Walk) -> Tensor:
    weight = conv.lin.weight
    out_channels, in_channels = weight.shape
    h = to_time_major(x, in_channels)
    if in_channels <= out_channels:  # propagate on the side that has fewer channels
        return apply_linear(walk(h), weight, conv.bias)
    out = walk(apply_linear(h, weight))
    return out if conv.bias is None else out + conv.bias


def _apply_cheb_conv(conv: Any, x: Tensor, walk: Walk) -> Tensor:
    weights = [linear.weight for linear in conv.lins]
    terms = [to_time_major(x, weights[0].size(1))]
    out = apply_linear(terms[0], weights[0], conv.bias)
    for weight in weights[1:]:
        hop = walk(terms[-1])
        terms.append(hop if len(terms) == 1 else 2 * hop - terms[-2])
        out = apply_linear(terms[-1], weight, addend=out)
    return out

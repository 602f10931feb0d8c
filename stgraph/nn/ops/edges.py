"""Operations on weighted edge lists. The weights may have leading axes: `[..., edge]`."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric import EdgeIndex
from torch_geometric.utils import add_self_loops, scatter

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.backend import can_read_values

_MIN_DEGREE = 1e-12


def to_edge_list(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Validate the arguments of a graph layer, and return plain edges with aligned weights.

    As in PyG, `edge_index` may be an `EdgeIndex`, or a sparse tensor `adj_t` whose rows are the
    targets and whose values are the weights.
    """
    if not isinstance(x, Tensor) or x.dim() < 2:
        actual = list(x.shape) if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise InvalidArgumentError(
            f"x must be one tensor of shape [..., node, channel], got {actual}. "
            "Bipartite graphs are not supported."
        )
    if not isinstance(edge_index, Tensor):
        raise InvalidArgumentError(
            f"edge_index must be a dense or sparse torch.Tensor, got a {type(edge_index).__name__}."
        )
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    elif edge_index.layout != torch.strided:
        edge_index, edge_weight = _unpack_sparse_adjacency(edge_index, edge_weight, x.size(-2))
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise InvalidArgumentError(
            f"edge_index must be an integer tensor of shape [2, edge], got {edge_index.dtype} of "
            f"shape {list(edge_index.shape)}. Convert a dense adjacency matrix with to_sparse()."
        )
    edge_count = edge_index.size(1)
    if edge_weight is not None and (edge_weight.dim() == 0 or edge_weight.size(-1) != edge_count):
        raise InvalidArgumentError(
            f"edge_weight must have the shape [..., {edge_count}], got {list(edge_weight.shape)}. "
            "Pass edge features by keyword, as edge_attr=."
        )
    return edge_index.long(), align_edge_weight(x, edge_index, edge_weight)


def _unpack_sparse_adjacency(
    adj_t: Tensor, edge_weight: Tensor | None, num_nodes: int
) -> tuple[Tensor, Tensor]:
    if edge_weight is not None:
        raise InvalidArgumentError(
            "edge_weight must be None if edge_index is a sparse tensor, whose values are the weights."
        )
    if adj_t.shape != (num_nodes, num_nodes):
        raise InvalidArgumentError(
            f"A sparse edge_index must have the shape [{num_nodes}, {num_nodes}], got {list(adj_t.shape)}."
        )
    adj_t = adj_t.to_sparse_coo().coalesce()
    return adj_t.indices().flip(0), adj_t.values()


def check_nonnegative(edge_weight: Tensor) -> None:
    """Raise `InvalidArgumentError` for a negative weight, if the values can be read at no cost."""
    if can_read_values(edge_weight) and edge_weight.numel():
        min_weight = edge_weight.detach().min().item()
        if min_weight < 0:
            raise InvalidArgumentError(
                f"edge_weight must not be negative, got {min_weight:.3g}: its logarithm is added to "
                "the attention logits. Pass signed values as edge_attr=, with edge_dim=1."
            )


def align_edge_weight(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
    """Return the edge weights for the snapshots of `x`. They default to 1.

    Weights of shape `[batch, time, edge]` are aligned with `x` at the last step. If they have
    fewer steps than `x`, their first step is repeated.
    """
    if edge_weight is None:
        return torch.ones_like(edge_index[0], dtype=x.dtype)
    if edge_weight.dim() != 3 or x.dim() not in (3, 4):
        return edge_weight
    if x.dim() == 3:
        return edge_weight[:, -1]
    missing_step_count = x.size(1) - edge_weight.size(1)
    if missing_step_count > 0:
        padding = edge_weight[:, :1].expand(-1, missing_step_count, -1)
        return torch.cat([padding, edge_weight], dim=1)
    return edge_weight[:, -x.size(1) :]


def concatenate_edges(
    first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Concatenate two `(edge_index, edge_weight)` pairs. The first may have leading axes."""
    first_index, first_weight = first
    second_index, second_weight = second
    second_weight = second_weight.expand(*first_weight.shape[:-1], -1)
    edge_index = torch.cat([first_index, second_index], dim=1)
    return edge_index, torch.cat([first_weight, second_weight], dim=-1)


def append_self_loops(
    edge_index: Tensor, edge_weight: Tensor, num_nodes: int
) -> tuple[Tensor, Tensor]:
    """Append a self-loop of weight 1 for every node."""
    edge_index, _ = add_self_loops(edge_index, num_nodes=num_nodes)
    return edge_index, pad(edge_weight, (0, num_nodes), value=1.0)


def normalize_by_in_degree(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> Tensor:
    """Scale the weights so that the magnitudes of each node's incoming weights sum to 1."""
    # Unlike `abs`, this has the derivative 1 at 0, so that a weight of 0 can grow.
    magnitude = torch.where(edge_weight < 0, -edge_weight, edge_weight)
    degree = scatter(magnitude, edge_index[1], -1, num_nodes).clamp_min(_MIN_DEGREE)
    return edge_weight / degree.gather(-1, edge_index[1].expand_as(edge_weight))

"""Multiplication by a weighted adjacency matrix, for all snapshots of a batch at once."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from stgraph.nn.ops.backend import should_use_operators
from stgraph.nn.ops.layout import to_time_major
from stgraph.nn.ops.products import apply_linear
from stgraph.nn.ops.sparse import get_csr_index
from stgraph.nn.ops.sparse_matmul import sparse_matmul

# Up to this size a dense product is cheap on a GPU, and the matrix takes at most 16 MB.
MAX_DENSE_NODES = 2048


class Walk:
    """A weighted adjacency matrix, prepared once for all tensors with the snapshots of `x`.

    Attributes:
        edge_index: `[2, edge]`.
        edge_weight: `[edge]`, or with the leading axes of `x`.
        is_fast: Whether the object can be called. If not, a layer calls PyG's `propagate`.
    """

    def __init__(self, edge_index: Tensor, edge_weight: Tensor, x: Tensor):
        self.edge_index = edge_index
        self.edge_weight = edge_weight
        self.matrix: Tensor | None = None
        num_nodes = x.size(-2)
        has_operators = should_use_operators(x)
        prefers_dense = x.is_cuda or not has_operators
        if edge_weight.dim() == 1 and num_nodes <= MAX_DENSE_NODES and prefers_dense:
            matrix = to_dense_matrix(edge_index, edge_weight, num_nodes)
            self.matrix = matrix.to(_get_compute_dtype(x))
        elif has_operators:
            self.csr_index = get_csr_index(edge_index, num_nodes)
            self.snapshot_weight = _to_snapshot_weight(edge_weight.float(), x)
        self.is_fast = self.matrix is not None or has_operators

    def __call__(self, h: Tensor) -> Tensor:
        """Return `out[t, i] = Σ w · h[t, j]` over the edges j -> i, for a time-major `h`."""
        return self._multiply(self._to_operand(h)).view(h.shape)

    def add_hops(self, out: Tensor, h: Tensor, weights: Iterable[Tensor]) -> Tensor:
        """Return `out + Σ_k (P^k h) weights[k - 1]ᵀ`, without concatenating the hops."""
        # In a recurrence on a small graph, each view costs as much as a product.
        operand = self._to_operand(h)
        rows = out.flatten(0, -2)
        for weight in weights:
            operand = self._multiply(operand)
            rows = apply_linear(operand.view(-1, h.size(-1)), weight, addend=rows)
        return rows.view(out.shape)

    def _to_operand(self, h: Tensor) -> Tensor:
        if self.matrix is not None:
            return h.flatten(2)
        return h.contiguous().view(*h.shape[:2], self.snapshot_weight.size(2), -1)

    def _multiply(self, operand: Tensor) -> Tensor:
        if self.matrix is not None:
            return self.matrix.expand(operand.size(0), -1, -1) @ operand
        return sparse_matmul(operand, self.snapshot_weight, *self.csr_index, False)


def to_dense_matrix(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> Tensor:
    """Return the matrix `[..., target, source]`. PyG's `to_dense_adj` would synchronize a GPU."""
    flat_index = edge_index[1] * num_nodes + edge_index[0]
    flat_matrix = scatter(edge_weight, flat_index, -1, num_nodes * num_nodes)
    return flat_matrix.unflatten(-1, (num_nodes, num_nodes))


def _get_compute_dtype(x: Tensor) -> torch.dtype:
    if x.is_cuda and torch.is_autocast_enabled():
        return torch.get_autocast_dtype("cuda")
    return x.dtype


def _to_snapshot_weight(edge_weight: Tensor, x: Tensor) -> Tensor:
    """Return `[time, edge, batch]`, or `[1, edge, 1]` if all snapshots have the same weights."""
    if edge_weight.dim() == 1:
        return edge_weight.contiguous().view(1, -1, 1)
    return to_time_major(edge_weight.expand(*x.shape[:-2], -1)[..., None], 1).squeeze(3)

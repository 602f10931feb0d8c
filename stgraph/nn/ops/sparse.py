"""Compressed sparse indices of an edge list, which the graph kernels iterate over."""

import collections
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.backend import can_read_values
from stgraph.nn.ops.registration import define_operator
from stgraph.utils.jit import compile_lazily

_CACHE_SIZE = 4  # a given and a learned graph, each in both directions


class CsrIndex(NamedTuple):
    """The CSR and the CSC index of a graph, stored as the CSR index of the matrix `[A; Aᵀ]`.

    Row `i` lists the incoming edges of node `i`, and row `num_nodes + i` its outgoing edges. The
    entries of row `r` are at `rowptr[r]:rowptr[r + 1]`. One sort therefore builds both indices.

    Attributes:
        rowptr: `[2 * node + 1]`.
        edge_id: `[2 * edge]`, the position of each entry's edge in `edge_index`.
        col: `[2 * edge]`, the other endpoint of each entry's edge.
    """

    rowptr: Tensor
    edge_id: Tensor
    col: Tensor

    def select_direction(self, transpose: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the kernels' arguments for the incoming edges, or the outgoing if `transpose`."""
        # A kernel reads only the first `num_nodes + 1` entries of `rowptr`.
        rowptr = self.rowptr[self.rowptr.size(0) // 2 :] if transpose else self.rowptr
        return rowptr, self.edge_id, self.col

    def to_edge_index(self) -> Tensor:
        """Return the edge list from which the index was built."""
        shape = 2, self.col.size(0) // 2
        return self.col.new_zeros(shape).scatter(1, self.edge_id.view(shape), self.col.view(shape))

    def check_sizes(self, num_nodes: int, edge_count: int) -> None:
        """Raise `InvalidArgumentError` on other sizes, because the kernels check no bounds."""
        if self.rowptr.size(0) != 2 * num_nodes + 1 or self.col.size(0) != 2 * edge_count:
            raise InvalidArgumentError(
                f"The graph has {self.rowptr.size(0) // 2} nodes and {self.col.size(0) // 2} edges, "
                f"but the features have {num_nodes} nodes and the weights {edge_count} edges."
            )


_cache: collections.deque[tuple[Tensor, int, CsrIndex]] = collections.deque(maxlen=_CACHE_SIZE)


def get_csr_index(edge_index: Tensor, num_nodes: int) -> CsrIndex:
    """Return the index of a graph. On the CPU, those of the most recent graphs are cached.

    The cache compares values, so it is valid after an in-place change, and serves equal copies of a
    graph. On a GPU that comparison would synchronize, and a CUDA graph could not replay it.
    """
    if not can_read_values(edge_index):
        return CsrIndex(*sort_edges(edge_index, num_nodes))
    for cached_edge_index, cached_num_nodes, index in tuple(_cache):
        if cached_num_nodes == num_nodes and torch.equal(cached_edge_index, edge_index):
            return index
    with torch.inference_mode(False):  # autograd cannot save inference tensors
        index = CsrIndex(*_sort_edges(edge_index, num_nodes))
        _cache.appendleft((edge_index.clone(), num_nodes, index))
    return index


def _sort_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the fields of the `CsrIndex` of `edge_index`."""
    edge_index = edge_index.long()
    if not edge_index.is_cpu:
        return sort_edges_with_torch(edge_index, num_nodes)
    rowptr, edge_id, col = _sort_by_counting(edge_index.contiguous().numpy(), num_nodes)
    return torch.from_numpy(rowptr), torch.from_numpy(edge_id), torch.from_numpy(col)


def _allocate_index(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, ...]:
    sizes = 2 * num_nodes + 1, 2 * edge_index.size(1), 2 * edge_index.size(1)
    return tuple(edge_index.new_empty(size, dtype=torch.long) for size in sizes)


sort_edges = define_operator(_sort_edges, fake=_allocate_index)


def sort_edges_with_torch(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the fields of a `CsrIndex`, without reading a value on the host."""
    row_index = torch.arange(2 * num_nodes + 1, device=edge_index.device)
    # The gather checks the bounds on the device; a check on the host would synchronize.
    rows = row_index[:-1].view(2, num_nodes).gather(1, edge_index.flip(0))
    sorted_rows, order = rows.flatten().sort(stable=True)
    edge_id = order % max(edge_index.size(1), 1)
    return torch.searchsorted(sorted_rows, row_index), edge_id, edge_index.flatten()[order]


@compile_lazily
def _sort_by_counting(edge_index: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
    edge_count = edge_index.shape[1]
    rowptr = np.zeros(2 * num_nodes + 1, np.int64)
    for direction in range(2):
        for node in edge_index[1 - direction]:
            if not 0 <= node < num_nodes:
                raise InvalidArgumentError(
                    "edge_index contains a node index outside [0, x.size(-2))."
                )
            rowptr[direction * num_nodes + node + 1] += 1
    for row in range(2 * num_nodes):
        rowptr[row + 1] += rowptr[row]
    next_position = rowptr.copy()
    edge_id = np.empty(2 * edge_count, np.int64)
    col = np.empty(2 * edge_count, np.int64)
    for direction in range(2):
        for edge in range(edge_count):
            row = direction * num_nodes + edge_index[1 - direction, edge]
            edge_id[next_position[row]] = edge
            col[next_position[row]] = edge_index[direction, edge]
            next_position[row] += 1
    return rowptr, edge_id, col

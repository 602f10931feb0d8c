"""The product of a sparse matrix and a dense tensor, and its adjoint with respect to the matrix.

The derivative of each operator is a composition of the two, so all orders run on the kernels.

Shapes:
    - x, y: `[time, node, group, width]`
    - weight: `[time or 1, edge, group]`, so that each group has its own weights
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from stgraph.nn.ops.backend import get_kernels
from stgraph.nn.ops.registration import define_operator, make_contiguous
from stgraph.nn.ops.sparse import CsrIndex


def _sparse_matmul(
    x: Tensor, weight: Tensor, rowptr: Tensor, edge_id: Tensor, col: Tensor, transpose: bool
) -> Tensor:
    """Return `out[t, i] = Σ weight[t, e] · x[t, j]` over the edges e: j -> i, or i -> j if `transpose`."""
    index = CsrIndex(rowptr, edge_id, col)
    index.check_sizes(x.size(1), weight.size(1))
    x, weight = make_contiguous(x, weight)
    kernels = get_kernels(x)
    if kernels is None:
        edge_index = index.to_edge_index()
        source, target = edge_index.flip(0) if transpose else edge_index
        return scatter(weight[..., None] * x[:, source], target, 1, x.size(1)).to(x.dtype)
    out = torch.empty_like(x)
    kernels.aggregate_neighbors(*index.select_direction(transpose), weight, x, out)
    return out


def _edge_products(x: Tensor, y: Tensor, rowptr: Tensor, edge_id: Tensor, col: Tensor) -> Tensor:
    """Return `out[t, e] = x[t, j] · y[t, i]` for each edge e: j -> i, as `[time, edge, group]`."""
    index = CsrIndex(rowptr, edge_id, col)
    out = _allocate_edge_products(x, y, *index)
    index.check_sizes(x.size(1), out.size(1))
    kernels = get_kernels(x)
    if kernels is None:
        source, target = index.to_edge_index()
        return out.copy_((x[:, source] * y[:, target]).sum(3))
    kernels.compute_edge_products(
        *index.select_direction(transpose=False), *make_contiguous(x, y), out
    )
    return out


def _allocate_edge_products(
    x: Tensor, y: Tensor, rowptr: Tensor, edge_id: Tensor, col: Tensor
) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(x.size(0), col.size(0) // 2, x.size(2), dtype=dtype)


def _save_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, *index, ctx.transpose = inputs
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight, *index)


def _differentiate_matmul(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, *index = ctx.saved_tensors
    grad_output = grad_output.contiguous()
    grad_x = grad_weight = None
    if ctx.needs_input_grad[0]:
        grad_x = sparse_matmul(grad_output, weight, *index, not ctx.transpose)
    if ctx.needs_input_grad[1]:
        endpoints = (grad_output, x) if ctx.transpose else (x, grad_output)
        grad_weight = edge_products(*endpoints, *index).sum_to_size(weight.shape)
    return grad_x, grad_weight, None, None, None, None


def _save_products(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate_products(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    x, y, *index = ctx.saved_tensors
    grad_x = sparse_matmul(y, grad_output, *index, True) if ctx.needs_input_grad[0] else None
    grad_y = sparse_matmul(x, grad_output, *index, False) if ctx.needs_input_grad[1] else None
    return grad_x, grad_y, None, None, None


sparse_matmul = define_operator(
    _sparse_matmul,
    fake=lambda x, *_: x.new_empty(x.shape),
    setup_context=_save_matmul,
    backward=_differentiate_matmul,
)
edge_products = define_operator(
    _edge_products,
    fake=_allocate_edge_products,
    setup_context=_save_products,
    backward=_differentiate_products,
)

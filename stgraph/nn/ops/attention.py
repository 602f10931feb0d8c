"""The fused softmax and weighted sum of graph attention.

A lane is one head of one snapshot. Lanes are the innermost axis, so loops over them vectorize.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from stgraph.nn.ops.backend import get_kernels
from stgraph.nn.ops.registration import define_operator, make_contiguous
from stgraph.nn.ops.sparse import CsrIndex


def apply_attention(
    packed: Tensor,
    index: CsrIndex,
    edge_score: Tensor,
    log_weight: Tensor,
    negative_slope: float,
) -> Tensor:
    """Sum the values of each node's sources, weighted by their attention coefficients.

    The coefficients are `softmax(LeakyReLU(source_score + target_score + edge_score) + log_weight)`.

    Shapes:
        - packed: `[node, channel + 2, lane]`: the values, the source score and the target score
        - edge_score, log_weight: `[edge, lane or 1]`
        - output: `[node, channel, lane]`
    """
    inputs = make_contiguous(packed.float(), edge_score.float(), log_weight.float())
    return graph_attention(*inputs, *index, negative_slope)[0].to(packed.dtype)


def _compute_scores_and_alpha(
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    edge_index: Tensor,
    negative_slope: float,
) -> tuple[Tensor, Tensor]:
    source, target = edge_index
    score = packed[:, -2][source] + packed[:, -1][target] + edge_score
    logit = torch.nn.functional.leaky_relu(score, negative_slope) + log_weight
    return score, softmax(logit, target, num_nodes=packed.size(0))


def _attend_with_torch(
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    edge_index: Tensor,
    negative_slope: float,
) -> tuple[Tensor, Tensor]:
    source, target = edge_index
    _, alpha = _compute_scores_and_alpha(packed, edge_score, log_weight, edge_index, negative_slope)
    return scatter(alpha[:, None] * packed[:, :-2][source], target, 0, packed.size(0)), alpha


def _differentiate_with_torch(
    grad_output: Tensor,
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    edge_index: Tensor,
    negative_slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    source, target = edge_index
    num_nodes = packed.size(0)
    score, alpha = _compute_scores_and_alpha(
        packed, edge_score, log_weight, edge_index, negative_slope
    )
    grad_message = grad_output[target]
    grad_alpha = (grad_message * packed[:, :-2][source]).sum(1)
    grad_logit = alpha * (grad_alpha - scatter(alpha * grad_alpha, target, 0, num_nodes)[target])
    grad_score = torch.where(score > 0, grad_logit, negative_slope * grad_logit)
    grad_rows = [
        scatter(alpha[:, None] * grad_message, source, 0, num_nodes),
        scatter(grad_score[:, None], source, 0, num_nodes),
        scatter(grad_score[:, None], target, 0, num_nodes),
    ]
    return torch.cat(grad_rows, dim=1), grad_score, grad_logit


def _graph_attention(
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    rowptr: Tensor,
    edge_id: Tensor,
    col: Tensor,
    negative_slope: float,
) -> tuple[Tensor, Tensor]:
    """Return the result of `apply_attention`, and the coefficients `[edge, lane]`."""
    index = CsrIndex(rowptr, edge_id, col)
    index.check_sizes(packed.size(0), log_weight.size(0))
    packed, edge_score, log_weight = make_contiguous(packed, edge_score, log_weight)
    kernels = get_kernels(packed)
    if kernels is None or packed.dtype != torch.float32:
        return _attend_with_torch(
            packed, edge_score, log_weight, index.to_edge_index(), negative_slope
        )
    out, alpha = _allocate_outputs(packed, edge_score, log_weight)
    incoming = index.select_direction(transpose=False)
    kernels.compute_logits(
        *incoming, packed, edge_score, log_weight, np.float32(negative_slope), alpha
    )
    kernels.normalize_and_aggregate(*incoming, packed, alpha.exp_(), out)
    return out, alpha


def _graph_attention_backward(
    grad_output: Tensor,
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    alpha: Tensor,
    rowptr: Tensor,
    edge_id: Tensor,
    col: Tensor,
    negative_slope: float,
    weight_lane_count: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `packed`, of the scores `[edge, lane]` and of `log_weight`.

    The last is `[edge, weight_lane_count]`: for each lane, or summed over the lanes.
    """
    index = CsrIndex(rowptr, edge_id, col)
    grad_output, packed, edge_score, alpha = make_contiguous(grad_output, packed, edge_score, alpha)
    kernels = get_kernels(packed)
    if kernels is None or packed.dtype != torch.float32:
        inputs = packed, edge_score, log_weight, index.to_edge_index(), negative_slope
        grad_packed, grad_score, grad_logit = _differentiate_with_torch(grad_output, *inputs)
        return grad_packed, grad_score, grad_logit.sum_to_size(alpha.size(0), weight_lane_count)
    grad_packed, grad_score, grad_log_weight = _allocate_gradients(packed, alpha, weight_lane_count)
    kernels.compute_score_gradients(
        *index.select_direction(transpose=False),
        packed,
        edge_score,
        alpha,
        grad_output,
        np.float32(negative_slope),
        grad_score,
        grad_log_weight.zero_(),
        grad_packed,
    )
    outgoing = index.select_direction(transpose=True)
    kernels.compute_source_gradients(*outgoing, alpha, grad_score, grad_output, grad_packed)
    return grad_packed, grad_score, grad_log_weight


def _allocate_outputs(
    packed: Tensor, edge_score: Tensor, log_weight: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    num_nodes, row_count, lane_count = packed.shape
    out = packed.new_empty(num_nodes, row_count - 2, lane_count)
    return out, packed.new_empty(log_weight.size(0), lane_count)


def _allocate_gradients(
    packed: Tensor, alpha: Tensor, weight_lane_count: int
) -> tuple[Tensor, ...]:
    shapes = packed.shape, alpha.shape, (alpha.size(0), weight_lane_count)
    return tuple(packed.new_empty(shape) for shape in shapes)


def _allocate_backward_outputs(
    grad_output: Tensor,
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    alpha: Tensor,
    *rest: Any,
) -> tuple[Tensor, ...]:
    return _allocate_gradients(packed, alpha, weight_lane_count=rest[-1])


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    packed, edge_score, log_weight, *index, ctx.negative_slope = inputs
    alpha = output[1]
    ctx.mark_non_differentiable(alpha)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(packed, edge_score, log_weight, alpha, *index)


def _differentiate_attention(
    ctx: Any, grad_output: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * 7
    packed, edge_score, log_weight, alpha, *index = ctx.saved_tensors
    needs_edge_score, needs_log_weight = ctx.needs_input_grad[1:3]
    inputs = grad_output, packed, edge_score, log_weight
    if torch.is_grad_enabled():  # create_graph=True, and the backward kernels have no derivative
        edge_index = CsrIndex(*index).to_edge_index()
        grads = _differentiate_with_torch(*inputs, edge_index, ctx.negative_slope)
    else:
        weight_lane_count = log_weight.size(1) if needs_log_weight else 1
        grads = graph_attention_backward(
            *inputs, alpha, *index, ctx.negative_slope, weight_lane_count
        )
    grad_packed, grad_score, grad_logit = grads
    grad_log_weight = grad_logit.sum_to_size(log_weight.shape) if needs_log_weight else None
    grad_edge_score = grad_score.sum_to_size(edge_score.shape) if needs_edge_score else None
    return grad_packed, grad_edge_score, grad_log_weight, None, None, None, None


graph_attention = define_operator(
    _graph_attention,
    fake=_allocate_outputs,
    setup_context=_save_attention,
    backward=_differentiate_attention,
)
graph_attention_backward = define_operator(
    _graph_attention_backward, fake=_allocate_backward_outputs
)

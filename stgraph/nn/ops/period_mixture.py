"""Weighted means of earlier periods that skip missing values."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from stgraph.nn.ops.backend import should_use_cpu_operators
from stgraph.nn.ops.registration import define_operator, make_contiguous
from stgraph.utils.jit import can_use_kernels, compile_kernel

_ZERO = np.float32(0)


def mix_periods(
    weights: Tensor, gain: Tensor, offset: Tensor, values: Tensor, steps: range
) -> Tensor:
    """Return `Σ_k w_hk (g_k p_kt + o_k) / Σ_k w_hk` over the periods k observed at step t.

    Shapes:
        - weights: `[series, head, period]`
        - gain, offset: `[series, period]`
        - values: `[series, period, time]`, with NaN where missing. They receive no gradient.
        - output: `[series, head, len(steps)]`
    """
    values = values.detach()
    if should_use_cpu_operators(weights):
        inputs = make_contiguous(weights, gain, offset, values)
        return period_mixture(*inputs, steps.start, steps.stop)[0]
    return _mix_with_torch(weights, gain, offset, values[..., steps.start : steps.stop])[0]


def _mix_with_torch(
    weights: Tensor, gain: Tensor, offset: Tensor, values: Tensor
) -> tuple[Tensor, Tensor]:
    observed_mask = (~values.isnan()).to(weights.dtype)
    adjusted = torch.addcmul(offset[..., None], gain[..., None], values.nan_to_num())
    weight_sum = weights @ observed_mask
    return (weights @ (adjusted * observed_mask)) / weight_sum, weight_sum


def _differentiate_with_torch(
    grad_output: Tensor, weights: Tensor, gain: Tensor, offset: Tensor, values: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    out, weight_sum = _mix_with_torch(weights, gain, offset, values)
    observed_mask = (~values.isnan()).to(weights.dtype)
    filled = values.nan_to_num()
    adjusted = torch.addcmul(offset[..., None], gain[..., None], filled) * observed_mask
    grad_sum = grad_output / weight_sum
    grad_weights = grad_sum @ adjusted.mT - (grad_sum * out) @ observed_mask.mT
    grad_adjusted = (weights.mT @ grad_sum) * observed_mask
    return grad_weights, (grad_adjusted * filled).sum(2), grad_adjusted.sum(2)


def _period_mixture(
    weights: Tensor, gain: Tensor, offset: Tensor, values: Tensor, start: int, stop: int
) -> tuple[Tensor, Tensor]:
    """Return the mixture over the steps `start:stop`, and its denominator."""
    if not can_use_kernels(weights):
        return _mix_with_torch(weights, gain, offset, values[..., start:stop])
    out = values.new_zeros(*weights.shape[:2], stop - start)
    weight_sum = torch.zeros_like(out)
    _accumulate_periods(*make_contiguous(weights, gain, offset, values), start, out, weight_sum)
    return out.div_(weight_sum), weight_sum


def _period_mixture_backward(
    grad_output: Tensor,
    weights: Tensor,
    gain: Tensor,
    offset: Tensor,
    values: Tensor,
    out: Tensor,
    weight_sum: Tensor,
    start: int,
) -> tuple[Tensor, Tensor, Tensor]:
    if not can_use_kernels(weights):
        values = values.narrow(2, start, out.size(2))
        return _differentiate_with_torch(grad_output, weights, gain, offset, values)
    grads = _allocate_gradients(grad_output, weights, gain, offset)
    grad_sum = torch.div(grad_output, weight_sum, out=out.new_empty(out.shape))
    inputs = make_contiguous(weights, gain, offset, values)
    _compute_gradients(*inputs, start, out.contiguous(), grad_sum, *grads)
    return grads


def _allocate_mixture(
    weights: Tensor, gain: Tensor, offset: Tensor, values: Tensor, start: int, stop: int
) -> tuple[Tensor, Tensor]:
    shape = *weights.shape[:2], stop - start
    return values.new_empty(shape), values.new_empty(shape)


def _allocate_gradients(
    grad_output: Tensor, weights: Tensor, gain: Tensor, offset: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        weights.new_empty(weights.shape),
        gain.new_empty(gain.shape),
        offset.new_empty(offset.shape),
    )


def _save_mixture(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.start, _ = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *output)


def _differentiate_mixture(
    ctx: Any, grad_output: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * 6
    weights, gain, offset, values, out, weight_sum = ctx.saved_tensors
    if torch.is_grad_enabled():  # create_graph=True, and the backward kernel has no derivative
        values = values.narrow(2, ctx.start, out.size(2))
        grads = _differentiate_with_torch(grad_output, weights, gain, offset, values)
    else:
        grads = period_mixture_backward(
            grad_output, weights, gain, offset, values, out, weight_sum, ctx.start
        )
    return *grads, None, None, None


period_mixture = define_operator(
    _period_mixture,
    fake=_allocate_mixture,
    setup_context=_save_mixture,
    backward=_differentiate_mixture,
)
period_mixture_backward = define_operator(_period_mixture_backward, fake=_allocate_gradients)


@compile_kernel
def _accumulate_periods(
    weights: ndarray,
    gain: ndarray,
    offset: ndarray,
    values: ndarray,
    start: int,
    value_sum: ndarray,
    weight_sum: ndarray,
) -> None:
    series_count, head_count, step_count = value_sum.shape
    first_step = np.uint64(start)  # only unsigned indices vectorize
    for series in prange(series_count):
        for head in range(head_count):
            for period in range(values.shape[1]):
                weight = weights[series, head, period]
                period_gain = gain[series, period]
                period_offset = offset[series, period]
                for step in range(np.uint64(step_count)):
                    value = values[series, period, first_step + step]
                    is_observed = value == value
                    value_sum[series, head, step] += (
                        weight * (period_gain * value + period_offset) if is_observed else _ZERO
                    )
                    weight_sum[series, head, step] += weight if is_observed else _ZERO


@compile_kernel
def _compute_gradients(
    weights: ndarray,
    gain: ndarray,
    offset: ndarray,
    values: ndarray,
    start: int,
    out: ndarray,
    grad_sum: ndarray,
    grad_weights: ndarray,
    grad_gain: ndarray,
    grad_offset: ndarray,
) -> None:
    series_count, head_count, step_count = out.shape
    first_step = np.uint64(start)
    for series in prange(series_count):
        for period in range(values.shape[1]):
            period_gain = gain[series, period]
            period_offset = offset[series, period]
            gain_total = offset_total = _ZERO
            for head in range(head_count):
                weight = weights[series, head, period]
                weight_total = _ZERO
                for step in range(np.uint64(step_count)):
                    value = values[series, period, first_step + step]
                    grad = grad_sum[series, head, step] if value == value else _ZERO
                    value = value if value == value else _ZERO
                    weight_total += grad * (
                        period_gain * value + period_offset - out[series, head, step]
                    )
                    gain_total += weight * grad * value
                    offset_total += weight * grad
                grad_weights[series, head, period] = weight_total
            grad_gain[series, period] = gain_total
            grad_offset[series, period] = offset_total

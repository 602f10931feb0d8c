"""Sums over time that compare earlier periods with the context, in one pass over memory."""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from numpy import float32, ndarray
from torch import Tensor
from torch.nn.functional import linear

from stgraph.nn.blocks import flatten_series
from stgraph.nn.ops.backend import should_use_cpu_operators
from stgraph.nn.ops.registration import define_operator, make_contiguous
from stgraph.utils.jit import can_use_kernels, compile_inline, compile_kernel

_MAX_MAGNITUDE = 1e15  # keeps the square of a reading finite in float32
_TILE_WIDTH = 16  # series that are transposed together: one cache line


class StepWeights(NamedTuple):
    """Weights over time. The first three cover the compared steps, which end the context.

    Attributes:
        recency: `[step]`, the weight of each step.
        past_blocks: `[block, step]`, an indicator matrix of consecutive steps.
        suffix_blocks: The same, for blocks that end at the origin.
        future_blocks: The same, over the horizon.
    """

    recency: Tensor
    past_blocks: Tensor
    suffix_blocks: Tensor
    future_blocks: Tensor


class PeriodSums(NamedTuple):
    """The sums for each period. Every field has the leading axes `[series, period]`.

    The weight `w` of a step is its recency, or 0 if either side is missing. Its error is
    `e = w (x - p)` for the reading `x` and the period `p`, whose deviation is `d = p - typical`.

    Attributes:
        values: The period over the context and the horizon, with NaN where missing.
        block_errors: `Σ e` and `Σ w`, for each past block.
        suffix_errors: `Σ |e|` and `Σ w`, for each suffix block.
        products: `Σ e²`, `Σ (w p)²`, `Σ w²`, `Σ e w p` and `Σ e w`.
        past_deviations: `Σ |d|` and the number of observations, over the compared steps.
        future_deviations: `Σ |d|`, `Σ d` and the number of observations, for each future block.
    """

    values: Tensor
    block_errors: Tensor
    suffix_errors: Tensor
    products: Tensor
    past_deviations: Tensor
    future_deviations: Tensor


def compute_period_sums(
    x: Tensor, periods: Tensor, typical: Tensor, step_weights: StepWeights
) -> PeriodSums:
    """Compare each period with the readings `x` and with the `typical` period, without gradients.

    Shapes:
        - x: `[series, compared]`
        - periods: `[batch, period, time, node, target]`
        - typical: `[series, time]`
    """
    x = x.detach().clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    x_weight = ~x.isnan() * step_weights.recency
    inputs = x.nan_to_num(), x_weight, periods.detach(), typical.detach(), *step_weights[1:]
    compute_sums = period_sums if should_use_cpu_operators(periods) else _sum_with_torch
    return PeriodSums(*compute_sums(*inputs))


def _sum_with_torch(
    x: Tensor,
    x_weight: Tensor,
    periods: Tensor,
    typical: Tensor,
    past_blocks: Tensor,
    suffix_blocks: Tensor,
    future_blocks: Tensor,
) -> PeriodSums:
    context = periods.size(2) - future_blocks.size(1)
    past = slice(context - x.size(1), context)
    values = flatten_series(periods.flatten(1, 2)).unflatten(1, periods.shape[1:3])
    values = values.clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    filled = values.nan_to_num()
    observed_mask = (~values.isnan()).to(values.dtype)
    weight = observed_mask[..., past] * x_weight[:, None]
    level = weight * filled[..., past]
    error = weight * x[:, None] - level
    products = [error * error, level * level, weight * weight, error * level, error * weight]
    deviation = (filled - typical[:, None]) * observed_mask
    deviations = torch.stack([deviation.abs(), deviation, observed_mask], dim=2)
    return PeriodSums(
        values,
        block_errors=linear(torch.stack([error, weight], dim=2), past_blocks),
        suffix_errors=linear(torch.stack([error.abs(), weight], dim=2), suffix_blocks),
        products=torch.stack(products, dim=2).sum(3),
        past_deviations=deviations[:, :, ::2, past].sum(3),
        future_deviations=linear(deviations[..., context:], future_blocks),
    )


def _period_sums(
    x: Tensor,
    x_weight: Tensor,
    periods: Tensor,
    typical: Tensor,
    past_blocks: Tensor,
    suffix_blocks: Tensor,
    future_blocks: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    blocks = past_blocks, suffix_blocks, future_blocks
    if not can_use_kernels(periods):
        return _sum_with_torch(x, x_weight, periods, typical, *blocks)
    sums = _allocate_sums(x, x_weight, periods, typical, *blocks)
    inputs = make_contiguous(x, x_weight, periods.flatten(3), typical)
    _sum_periods(*inputs, *map(_find_block_bounds, blocks), *sums)
    return sums


def _allocate_sums(
    x: Tensor,
    x_weight: Tensor,
    periods: Tensor,
    typical: Tensor,
    past_blocks: Tensor,
    suffix_blocks: Tensor,
    future_blocks: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    leading_shape = x.size(0), periods.size(1)
    return (
        x.new_empty(*leading_shape, periods.size(2)),
        x.new_empty(*leading_shape, 2, past_blocks.size(0)),
        x.new_empty(*leading_shape, 2, suffix_blocks.size(0)),
        x.new_empty(*leading_shape, 5),
        x.new_empty(*leading_shape, 2),
        x.new_empty(*leading_shape, 3, future_blocks.size(0)),
    )


period_sums = define_operator(_period_sums, fake=_allocate_sums)


def _find_block_bounds(blocks: Tensor) -> ndarray:
    """Return the start and the stop of each block, as `[block, 2]`."""
    indicator = blocks.numpy()
    start = indicator.argmax(1)
    return np.stack([start, start + np.count_nonzero(indicator, axis=1)], axis=1)


@compile_kernel
def _sum_periods(
    x: ndarray,
    x_weight: ndarray,
    periods: ndarray,
    typical: ndarray,
    past_bounds: ndarray,
    suffix_bounds: ndarray,
    future_bounds: ndarray,
    values: ndarray,
    block_errors: ndarray,
    suffix_errors: ndarray,
    products: ndarray,
    past_deviations: ndarray,
    future_deviations: ndarray,
) -> None:
    batch_size, period_count, step_count, width = periods.shape
    compared_count = x.shape[1]
    context = step_count - future_bounds[-1, 1]
    past_start = context - compared_count
    for job in prange(batch_size * period_count):
        sample = np.int64(job) // period_count
        period = np.int64(job) % period_count
        errors = np.empty(compared_count, float32)
        weights = np.empty(compared_count, float32)
        filled = np.empty(step_count, float32)
        observed_mask = np.empty(step_count, float32)
        for tile_start in range(0, width, _TILE_WIDTH):
            tile_stop = min(tile_start + _TILE_WIDTH, width)
            for step in range(step_count):
                for column in range(tile_start, tile_stop):
                    values[sample * width + column, period, step] = periods[
                        sample, period, step, column
                    ]
            for series in range(sample * width + tile_start, sample * width + tile_stop):
                _clamp_and_fill(values[series, period], filled, observed_mask)
                _compute_errors(
                    x[series],
                    x_weight[series],
                    filled[past_start:context],
                    observed_mask[past_start:context],
                    errors,
                    weights,
                    products[series, period],
                )
                _sum_blocks(errors, weights, past_bounds, False, block_errors[series, period])
                _sum_blocks(errors, weights, suffix_bounds, True, suffix_errors[series, period])
                absolute_sum, _, count = _sum_deviations(
                    filled, observed_mask, typical[series], past_start, context
                )
                past_deviations[series, period, 0] = absolute_sum
                past_deviations[series, period, 1] = count
                for block in range(len(future_bounds)):
                    start = context + future_bounds[block, 0]
                    stop = context + future_bounds[block, 1]
                    absolute_sum, signed_sum, count = _sum_deviations(
                        filled, observed_mask, typical[series], start, stop
                    )
                    future_deviations[series, period, 0, block] = absolute_sum
                    future_deviations[series, period, 1, block] = signed_sum
                    future_deviations[series, period, 2, block] = count


@compile_inline
def _clamp_and_fill(values: ndarray, filled: ndarray, observed_mask: ndarray) -> None:
    for step in range(len(filled)):
        value = float32(_MAX_MAGNITUDE) if values[step] > float32(_MAX_MAGNITUDE) else values[step]
        value = float32(-_MAX_MAGNITUDE) if value < float32(-_MAX_MAGNITUDE) else value
        values[step] = value
        filled[step] = value if value == value else float32(0)
        observed_mask[step] = float32(1) if value == value else float32(0)


@compile_inline
def _compute_errors(
    x: ndarray,
    x_weight: ndarray,
    filled: ndarray,
    observed_mask: ndarray,
    errors: ndarray,
    weights: ndarray,
    products: ndarray,
) -> None:
    error_error = level_level = weight_weight = error_level = error_weight = float32(0)
    for step in range(len(errors)):
        weight = observed_mask[step] * x_weight[step]
        error = weight * (x[step] - filled[step])
        level = weight * filled[step]
        errors[step] = error
        weights[step] = weight
        error_error += error * error
        level_level += level * level
        weight_weight += weight * weight
        error_level += error * level
        error_weight += error * weight
    products[0] = error_error
    products[1] = level_level
    products[2] = weight_weight
    products[3] = error_level
    products[4] = error_weight


@compile_inline
def _sum_blocks(
    errors: ndarray, weights: ndarray, bounds: ndarray, is_absolute: bool, out: ndarray
) -> None:
    for block in range(len(bounds)):
        error_sum = weight_sum = float32(0)
        # Only unsigned indices vectorize.
        for step in range(np.uint64(bounds[block, 0]), np.uint64(bounds[block, 1])):
            error_sum += abs(errors[step]) if is_absolute else errors[step]
            weight_sum += weights[step]
        out[0, block] = error_sum
        out[1, block] = weight_sum


@compile_inline
def _sum_deviations(
    filled: ndarray, observed_mask: ndarray, typical: ndarray, start: int, stop: int
) -> tuple[float32, float32, float32]:
    absolute_sum = signed_sum = count = float32(0)
    for step in range(np.uint64(start), np.uint64(stop)):
        deviation = (filled[step] - typical[step]) * observed_mask[step]
        absolute_sum += abs(deviation)
        signed_sum += deviation
        count += observed_mask[step]
    return absolute_sum, signed_sum, count

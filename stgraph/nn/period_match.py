"""Features that describe how well earlier periods match the context. They have no parameters."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.nn.blocks import (
    apply_signed_log,
    flatten_series,
    make_equal_blocks,
    make_growing_blocks,
    make_suffix_blocks,
)
from stgraph.nn.ops.period_statistics import PeriodSums, StepWeights, compute_period_sums

EPSILON = 1e-12
_RECENCY_DECAY = 1.0  # the log ratio between the weights of the latest and the oldest compared step
_MAX_GAIN = 20.0
_RELATIVE_RESOLUTION = 1e-4  # errors below this fraction of the level are not distinguished
_HALF_CONFIDENCE_COUNT = 4.0  # the number of readings at which the confidence is 0.5
_FUTURE_BLOCK_COUNT = 4
_SCALAR_FEATURE_COUNT = 10  # features that are not block means


class MatchResult(NamedTuple):
    """The comparison of each period with the context. The leading axes are `[series, period]`.

    Attributes:
        values: The period over the context and the horizon, with NaN where missing.
        features: The input of a scoring network.
        log_error: The log of the error over the context, after the better of the two adjustments.
        confidence: From 0 to 1, increasing with the number of readings behind that error.
        outlier_score: The log ratio of the period's deviation from the typical period over the
            horizon to that over the context.
        gain: The factor that best fits the period to the context.
        offset: The additive constant that best fits the period to the context.
        log_improvement: For the gain and the offset, the log ratio by which each reduces the squared
            error.
    """

    values: Tensor
    features: Tensor
    log_error: Tensor
    confidence: Tensor
    outlier_score: Tensor
    gain: Tensor
    offset: Tensor
    log_improvement: Tensor


class _Errors(NamedTuple):
    """The errors of each period against the readings."""

    reading_count: Tensor
    signed_by_block: Tensor
    absolute_by_suffix: Tensor


class _Deviations(NamedTuple):
    """The deviations of each period from the typical period."""

    past_absolute: Tensor
    future_absolute: Tensor
    future_signed: Tensor
    future_coverage: Tensor


class PeriodMatch(nn.Module):
    """Compare periods with the last `compared` steps of a context, and with each other."""

    past_blocks: Tensor
    suffix_blocks: Tensor
    future_blocks: Tensor
    recency: Tensor

    def __init__(self, context: int, compared: int, horizon: int):
        super().__init__()
        self.compared = compared
        self.compared_steps = slice(context - compared, context)
        buffers = {
            "past_blocks": make_growing_blocks(compared, singles=2, blocks=5),
            "suffix_blocks": make_suffix_blocks(compared, [compared, max(compared // 4, 3)]),
            "future_blocks": make_equal_blocks(horizon, _FUTURE_BLOCK_COUNT),
            "recency": torch.linspace(-_RECENCY_DECAY, 0, compared).exp(),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        block_feature_count = len(self.past_blocks) + 2 * len(self.future_blocks)
        self.feature_count = block_feature_count + _SCALAR_FEATURE_COUNT

    @torch.no_grad()
    def forward(self, x: Tensor, earlier: Tensor, typical: Tensor | None) -> MatchResult:
        """Compare the periods. The arguments are those of `PeriodAttention.forward`."""
        typical = flatten_series(earlier.nanmean(1) if typical is None else typical)
        step_weights = StepWeights(
            self.recency, self.past_blocks, self.suffix_blocks, self.future_blocks
        )
        readings = flatten_series(x[:, self.compared_steps])
        sums = compute_period_sums(readings, earlier, typical, step_weights)
        errors = self._compute_errors(sums)
        deviations = self._compute_deviations(sums)
        gain, offset, log_improvement = _fit_adjustments(sums.products)
        scale = _compute_error_scale(errors, deviations, typical)

        confidence = errors.reading_count / (errors.reading_count + _HALF_CONFIDENCE_COUNT)
        log_improvement = log_improvement * confidence[..., None]
        adjusted_error = errors.absolute_by_suffix[..., 0] * (-log_improvement.amax(2) / 2).exp()
        log_error = (adjusted_error / scale + 0.01).log()
        magnitudes = [
            errors.signed_by_block,
            errors.absolute_by_suffix,
            deviations.future_signed,
            deviations.future_absolute,
            torch.stack([offset, deviations.past_absolute], dim=2),
        ]
        scale_free_features = [
            errors.reading_count / self.compared,
            deviations.future_coverage,
            gain.log(),
            log_error * confidence,
        ]
        features = [
            apply_signed_log(torch.cat(magnitudes, dim=2) / scale[..., None]),
            apply_signed_log(log_improvement),
            torch.stack(scale_free_features, dim=2).clamp(-5, 5),
        ]
        future_deviation = deviations.future_absolute.mean(2)
        return MatchResult(
            values=sums.values,
            features=torch.cat(features, dim=2),
            log_error=log_error,
            confidence=confidence,
            outlier_score=((future_deviation + scale) / (deviations.past_absolute + scale)).log(),
            gain=gain,
            offset=offset,
            log_improvement=log_improvement,
        )

    def _compute_errors(self, sums: PeriodSums) -> _Errors:
        absolute_sum, weight_sum = sums.suffix_errors.unbind(2)
        return _Errors(
            # The first suffix covers all compared steps.
            reading_count=weight_sum[..., 0] / self.recency.mean(),
            signed_by_block=_divide_by_weight(*sums.block_errors.unbind(2)),
            absolute_by_suffix=_divide_by_weight(absolute_sum, weight_sum),
        )

    def _compute_deviations(self, sums: PeriodSums) -> _Deviations:
        absolute_sum, signed_sum, count = sums.future_deviations.unbind(2)
        return _Deviations(
            past_absolute=_divide_by_weight(*sums.past_deviations.unbind(2)),
            future_absolute=_divide_by_weight(absolute_sum, count),
            future_signed=_divide_by_weight(signed_sum, count),
            future_coverage=count.sum(2) / self.future_blocks.size(1),
        )


def _compute_error_scale(errors: _Errors, deviations: _Deviations, typical: Tensor) -> Tensor:
    """Return the error of the best period plus half the median deviation, as `[series, 1]`."""
    context_error = errors.absolute_by_suffix[..., 0]
    min_error = context_error.masked_fill(errors.reading_count == 0, torch.inf).amin(1)
    deviation = deviations.future_absolute.mean(2)
    deviation = deviation.masked_fill(deviations.future_coverage == 0, torch.nan)
    scale = min_error.nan_to_num(posinf=0) + deviation.nanmedian(1).values / 2
    return (scale + _RELATIVE_RESOLUTION * typical.abs().mean(1) + EPSILON)[:, None]


def _divide_by_weight(total: Tensor, weight: Tensor) -> Tensor:
    return total / weight.clamp_min(1e-3)


def _fit_adjustments(products: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the least-squares gain and offset of each period, and the log improvement of each."""
    squared_error, squared_level, squared_weight, error_level, error_weight = products.unbind(2)
    squared_error = squared_error + EPSILON**2
    squared_level = squared_level + EPSILON**2
    squared_weight = squared_weight + EPSILON
    gain = (1 + error_level / squared_level).clamp(1 / _MAX_GAIN, _MAX_GAIN)
    offset = error_weight / squared_weight
    reduction_by_gain = (gain - 1) * (2 * error_level - (gain - 1) * squared_level)
    reduction = torch.stack([reduction_by_gain, offset.square() * squared_weight], dim=2)
    return gain, offset, -(1 - reduction / squared_error[..., None]).clamp(1e-4, 1).log()

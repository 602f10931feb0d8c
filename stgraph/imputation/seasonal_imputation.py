"""Imputation from the seasonal profile, the other sensors, and both directions in time."""

import dataclasses

import torch
from torch import Tensor

from stgraph.data.calendar import Calendar
from stgraph.data.signal import Signal
from stgraph.imputation.kriging import krige_gaps
from stgraph.imputation.level_regression import measure_gap_depth, regress_levels
from stgraph.transforms.estimators.neighbor_regression import predict_from_neighbors
from stgraph.transforms.estimators.seasonal_decomposition import SeasonalDecomposition
from stgraph.transforms.estimators.variance_stabilization import (
    SquareRootStabilizer,
    estimate_scale_by_slot,
)

_ITERATION_COUNT = 2  # each fits its regressions to the gaps as the previous one filled them
# The autocorrelation covers the longer of these two spans.
_AUTOCORRELATION_DAYS = 28
_MIN_AUTOCORRELATION_STEPS = 60
# Between these distances from a series' nearest reading, the levels of its neighbors take over.
_SHORT_GAP_DAYS = 3
_LONG_GAP_DAYS = 14
_PRIOR_COUNT = 3  # the mean of a coarser group counts as this many readings


def impute_readings(
    decomposition: SeasonalDecomposition,
    signal: Signal,
    estimates_mean: bool,
    bounds: tuple[float | None, float | None],
) -> Signal:
    """Fill the gaps of `signal` and the readings that its quality mask rejects, and keep the others.

    A gap remains if its sensor has neither readings nor a fitted profile, or if the sensor is never
    observed at that time of the week.

    Args:
        decomposition: The decomposition of `signal`.
        signal: The data as the user passed it.
        estimates_mean: Whether to estimate means, which add up, instead of typical values.
        bounds: The minimum and the maximum of an estimate. `None` sets no limit on its side.
    """

    def select_series(masked_signal: Signal) -> Tensor:
        return torch.tensor(masked_signal.values[:, : len(signal.sensors)]).flatten(1)

    values = select_series(decomposition.quality.mask_signal())
    valid_values = select_series(decomposition.quality.mask_signal(stuck=True))
    decomposition = decomposition.mask_readings(valid_values.isnan())
    estimates = decomposition.add_effects(_estimate_adjusted_values(decomposition, estimates_mean))
    clipped = estimates.clamp_min(0)
    if estimates_mean:  # clipping must not raise the sum over the gaps
        sums = [(terms * values.isnan()).nansum(0).clamp_min(0) for terms in (estimates, clipped)]
        clipped = clipped * (sums[0] / sums[1]).nan_to_num(1)
    estimates = estimates.where((valid_values < 0).any(0), clipped)
    if bounds != (None, None):
        estimates = estimates.clamp(*bounds)
    estimates = estimates.masked_fill(decomposition.fitted.closed_mask, torch.nan)
    filled = values.where(values.isfinite(), estimates)
    return dataclasses.replace(
        signal,
        values=filled.view(len(signal), len(signal.sensors), -1).numpy(),
        variables=decomposition.signal.variables,
    )


def _estimate_adjusted_values(decomposition: SeasonalDecomposition, estimates_mean: bool) -> Tensor:
    values = decomposition.adjusted_values
    profile = decomposition.estimate_profile()
    if estimates_mean:  # the robust profile and the square root would both lower a skewed series
        profile = profile + _average_by_time_of_day(values - profile, decomposition.calendar)
        return _interpolate_values(values, profile, decomposition)
    stabilizer = SquareRootStabilizer(values)
    roots = _interpolate_values(stabilizer.apply(values), stabilizer.apply(profile), decomposition)
    return stabilizer.invert(roots)


def _interpolate_values(
    values: Tensor, profile: Tensor, decomposition: SeasonalDecomposition
) -> Tensor:
    """Sum the profile, the deviation that the neighbors predict, and the kriged residual."""
    steps_per_day = decomposition.steps_per_day
    max_lag = max(_AUTOCORRELATION_DAYS * steps_per_day, _MIN_AUTOCORRELATION_STEPS)
    deviation = values - profile
    scale = estimate_scale_by_slot(deviation, decomposition.calendar.slot)
    deviation = deviation / scale
    filled = krige_gaps(deviation, max_lag)
    for _ in range(_ITERATION_COUNT):
        prediction = predict_from_neighbors(deviation, filled, lag=steps_per_day)
        filled = prediction + krige_gaps(deviation - prediction, max_lag)
    return _correct_long_gaps(values, profile + scale * filled, decomposition)


def _correct_long_gaps(
    values: Tensor, estimates: Tensor, decomposition: SeasonalDecomposition
) -> Tensor:
    """Move `estimates` toward a regression on the neighbors, far from a series' own readings."""
    depth_days = measure_gap_depth(values) / decomposition.steps_per_day
    weight = ((depth_days - _SHORT_GAP_DAYS) / (_LONG_GAP_DAYS - _SHORT_GAP_DAYS)).clamp(0, 1)
    if not weight.any():
        return estimates
    levels = regress_levels(values, estimates, weight > 0)
    levels = levels + _average_by_time_of_day(values - levels, decomposition.calendar)
    # A correction counts as far as it exceeds the drift of the series against its neighbors.
    week_steps = 7 * decomposition.steps_per_day
    correction = _measure_weekly_power(
        (levels - estimates).where(weight > 0, torch.nan), week_steps
    )
    drift = _measure_weekly_power(values - levels, week_steps)
    weight = weight * (correction / (correction + drift)).nan_to_num()
    return estimates.lerp(levels, weight).where(levels.isfinite(), estimates)


def _measure_weekly_power(values: Tensor, week_steps: int) -> Tensor:
    """Return `[series]`, the mean square of the weekly means."""
    return torch.stack([week.nanmean(0) for week in values.split(week_steps)]).square().nanmean(0)


def _average_by_time_of_day(values: Tensor, calendar: Calendar) -> Tensor:
    """Return the mean at each step's time of day, on working days or days off, `[time, series]`."""
    is_day_off = (calendar.weekend + calendar.holiday > 0).long()
    mean = values.nanmean(0).nan_to_num().expand_as(values)
    for groups in calendar.slot, 2 * calendar.slot + is_day_off:
        residual = values - mean
        total, count = (
            terms.new_zeros(int(groups.max()) + 1, terms.size(1)).index_add_(0, groups, terms)
            for terms in (residual.nan_to_num(), residual.isfinite().float())
        )
        mean = mean + (total / (count + _PRIOR_COUNT))[groups]
    return mean

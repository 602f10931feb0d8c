"""The part of a total that lies before the forecast origin."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import has_weekdays
from stgraph.data.quality.mask import QualityMask
from stgraph.data.windows.lagged_periods import MISSING_STEP, LagIndexer
from stgraph.data.windows.periods import choose_periods
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK
from stgraph.forecasting.inference.prediction_input import PredictionInput
from stgraph.forecasting.inference.support import find_supported_targets
from stgraph.forecasting.model.forecast_model import split_origins
from stgraph.utils.time_grid import make_time_index, shift_times

_CONTEXT_STEP_COUNT = 28  # before a period, whose errors also correct its expected values
_MAX_AUTOCORRELATION = 0.999  # keeps the interpolation weights finite
_MEAN_LEVELS = [float(level) for level in range(5, 100, 10)]  # 20 equally spaced quantiles


class PastTotals(NamedTuple):
    """Sums over the steps of a period up to an origin, each `[target sensor, variable]`.

    Attributes:
        expected: The sum of the readings, with expected values in their gaps.
        actual: The sum of the readings, or NaN if they have a gap.
        has_value: Whether any step has a reading or an expected value.
        gap_count: The number of expected values.
    """

    expected: Tensor
    actual: Tensor
    has_value: Tensor
    gap_count: Tensor


class _Horizon(NamedTuple):
    """The mean forecast from one origin and its supported targets, `[step, sensor, variable]`."""

    mean: np.ndarray
    supported_mask: np.ndarray


class PeriodHistory:
    """Sums the readings of the period that has begun, with expected values in their gaps.

    The baseline of a step is the mean reading at its time on recent days of the same type. Without
    those, or if the model has known inputs, it is the mean of the model's earlier forecast. The
    expected value is the baseline, corrected by its errors on both sides of the gap.

    Stuck readings, overflows and the steps before the signal are gaps. A step at which its sensor is
    closed is not a gap. Nothing after the origin is read.

    Args:
        data: The model and the signal.
        min_step: The first step of the earliest period. It is negative before the signal.
    """

    def __init__(self, data: PredictionInput, min_step: int):
        self._padding = max(-min_step, 0)
        self.data = (_prepend_gap(data, self._padding) if self._padding else data).without_stuck()
        self._first_step: int | None = None
        self._totals: dict[int, PastTotals] = {}
        self._horizons: dict[tuple[int, bytes], _Horizon] = {}

    def sum_readings(self, first_step: int, origin: int) -> PastTotals:
        """Sum the steps from `first_step` to `origin`."""
        first_step += self._padding
        origin += self._padding
        if first_step != self._first_step:
            self._first_step = first_step
            self._horizons = {}
            self._totals = {}
        if origin not in self._totals:
            self._totals = {origin: self._compute_totals(first_step, origin)}
        return self._totals[origin]

    def _compute_totals(self, first_step: int, origin: int) -> PastTotals:
        readings = self._get_readings(first_step, origin)
        gap_mask = np.isnan(readings)
        expected = readings
        has_value = ~gap_mask
        if gap_mask.any():
            forecast, supported_mask = self._forecast_steps(first_step, origin)
            has_value |= supported_mask
            expected = np.where(gap_mask, self._estimate_readings(forecast, origin), readings)
        expected_sum, actual_sum = (
            torch.from_numpy(values.sum(0, dtype="f8", where=has_value)).float()
            for values in (expected, readings)
        )
        gap_count = torch.from_numpy((gap_mask & has_value).sum(0))
        return PastTotals(expected_sum, actual_sum, torch.from_numpy(has_value.any(0)), gap_count)

    def _get_readings(self, first_step: int, origin: int) -> np.ndarray:
        return self.data.get_readings(origin, first_step)[:, self.data.target_columns]

    def _estimate_readings(self, forecast: np.ndarray, origin: int) -> np.ndarray:
        """Return the expected values of the steps of `forecast`, which end at `origin`."""
        steps = range(max(origin + 1 - len(forecast) - _CONTEXT_STEP_COUNT, 0), origin + 1)
        baseline = self._average_similar_days(steps)
        period = slice(-len(forecast), None)
        baseline[period] = np.where(np.isnan(baseline[period]), forecast, baseline[period])
        readings = self._get_readings(steps.start, origin)
        mean_reading = np.nansum(readings, 0) / np.isfinite(readings).sum(0).clip(1)
        baseline[period] = np.where(np.isnan(baseline[period]), mean_reading, baseline[period])
        residuals = _interpolate_residuals(readings - baseline)
        model = self.data.model
        lower_bound = model.lower_bound[model.target_indices].cpu().numpy()
        return np.maximum(baseline + residuals, np.minimum(lower_bound, baseline))[period]

    def _average_similar_days(self, steps: range) -> np.ndarray:
        signal = self.data.quality.view_signal(steps[-1], stuck=True)
        columns = self.data.target_columns
        totals = np.zeros((len(steps), len(columns), len(signal.variables)))
        counts = np.zeros_like(totals)
        if has_weekdays(signal.freq) and not any(covariate.known for covariate in signal.inputs):
            country = signal.options.country
            indexer = LagIndexer(signal.times, signal.freq, country, steps, UNLIMITED_LOOKBACK)
            periods = choose_periods(signal.freq, 1, UNLIMITED_LOOKBACK, UNLIMITED_LOOKBACK)
            # The last days of the same type, and the same weekday of the last weeks.
            for period in [period for period in periods if period.is_typical][:2]:
                for lagged_steps in indexer.find_lagged_steps(period)[0].T:
                    values = signal.values[lagged_steps].take(columns, axis=1)
                    is_valid = ~np.isnan(values) & (lagged_steps != MISSING_STEP)[:, None, None]
                    totals += np.where(is_valid, values, 0)
                    counts += is_valid
        return totals / np.where(counts > 0, counts, np.nan)

    def _forecast_steps(self, first_step: int, origin: int) -> _Horizon:
        """Cover the steps from `first_step` to `origin` with consecutive horizons."""
        max_horizon = self.data.model.config.max_horizon
        first_origin = max(first_step - 1, 0)
        origins = range(first_origin, max(origin, first_origin + 1), max_horizon)
        # A run that was found to be stuck after one of these origins changes its forecast.
        gap_masks = np.isnan(self.data.get_readings(origin, first_origin)[::max_horizon])
        keys = [(start, gap_mask.tobytes()) for start, gap_mask in zip(origins, gap_masks)]
        new_indices = [index for index, key in enumerate(keys) if key not in self._horizons]
        if new_indices:
            horizons = self._forecast_horizons(origins[new_indices[0] :], origin)
            self._horizons |= zip(keys[new_indices[0] :], horizons)
        # No origin precedes step 0, so it gets the forecast of step 1.
        indices = (np.arange(first_step, origin + 1) - first_origin - 1).clip(0)
        fields = zip(*(self._horizons[key] for key in keys))
        return _Horizon._make(np.concatenate(field)[indices] for field in fields)

    def _forecast_horizons(self, origins: range, last_known_step: int) -> list[_Horizon]:
        model = self.data.model
        predicts_mean = model.config.training.loss in ("mse", "rmse")
        levels = _MEAN_LEVELS if model.has_intervals and not predicts_mean else []
        signal = self.data.quality.view_signal(last_known_step, stuck=True)
        dataset = model.make_dataset(signal, self.data.columns, origins)
        horizons: list[_Horizon] = []
        for batch in split_origins(torch.tensor(origins, device=model.device), model.layout):
            window = dataset.get_windows(batch - dataset.start)
            values = model.predict(window, levels)
            # Without any reading, a baseline such as `last` has no level, and returns 0.
            is_empty = window.readings[:, -1:].isnan().expand(-1, model.layout.reach, -1, -1)
            is_unknown = model.select_targets(is_empty).cpu() & (values[..., 0] == 0).all(1, True)
            means = _estimate_means(values).masked_fill(is_unknown, torch.nan)
            horizons += map(_Horizon, means.numpy(), find_supported_targets(model, window).numpy())
        return horizons


def _prepend_gap(data: PredictionInput, step_count: int) -> PredictionInput:
    """Return `data` with `step_count` steps without readings or inputs before its first step."""

    def pad_steps(values: np.ndarray) -> np.ndarray:
        return np.concatenate([np.full((step_count, *values.shape[1:]), np.nan, "f4"), values])

    signal = data.quality.signal
    first_time = shift_times(signal.times[0], -step_count, signal.freq)
    signal = dataclasses.replace(
        signal,
        values=pad_steps(signal.values),
        times=make_time_index(first_time, step_count + len(signal), signal.freq),
        inputs=tuple(item.with_values(pad_steps(item.values)) for item in signal.inputs),
    )
    quality = QualityMask(signal, data.quality.unusual_start_mask)
    return dataclasses.replace(data, signal=signal, quality=quality)


def _estimate_means(values: Tensor) -> Tensor:
    """Return the forecast, or for sparse counts, whose median is near 0, the mean of the bounds.

    Elsewhere the bounds are the worse estimate, as a wide interval is clipped on one side.
    """
    forecast = values[..., 0]
    mean = values[..., 1:].mean(4)
    return mean.where((forecast >= 0) & (mean > 2 * forecast), forecast)


def _interpolate_residuals(residuals: np.ndarray) -> np.ndarray:
    """Return the conditional mean of an AR(1) process in each gap of `[time, ...]`."""
    previous = residuals[:-1].astype("f8")
    following = residuals[1:].astype("f8")
    covariance = 2 * np.nansum(previous * following, axis=0)
    variance = np.nansum(previous**2 + following**2, axis=0)
    autocorrelation = (covariance / np.where(variance > 0, variance, 1)).clip(
        0, _MAX_AUTOCORRELATION
    )
    left, left_decay = _carry_forward(residuals, autocorrelation)
    right, right_decay = (array[::-1] for array in _carry_forward(residuals[::-1], autocorrelation))
    left_weight = left_decay * (1 - right_decay**2)
    right_weight = right_decay * (1 - left_decay**2)
    return (left_weight * left + right_weight * right) / (1 - (left_decay * right_decay) ** 2)


def _carry_forward(values: np.ndarray, decay_rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the last value before each step, and `decay_rate` to the power of its age, or 0."""
    steps = np.arange(len(values))[:, None, None]
    last_steps = np.maximum.accumulate(np.where(np.isnan(values), -1, steps), axis=0)
    last_values = np.take_along_axis(np.nan_to_num(values), last_steps.clip(0), axis=0)
    return last_values, np.where(last_steps < 0, 0, decay_rate ** (steps - last_steps).clip(1))

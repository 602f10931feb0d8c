"""Lookup of the readings at the seasonal lags of a span of steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data import calendar
from stgraph.data.days_off import DaysOff, compute_days_off
from stgraph.data.gap_filling import flatten_series, get_series_indices
from stgraph.data.windows.periods import DAYS_PER_WEEK, Period
from stgraph.utils import time_grid
from stgraph.utils.jit import compile_lazily
from stgraph.utils.time_grid import DAY, Freq

MISSING_STEP = -1  # the index of a step that the signal does not have
_WORKING_DAY, _OTHER_WEEKEND_DAY, _REST_DAY = range(3)
_MAX_SAME_TYPE_DAYS = 12  # in one summary
_MAX_GATHER_FRACTION = 0.25  # of the sensors; for more, copying whole steps first is faster


class LaggedPeriods(NamedTuple):
    """A lookup table of the seasonal periods of a span of steps.

    Attributes:
        values: `[entry, node, target]`, readings and summaries. The last entry is NaN.
        entry_indices: `[step, period]`, the index in `values` of each period of each step.
        latest_steps: `[step, period]`, the latest step that contributes to the entry.
        day_types: `[step, period]`, the day type of the entry.
        cycle_lengths: `[period]`, the number of steps after which a period repeats in a horizon
            that is longer than its lag.
        spread: `[step, node, target]`, the interquartile range of the lags of the first summary.
    """

    values: Tensor
    entry_indices: Tensor
    latest_steps: Tensor
    day_types: Tensor
    cycle_lengths: Tensor
    spread: Tensor

    def select_steps(
        self, steps: Tensor, origins: Tensor, last_visible_steps: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, the day types and the spread at `steps`, `[batch, time]`.

        An entry that depends on a step after `last_visible_steps`, `[batch]`, is NaN.
        """
        # Where a lag falls after the origin, go back by whole cycles.
        cycle_lengths = self.cycle_lengths[:, None]
        cycle_counts = (steps - origins[:, None] - 1).clamp_min(0)[:, None] // cycle_lengths
        steps = steps[:, None] - cycle_counts * cycle_lengths
        period_indices = torch.arange(len(cycle_lengths), device=steps.device)[:, None]
        hidden_mask = self.latest_steps[steps, period_indices] > last_visible_steps[:, None, None]
        entry_indices = self.entry_indices[steps, period_indices]
        entry_indices = entry_indices.masked_fill(hidden_mask, len(self.values) - 1)
        spread = self.spread[steps[:, 0]].masked_fill(hidden_mask[:, 0, :, None, None], torch.nan)
        return take_steps(self.values, entry_indices), self.day_types[steps, period_indices], spread


def take_steps(values: Tensor, steps: Tensor) -> Tensor:
    """Return `values[steps]`, through the faster `index_select` if `values` is contiguous."""
    if not values.is_contiguous():
        return values[steps]
    return values.index_select(0, steps.flatten()).unflatten(0, steps.shape)


def classify_days(days_off: DaysOff) -> Tensor:
    """Return the day types: working day, rest day, or other weekend day.

    A rest day is a public holiday or the last day of the weekend.
    """
    holiday, weekend, workweek_day = map(torch.as_tensor, days_off)
    day_types = torch.where(weekend > 0, _OTHER_WEEKEND_DAY, _WORKING_DAY)
    return day_types.masked_fill((holiday > 0) | (workweek_day == DAYS_PER_WEEK - 1), _REST_DAY)


class LagIndexer:
    """Maps lags to step indices by the local clock, so that daylight saving time shifts no period.

    Args:
        times: The times of the signal, extended by the horizon.
        freq: The length of a step.
        country: The country that defines weekends and holidays.
        span: The steps whose lags are looked up.
        max_lag_steps: A lag of more steps is missing.
    """

    def __init__(
        self, times: pd.Index, freq: Freq, country: str | None, span: range, max_lag_steps: int
    ):
        self.freq = freq
        self.country = country
        self.max_lag_steps = max_lag_steps
        self.steps = np.arange(span.start, span.stop)
        self.step_length = time_grid.to_microseconds(freq) or 1
        if isinstance(freq, int):
            local_times = np.arange(len(times))
        else:
            local_times = time_grid.to_local_microseconds(times)
        self.span_times = local_times[self.steps]
        # An hour repeats when daylight saving time ends, but searchsorted requires sorted times.
        self.sorted_times = np.maximum.accumulate(local_times)
        self.days_off = self._compute_days_off(self.span_times)
        self._lagged_step_cache: dict[Period, tuple[np.ndarray, np.ndarray]] = {}

    def find_lagged_steps(self, period: Period) -> tuple[np.ndarray, np.ndarray]:
        """Return the step indices of the lags of `period`, `[step, lag]`, and its day types."""
        if period not in self._lagged_step_cache:  # the readings and each covariate need them
            self._lagged_step_cache[period] = self._compute_lagged_steps(period)
        return self._lagged_step_cache[period]

    def _compute_lagged_steps(self, period: Period) -> tuple[np.ndarray, np.ndarray]:
        lag_unit = self.step_length if period.in_steps else DAY
        lagged_times = self.span_times[:, None] - np.array(period.lags) * lag_unit
        if period.is_weekly:  # a holiday resembles the last rest day more than its own weekday
            days_since_rest = (self.days_off.workweek_day + 1) % DAYS_PER_WEEK
            lagged_times -= np.where(self.days_off.holiday, days_since_rest * DAY, 0)[:, None]
        lagged_types = classify_days(self._compute_days_off(lagged_times)).numpy()
        current_types = classify_days(self.days_off).numpy()
        if period.like_days:
            order = np.argsort(lagged_types != current_types[:, None], axis=1, kind="stable")
            lagged_times = np.take_along_axis(lagged_times, order[:, :_MAX_SAME_TYPE_DAYS], 1)
            lagged_types = np.take_along_axis(lagged_types, order[:, :_MAX_SAME_TYPE_DAYS], 1)
        lagged_steps = self._find_nearest_steps(lagged_times)
        if period.is_weekly or period.like_days:
            lagged_steps[lagged_types != current_types[:, None]] = MISSING_STEP
        return lagged_steps, current_types if period.is_summary else lagged_types[:, 0]

    def _compute_days_off(self, local_times: np.ndarray) -> DaysOff:
        if not calendar.has_weekdays(self.freq):
            zeros = np.zeros_like(local_times)
            return DaysOff(zeros, zeros, zeros)
        return compute_days_off(local_times // DAY, self.country)

    def _find_nearest_steps(self, lagged_times: np.ndarray) -> np.ndarray:
        tolerance = self.step_length // 2
        nearest_steps = np.searchsorted(self.sorted_times, lagged_times - tolerance)
        nearest_steps = nearest_steps.clip(max=len(self.sorted_times) - 1)
        lag_steps = self.steps[:, None] - nearest_steps
        is_close = np.abs(self.sorted_times[nearest_steps] - lagged_times) <= tolerance
        is_valid = is_close & (lag_steps > 0) & (lag_steps <= self.max_lag_steps)
        return np.where(is_valid, nearest_steps, MISSING_STEP)


def gather_periods(
    values: np.ndarray, sensor_indices: np.ndarray, periods: Sequence[Period], indexer: LagIndexer
) -> LaggedPeriods:
    """Build the lookup table of `periods` for the span of `indexer`.

    Only the required steps of `values`, `[time, sensor, target]`, are read. The entries are each
    summary at every step, then the steps of the single-lag periods, then one NaN entry.
    """
    lagged_steps, day_types = zip(*map(indexer.find_lagged_steps, periods))
    latest_steps = np.stack([steps.max(1) for steps in lagged_steps], axis=1) - indexer.steps[0]
    available_steps = [np.where(steps < len(values), steps, MISSING_STEP) for steps in lagged_steps]
    step_count = len(indexer.steps)
    summary_count = sum(period.is_summary for period in periods)

    summaries = [
        summarize_lags(values, steps, sensor_indices) for steps in available_steps[:summary_count]
    ]
    means = [mean for mean, _ in summaries]
    summary_entries = np.arange(summary_count * step_count).reshape(summary_count, step_count).T

    single_steps = np.hstack([np.zeros((step_count, 0), int), *available_steps[summary_count:]])
    unique_steps, single_entries = _find_unique_steps(single_steps, len(values))
    readings = _copy_steps(values, unique_steps, sensor_indices)

    nan_entry = np.full((1, len(sensor_indices), values.shape[2]), np.nan, np.float32)
    entry_indices = np.hstack([summary_entries, summary_entries.size + single_entries])
    cycle_lengths = [
        period.to_steps(DAYS_PER_WEEK if period.like_days else period.lags[0], indexer.freq)
        for period in periods
    ]
    spread = summaries[0][1] if summaries else nan_entry.repeat(step_count, axis=0)
    return LaggedPeriods(
        values=torch.from_numpy(np.concatenate([*means, readings, nan_entry])),
        entry_indices=torch.from_numpy(entry_indices),
        latest_steps=torch.from_numpy(latest_steps),
        day_types=torch.from_numpy(np.stack(day_types, axis=1)),
        cycle_lengths=torch.tensor(cycle_lengths),
        spread=torch.from_numpy(spread),
    )


def summarize_lags(
    values: np.ndarray, lagged_steps: np.ndarray, sensor_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the interquartile mean and range of `values` over `lagged_steps`, `[step, lag]`.

    Both results are `[step, sensor, target]`, for the sensors in `sensor_indices`.
    """
    shape = (len(lagged_steps), len(sensor_indices), values.shape[2])
    mean, spread = _compute_interquartile_statistics(
        flatten_series(values), lagged_steps, get_series_indices(values, sensor_indices)
    )
    return mean.reshape(shape), spread.reshape(shape)


def _find_unique_steps(steps: np.ndarray, step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique `steps` and the inverse indices. `MISSING_STEP` maps to one past the end."""
    used_mask = np.zeros(step_count + 1, bool)  # MISSING_STEP indexes the additional element
    used_mask[steps] = True
    used_mask[MISSING_STEP] = True
    return np.flatnonzero(used_mask[:step_count]), used_mask.cumsum()[steps] - 1


def _copy_steps(values: np.ndarray, steps: np.ndarray, sensor_indices: np.ndarray) -> np.ndarray:
    if len(sensor_indices) < _MAX_GATHER_FRACTION * values.shape[1]:
        return values[steps[:, None], sensor_indices]
    return values[steps].take(sensor_indices, axis=1)


@compile_lazily
def _compute_interquartile_statistics(
    values: np.ndarray, lagged_steps: np.ndarray, series_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The innermost loops run over the series, so that the compiler vectorizes them.
    series_count = len(series_indices)
    columns = series_indices.astype(np.uint64)
    mean = np.zeros((len(lagged_steps), series_count), np.float32)
    spread = np.zeros((len(lagged_steps), series_count), np.float32)
    sorted_values = np.empty((lagged_steps.shape[1], series_count), np.float32)
    observed_counts = np.empty(series_count, np.int32)
    pending_values = np.empty(series_count, np.float32)
    nan_sort_key = np.float32(np.inf)
    for step in range(len(lagged_steps)):
        observed_counts[:] = 0
        sorted_count = 0
        for lagged_step in lagged_steps[step]:
            if lagged_step == MISSING_STEP:
                continue
            for series in range(series_count):
                value = values[lagged_step, columns[series]]
                observed_counts[series] += value == value
                pending_values[series] = value if value == value else nan_sort_key
            for rank in range(sorted_count):  # a branchless insertion sort
                rank_values = sorted_values[rank]
                for series in range(series_count):
                    stored = rank_values[series]
                    pending = pending_values[series]
                    rank_values[series] = stored if stored < pending else pending
                    pending_values[series] = pending if stored < pending else stored
            for series in range(series_count):
                sorted_values[sorted_count, series] = pending_values[series]
            sorted_count += 1
        for series in range(series_count):
            first_rank = (observed_counts[series] + 1) // 4
            inner_count = observed_counts[series] - 2 * first_rank
            total = 0.0
            for rank in range(first_rank, first_rank + inner_count):
                total += sorted_values[rank, series]
            mean[step, series] = total / inner_count
            if inner_count > 1:
                upper_quartile = sorted_values[first_rank + inner_count - 1, series]
                spread[step, series] = upper_quartile - sorted_values[first_rank, series]
            else:
                spread[step, series] = np.nan
    return mean, spread

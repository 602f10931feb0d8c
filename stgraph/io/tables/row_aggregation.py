"""Aggregation of rows that are finer than `freq`, or irregular, to calendar periods."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.options import ReadOptions
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.timestamps.calendar_periods import (
    assign_periods,
    find_partial_periods,
    find_partial_periods_by_series,
)
from stgraph.io.timestamps.frequency import GridAlignment, align_to_grid
from stgraph.utils import time_grid
from stgraph.utils.time_grid import DAY, HOUR, Freq, to_ticks

_GAP_TOLERANCE = 0.2  # of a step
_MIN_REGULAR_FRACTION = 0.75  # of the gaps; the others are nights, weekends and outages


@dataclasses.dataclass(frozen=True)
class RowAggregation:
    """The calendar periods to which the rows of a table are aggregated.

    Attributes:
        periods: The period of each of `row_times`.
        row_times: The unique times of the rows.
        row_freq: Their frequency, or `None` if they are irregular events.
        time_codes: The index of each row in `row_times`.
        sensor_codes: The sensor index of each row.
        period_sizes: The number of steps of `row_freq` in each period, or `None` without it.
    """

    periods: GridAlignment
    row_times: pd.Index
    row_freq: Freq | None
    time_codes: np.ndarray
    sensor_codes: np.ndarray
    period_sizes: np.ndarray | None

    def find_partial_steps(self, observed_rows: np.ndarray) -> np.ndarray:
        """Return a `[time]` mask of the partial periods, given a mask of the rows with readings."""
        is_observed = np.zeros(len(self.row_times), bool)
        is_observed[self.time_codes[observed_rows]] = True
        _, grid, freq = self.periods
        return find_partial_periods(self.row_times[is_observed], self.row_freq, grid, freq)

    def find_incomplete_periods(
        self, observed_rows: np.ndarray, sensor_count: int, is_sum: bool
    ) -> np.ndarray:
        """Return a `[time, sensor]` mask of the periods that one column of regular rows covers in part.

        These are each sensor's partial first and last period. With `is_sum`, so is any period that
        lacks a reading, unless most do: the table then omits rows by design, such as nights.
        """
        step_indices, grid, freq = self.periods
        if self.row_freq is None or self.period_sizes is None:
            return np.zeros((len(grid), sensor_count), bool)
        time_codes, times = pd.factorize(self.row_times, sort=True)
        observed_mask = np.zeros((len(times), sensor_count), bool)
        rows = time_codes[self.time_codes[observed_rows]]
        observed_mask[rows, self.sensor_codes[observed_rows]] = True
        mask = find_partial_periods_by_series(observed_mask, times, self.row_freq, grid, freq)
        if not is_sum:
            return mask
        time_steps = np.zeros(len(times), int)
        time_steps[time_codes] = step_indices
        counts = pd.DataFrame(observed_mask).groupby(time_steps).sum()
        counts = counts.reindex(range(len(grid)), fill_value=0).to_numpy()
        is_incomplete = (counts > 0) & (counts < self.period_sizes[:, None])
        return mask | (is_incomplete & (2 * is_incomplete.sum() <= np.count_nonzero(counts)))


def plan_aggregation(
    timed_table: TimedTable, sensor_codes: np.ndarray, options: ReadOptions, values_per_step: int
) -> RowAggregation | None:
    """Return the aggregation that `freq` with `duplicates` requests, unless each row is a step."""
    if not (options.freq and options.duplicates):
        return None
    freq = time_grid.parse_freq(options.freq)
    times = timed_table.unique_times
    if isinstance(freq, int) == isinstance(times, pd.DatetimeIndex):
        return None  # align_to_grid reports the mismatch
    sensor_rows = sensor_codes == np.bincount(sensor_codes).argmax()
    sensor_times = times[pd.unique(timed_table.time_codes[sensor_rows])]
    if _has_one_time_per_step(_compute_gaps(sensor_times), freq):
        return None

    row_grid = _infer_row_grid(times)
    if row_grid is None:
        periods = assign_periods(times, freq, values_per_step)
        return RowAggregation(periods, times, None, timed_table.time_codes, sensor_codes, None)
    row_steps, grid, row_freq = row_grid
    if timed_table.has_end_labels and 0 < time_grid.to_microseconds(row_freq) < DAY:
        grid = time_grid.shift_times(grid, -1, row_freq)
    grid_periods = assign_periods(grid, freq, values_per_step)
    is_sparse = options.absent == "zero"  # an omitted row is then not a gap
    return RowAggregation(
        periods=grid_periods._replace(step_indices=grid_periods.step_indices[row_steps]),
        row_times=grid[row_steps],
        row_freq=None if is_sparse else row_freq,
        time_codes=timed_table.time_codes,
        sensor_codes=sensor_codes,
        period_sizes=None if is_sparse else np.bincount(grid_periods.step_indices),
    )


def _compute_gaps(times: pd.Index) -> np.ndarray:
    return np.diff(np.sort(to_ticks(times)))


def _has_one_time_per_step(gaps: np.ndarray, freq: Freq) -> bool:
    """Return whether most `gaps` are whole steps, within jitter."""
    step_length = time_grid.get_step_length(freq)
    tolerance = HOUR if step_length == DAY else _GAP_TOLERANCE * step_length
    step_counts = np.maximum(np.round(gaps / step_length), 1)
    is_whole = np.abs(gaps - step_counts * step_length) <= tolerance
    return bool(is_whole.sum() >= _MIN_REGULAR_FRACTION * len(gaps))


def _infer_row_grid(times: pd.Index) -> GridAlignment | None:
    """Return the grid of the rows themselves, or `None` if they are irregular."""
    gaps = _compute_gaps(times)
    median_gap = np.median(gaps)
    if np.mean(np.abs(gaps - median_gap) <= _GAP_TOLERANCE * median_gap) < _MIN_REGULAR_FRACTION:
        return None
    try:
        return align_to_grid(times, None, 1)
    except DataError:
        return None

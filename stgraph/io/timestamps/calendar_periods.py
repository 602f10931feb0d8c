"""Assignment of times to calendar periods, and detection of periods that the data covers in part."""

from typing import Any

import numpy as np
import pandas as pd

from stgraph.io.timestamps.frequency import GridAlignment, check_grid_size
from stgraph.utils import time_grid
from stgraph.utils.time_grid import DAY, Freq, to_ticks

_MIN_PERIOD_FRACTION = 0.9  # the shortest period relative to the mean, as February is to a month
_MAX_REFERENCE_COUNT = 9
# Random events leave a span empty in under 1% of cases if it has this many on average.
_MIN_EXPECTED_EVENT_COUNT = 5


def assign_periods(times: pd.Index, freq: Freq, values_per_step: int) -> GridAlignment:
    """Return the period of the local calendar that contains each of `times`, and all periods."""
    first_time = times.min()
    step_length = time_grid.get_step_length(freq)
    if isinstance(freq, int):
        start = int(first_time)
    elif step_length < DAY:
        offset = time_grid.to_local_microseconds(pd.DatetimeIndex([first_time]))[0] % step_length
        start = first_time.as_unit("us") - pd.Timedelta(offset, "us")
    else:
        date = first_time.tz_localize(None).normalize()
        date = freq.rollforward(date) if time_grid.is_labeled_by_end(freq) else freq.rollback(date)
        start = time_grid.localize_times(date, first_time.tz)
        if isinstance(freq, pd.offsets.Week):
            freq = pd.offsets.Week(freq.n, weekday=date.day_of_week)
    ticks = to_ticks(times)
    step_count = int(np.ptp(ticks) // step_length) + 1
    check_grid_size(times, step_count, values_per_step)
    grid = time_grid.make_time_index(start, int(step_count / _MIN_PERIOD_FRACTION) + 2, freq)
    step_indices = to_ticks(get_period_bounds(grid, freq)).searchsorted(ticks, "right") - 1
    return GridAlignment(step_indices, grid[: step_indices.max() + 1], freq)


def get_period_bounds(times: pd.Index, freq: Freq) -> pd.Index:
    """Return the start of each step's period, followed by the end of the last period."""
    bounds = time_grid.extend_times(times, 1, freq)
    if not time_grid.is_labeled_by_end(freq):
        return bounds
    last_days = time_grid.shift_times(bounds, -1, freq).normalize()
    return time_grid.shift_times(last_days, 1, pd.offsets.Day())


def find_partial_periods(
    row_times: pd.Index, row_freq: Freq | None, periods: pd.Index, freq: Freq
) -> np.ndarray:
    """Return a mask of the `periods` in which the data starts late or ends early.

    The span of a period before the first row, or after the last, makes it partial if the same span
    of other weeks, days or periods has rows. A shop's day is therefore complete at closing time.

    Args:
        row_times: The time of each row that has a reading, in any order.
        row_freq: The frequency of `row_times`, or `None` if they are irregular events.
        periods: The labels of consecutive periods that contain all `row_times`.
        freq: The frequency of `periods`.
    """
    partial_mask = np.zeros(len(periods), bool)
    if not len(row_times):
        return partial_mask
    bounds = to_ticks(get_period_bounds(periods, freq))
    has_timestamps = isinstance(row_times, pd.DatetimeIndex)
    # Opening hours follow the local clock.
    local_ticks = np.sort(to_ticks(row_times.tz_localize(None) if has_timestamps else row_times))
    period_length = time_grid.get_step_length(freq)
    cycle_lengths = [7 * DAY, DAY, period_length] if has_timestamps else [period_length]

    for direction, edge_time in (-1, row_times.min()), (1, row_times.max()):
        edge_tick = _to_tick(edge_time)
        index = bounds.searchsorted(edge_tick, "right") - 1
        outermost_tick = bounds[index] if direction < 0 else bounds[index + 1] - 1
        span_length = abs(outermost_tick - edge_tick)
        if row_freq is not None:
            next_tick = _to_tick(time_grid.shift_times(edge_time, direction, row_freq))
            if abs(next_tick - edge_tick) > span_length:
                continue
        distances = (
            local_ticks - local_ticks[0] if direction < 0 else local_ticks[-1] - local_ticks[::-1]
        )
        expected_count = _estimate_row_count(distances, span_length, cycle_lengths)
        partial_mask[index] |= expected_count >= (
            _MIN_EXPECTED_EVENT_COUNT if row_freq is None else 0.5
        )
    return partial_mask


def find_partial_periods_by_series(
    observed_mask: np.ndarray, row_times: pd.Index, row_freq: Freq, periods: pd.Index, freq: Freq
) -> np.ndarray:
    """Apply `find_partial_periods` to each column of `[row time, series]`, with sorted times."""
    partial_mask = np.zeros((len(periods), observed_mask.shape[1]), bool)
    # Series with the same first and last row share one test, which is that of their union.
    spans = pd.DataFrame({"first": observed_mask.argmax(0), "last": observed_mask[::-1].argmax(0)})
    for columns in spans.groupby(["first", "last"]).indices.values():
        observed_times = row_times[observed_mask[:, columns].any(1)]
        is_partial = find_partial_periods(observed_times, row_freq, periods, freq)
        partial_mask[:, columns] = is_partial[:, None]
    return partial_mask


def _to_tick(time: Any) -> int:
    return int(to_ticks(pd.Index([time]))[0])


def _estimate_row_count(distances: np.ndarray, span_length: int, cycle_lengths: list[int]) -> float:
    """Return the median row count of the spans that are whole cycles from the span beyond the edge.

    Args:
        distances: The sorted distances of the rows from the edge of the data.
        span_length: The length of the span.
        cycle_lengths: The candidate cycles. The first one that fits into the data is used.
    """
    for cycle_length in cycle_lengths:
        shifts = cycle_length * (span_length // cycle_length + 1 + np.arange(_MAX_REFERENCE_COUNT))
        if len(shifts := shifts[shifts <= distances[-1]]):
            counts = distances.searchsorted(shifts) - distances.searchsorted(shifts - span_length)
            return float(np.median(counts))
    return (len(distances) - 1) * float(span_length) / max(distances[-1], 1)

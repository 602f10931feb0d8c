"""Inference of the frequency of timestamps, and their alignment to a regular grid.

Ticks are timestamps as integer microseconds. A gap is the difference between consecutive values.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.exceptions import (
    AmbiguousFormatError,
    IrregularFrequencyError,
    SingleTimestampError,
)
from stgraph.utils import time_grid
from stgraph.utils.time_grid import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Freq,
    format_freq,
    to_local_microseconds,
    to_microseconds,
)

_STANDARD_STEPS = np.array(
    [SECOND * count for count in (1, 2, 5, 10, 15, 20, 30)]
    + [MINUTE * count for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)]
)
_GRID_TOLERANCE = 0.2  # The fraction of a step by which a timestamp may deviate from the grid.
_MAX_JITTER = 30 * SECOND  # Between the timestamps of different loggers for the same step.
_MIN_DAY_DURATION = 0.9 * DAY  # A day has 23 hours when daylight saving time starts.
_MIN_DAYS_PER_MONTH = 28
_MEAN_DAYS_PER_MONTH = 30.4
_MAX_MONTH_START_DELAY = 4  # Days by which weekends and holidays delay the first business day.
_MIN_GAP_FRACTION = 0.1  # A gap is a candidate step if at least this fraction of gaps equal it.


class GridAlignment(NamedTuple):
    """The result of aligning timestamps to a regular grid.

    Attributes:
        step_indices: The index of each timestamp in `grid`.
        grid: Every step from the first timestamp to the last.
        freq: The frequency of `grid`.
    """

    step_indices: np.ndarray
    grid: pd.Index
    freq: Freq


def align_to_grid(times: pd.Index, freq: Any, values_per_step: int) -> GridAlignment:
    """Align timestamps or step numbers to a regular grid.

    Args:
        times: The timestamps or step numbers, in any order.
        freq: The `freq` option, or `None` to infer the frequency.
        values_per_step: Used to reject an oversized grid before it is allocated.
    """
    freq = None if freq is None else time_grid.parse_freq(freq)
    if isinstance(times, pd.DatetimeIndex):
        if isinstance(freq, int):
            raise AmbiguousFormatError(
                f"freq={freq} is an integer, but the table has timestamps. Pass a frequency such "
                "as freq='5min'."
            )
        times = times.as_unit("us")
        step = to_microseconds(freq) if freq else _estimate_step(times)
        align_times = _align_intraday if step < _MIN_DAY_DURATION else _align_to_calendar
        step_indices, start, freq = align_times(times, freq)
    else:
        if isinstance(freq, pd.offsets.BaseOffset):
            raise AmbiguousFormatError(
                f"freq={format_freq(freq)!r} requires timestamps, but the table has step numbers. "
                "Pass the time of its first row as first_time=."
            )
        offsets = times.to_numpy() - times.min()
        freq = freq or int(np.gcd.reduce(offsets)) or 1
        step_indices = offsets // freq
        start = int(times.min())
    step_count = int(step_indices.max()) + 1
    check_grid_size(times, step_count, values_per_step)
    return GridAlignment(step_indices, time_grid.make_time_index(start, step_count, freq), freq)


def _estimate_step(times: pd.DatetimeIndex) -> int:
    """Return the lower quartile of the gaps, which distinguishes intraday from daily data."""
    local_ticks = to_local_microseconds(times)
    gaps = np.diff(_sort_unique(local_ticks))
    if not len(gaps):
        raise SingleTimestampError(
            f"Cannot infer a frequency from the single timestamp {times[0]}. If another column "
            "contains the time of day, list it after the date in time=. Otherwise pass freq=."
        )
    time_of_day_deviations = _wrap_offset(local_ticks - local_ticks[0], DAY)
    if np.abs(time_of_day_deviations).max() <= _MAX_JITTER and gaps.max() > DAY // 2:
        gaps = gaps[gaps > DAY // 2]  # The shorter gaps are jitter between sensors.
    return np.quantile(gaps, 0.25, method="lower")


def _sort_unique(ticks: np.ndarray) -> np.ndarray:
    # `np.unique` uses a hash table, which is slower on input that is usually sorted already.
    ticks = np.sort(ticks, kind="stable")
    return ticks[np.diff(ticks, prepend=ticks[:1] - 1) > 0]


def _wrap_offset(offset: Any, period: int) -> Any:
    """Return the signed distance of `offset` from the nearest multiple of `period`."""
    return (offset + period // 2) % period - period // 2


def _find_frequent_gaps(gaps: np.ndarray) -> list[int]:
    """Return the mode of `gaps`, followed by the other frequent values."""
    unique_gaps, counts = np.unique(gaps, return_counts=True)
    mode_index, *other_indices = np.argsort(-counts, kind="stable")
    min_count = _MIN_GAP_FRACTION * len(gaps)
    frequent_indices = [index for index in other_indices if counts[index] >= min_count]
    return unique_gaps[[mode_index, *frequent_indices]].tolist()


def _round_gaps(gaps: np.ndarray) -> np.ndarray:
    """Round each gap to the nearest standard step, if that is within the tolerance."""
    midpoints = np.sqrt(_STANDARD_STEPS[1:].astype(float) * _STANDARD_STEPS[:-1])
    nearest_steps = _STANDARD_STEPS[np.searchsorted(midpoints, gaps)]
    tolerance = 2 * _GRID_TOLERANCE * nearest_steps  # Both ends of a gap can be off the grid.
    return np.where(np.abs(gaps - nearest_steps) <= tolerance, nearest_steps, gaps)


def _find_candidate_steps(ticks: np.ndarray) -> list[int]:
    """Return exact gaps, then rounded gaps, then gaps between bursts of timestamps.

    The sensors of a long table can report seconds apart, so a very short gap can be jitter.
    """
    sorted_ticks = _sort_unique(ticks)
    gaps = np.diff(sorted_ticks)
    max_regular_gap = np.quantile(gaps, 0.995, method="lower")  # Excludes outages.
    exact_steps = [gap for gap in _find_frequent_gaps(gaps) if not (gaps % gap).any()]
    steps = [step for step in exact_steps if step > _MAX_JITTER or step == max_regular_gap]
    steps += _find_frequent_gaps(_round_gaps(gaps))
    burst_starts = sorted_ticks[np.r_[True, gaps > max_regular_gap / 2]]
    if len(burst_starts) > 2:
        steps += _find_frequent_gaps(_round_gaps(np.diff(burst_starts)))
    # A step under a minute is tried last if it would leave three quarters of the grid empty.
    min_preferred_step = min(MINUTE, np.ptp(ticks) / (4 * len(sorted_ticks)))
    return sorted(steps, key=lambda step: step < min_preferred_step)


def _estimate_phase(ticks: np.ndarray, period: int, default_phase: int) -> int:
    """Return the offset of `ticks` within `period`, or `default_phase` if it is within jitter."""
    phasors = np.exp(2j * np.pi * (ticks % period) / period)
    circular_mean = round(np.angle(phasors.mean()) / (2 * np.pi) * period)
    phase = circular_mean + int(np.median(_wrap_offset(ticks - circular_mean, period)))
    tolerance = min(period // 10, _MAX_JITTER)
    return default_phase if abs(_wrap_offset(phase - default_phase, period)) <= tolerance else phase


def _align_intraday(
    times: pd.DatetimeIndex, requested_freq: Freq | None
) -> tuple[np.ndarray, pd.Timestamp, Freq]:
    """Return the step indices, the start and the frequency of a grid with steps under a day."""
    ticks = time_grid.to_ticks(times)
    local_midnight = int(ticks[0] - to_local_microseconds(times[:1])[0])
    steps = [to_microseconds(requested_freq)] if requested_freq else _find_candidate_steps(ticks)
    errors = []
    for step in steps:
        deviations = _wrap_offset(ticks - _estimate_phase(ticks, step, local_midnight), step)
        freq = to_offset(pd.Timedelta(step, "us"))
        tolerance = min(_GRID_TOLERANCE * step, MINUTE + step // 100)
        if requested_freq or np.abs(deviations).max() <= tolerance:
            aligned_ticks = ticks - deviations
            first_index = aligned_ticks.argmin()
            start = times[first_index] - np.timedelta64(int(deviations[first_index]), "us")
            return (aligned_ticks - aligned_ticks[first_index]) // step, start, freq
        errors.append(_make_off_grid_error(times[np.abs(deviations).argmax()], freq))
    raise errors[0]


def _align_to_calendar(
    times: pd.DatetimeIndex, requested_freq: Freq | None
) -> tuple[np.ndarray, pd.Timestamp, Freq]:
    """Return the step indices, the start and the frequency of a grid of days or longer periods."""
    local_ticks = to_local_microseconds(times)
    time_of_day = round(_estimate_phase(local_ticks, DAY, default_phase=0) / MINUTE) * MINUTE % DAY
    dates = pd.DatetimeIndex(((local_ticks - time_of_day + DAY // 2) // DAY).astype("M8[D]"))
    freq: Any = requested_freq or _infer_calendar_freq(dates)
    if isinstance(freq, pd.offsets.Week):
        # Weekly data keeps its weekday, whichever weekday `freq` is anchored to.
        freq = pd.offsets.Week(freq.n, weekday=dates.min().day_of_week)
    has_fixed_length = isinstance(freq, pd.offsets.Day | pd.offsets.Week)
    if to_microseconds(freq) >= _MIN_DAYS_PER_MONTH * DAY and not has_fixed_length:
        step_indices, start_date = _align_to_months(dates, freq)
    else:
        grid = pd.date_range(dates.min(), dates.max() + freq, freq=freq, unit="us")
        step_indices = grid.get_indexer(dates, method="nearest" if requested_freq else None)
        start_date = grid[0]
        if (step_indices < 0).any():
            raise _make_off_grid_error(times[step_indices.argmin()], freq)
    start = time_grid.localize_times(start_date + np.timedelta64(time_of_day, "us"), times.tz)
    return step_indices, start, freq


def _align_to_months(
    dates: pd.DatetimeIndex, freq: pd.DateOffset
) -> tuple[np.ndarray, pd.Timestamp]:
    """Return the index of the month, quarter or year of each date, and the label of the first."""
    is_labeled_by_end = time_grid.is_labeled_by_end(freq)
    start = freq.rollforward(dates.min()) if is_labeled_by_end else freq.rollback(dates.min())
    month_offsets = ((dates.year - start.year) * 12 + dates.month - start.month).to_numpy()
    months_per_step = round(to_microseconds(freq) / DAY / _MEAN_DAYS_PER_MONTH)
    round_to_step = np.ceil if is_labeled_by_end else np.floor
    return round_to_step(month_offsets / months_per_step).astype(int), start


def _infer_calendar_freq(dates: pd.DatetimeIndex) -> Freq:
    dates = dates.unique().sort_values()
    if len(dates) == 1:
        return pd.offsets.Day()
    gap_days = np.diff(dates.to_numpy().astype("M8[D]").astype("i8"))
    return (
        _infer_monthly_freq(dates, gap_days)
        or _infer_intramonth_freq(dates, gap_days)
        or _infer_daily_freq(dates, gap_days)
    )


def _infer_monthly_freq(dates: pd.DatetimeIndex, gap_days: np.ndarray) -> pd.DateOffset | None:
    if gap_days.min() < _MIN_DAYS_PER_MONTH:
        return None
    months_per_step = int(np.gcd.reduce(np.diff(dates.year * 12 + dates.month)))
    if dates.is_month_end.all():
        return pd.offsets.MonthEnd(months_per_step)
    if all(map(pd.offsets.BusinessMonthEnd().is_on_offset, dates)):
        return pd.offsets.BusinessMonthEnd(months_per_step)
    day_range = np.ptp(dates.day)
    is_weekly = not (gap_days % 7).any()
    if day_range == 0 or (day_range <= _MAX_MONTH_START_DELAY and not is_weekly):
        return pd.offsets.MonthBegin(months_per_step)
    return None


def _infer_intramonth_freq(dates: pd.DatetimeIndex, gap_days: np.ndarray) -> pd.DateOffset | None:
    """Detect semimonthly dates, or one weekday of each month, such as the first Monday."""
    if gap_days.min() <= 7 or gap_days.min() == gap_days.max():
        return None
    weekday = dates[0].day_of_week
    week_of_month = min((dates[0].day - 1) // 7, 3)
    offsets = [
        pd.offsets.SemiMonthBegin(day_of_month=15),
        pd.offsets.SemiMonthBegin(day_of_month=16),
        pd.offsets.SemiMonthEnd(),
        pd.offsets.WeekOfMonth(week=week_of_month, weekday=weekday),
        pd.offsets.LastWeekOfMonth(weekday=weekday),
    ]
    return next((offset for offset in offsets if all(map(offset.is_on_offset, dates))), None)


def _infer_daily_freq(dates: pd.DatetimeIndex, gap_days: np.ndarray) -> pd.DateOffset:
    frequent_gaps = _find_frequent_gaps(gap_days)
    step_days = next((gap for gap in frequent_gaps if not (gap_days % gap).any()), frequent_gaps[0])
    if step_days % 7 == 0:
        return pd.offsets.Week(step_days // 7)
    excludes_weekends = step_days == 1 and dates.day_of_week.max() < 5 and gap_days.sum() >= 7
    return pd.offsets.BusinessDay() if excludes_weekends else pd.offsets.Day(step_days)


def _make_off_grid_error(time: pd.Timestamp, freq: Freq) -> IrregularFrequencyError:
    return IrregularFrequencyError(
        f"The timestamp {time} is not aligned with the inferred frequency {format_freq(freq)!r}. "
        "Correct it, or pass freq= to move every row to its nearest step."
    )


def check_grid_size(times: pd.Index, step_count: int, values_per_step: int) -> None:
    """Raise `SizeLimitError` if a grid of `step_count` steps that spans `times` is too large."""
    description = f"{step_count:,} steps from {times.min()} to {times.max()}"
    time_grid.check_element_count(step_count * values_per_step, description)
    time_grid.check_step_count(step_count)

"""Alignment of a covariate's rows with the time grid of the readings, according to its kind."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from stgraph.exceptions import DataWarning, warn_user
from stgraph.io.tables.categories import NO_EVENT, match_labels
from stgraph.io.tables.covariates import Covariate, CovariateRows, map_codes, pad_to_length
from stgraph.io.timestamps.calendar_periods import get_period_bounds
from stgraph.io.timestamps.frequency import GridAlignment
from stgraph.utils import time_grid
from stgraph.utils.time_grid import DAY, Freq, get_step_length, to_microseconds

_MIN_STEP_FRACTION = 0.9  # the shortest step relative to the mean, as February is to a month
_MIN_GRID_ROWS = 3  # any two rows are evenly spaced
_MONTHS_PER_YEAR = 12


class SignalAxes(NamedTuple):
    """The steps and the sensors of the readings."""

    times: pd.Index
    freq: Freq
    sensors: list[str]


def align_sources(covariate: Covariate, axes: SignalAxes) -> Covariate:
    """Derive the values of `covariate` from its `sources`, given `is_event` and `step`.

    The first source takes precedence, and the others fill the steps that it leaves empty.
    """
    categories = covariate.sources[0].labels
    if covariate.is_event and categories is not None:
        categories = _list_event_categories(categories)
    covariate = dataclasses.replace(covariate, categories=categories, unknown_labels=())
    is_list = covariate.is_event and any(_is_event_list(rows, axes) for rows in covariate.sources)
    values = np.empty((0, 1), "f4")
    for rows in covariate.sources:
        if not len(rows.times):
            continue
        align_rows = _align_events if covariate.is_event else _align_series
        aligned = covariate.with_values(align_rows(covariate, rows, axes))
        if rows.sensors and rows.sensors != axes.sensors:
            aligned = aligned.reindex_sensors(rows.sensors, axes.sensors)
        values = _fill_empty_steps(values, aligned.values, covariate.is_event)
    values = pad_to_length(values, max(len(values), len(axes.times)))
    if is_list:
        values = np.nan_to_num(values)
    return dataclasses.replace(covariate, values=values, is_list=is_list)


def mark_rows(covariate: Covariate, rows: CovariateRows, axes: SignalAxes) -> np.ndarray:
    """Return `[time, sensor or 1]`: the steps that `rows` cover as rows of `covariate`."""
    flags = np.where(rows.present_mask, np.float32(1), np.float32("nan"))
    source = dataclasses.replace(rows, values=flags, labels=None)
    return align_sources(dataclasses.replace(covariate, sources=(source,)), axes).values > 0


def lists_dates(rows: CovariateRows, freq: Freq) -> bool:
    """Return whether `rows` are dates without a time of day, for steps of at most a day."""
    if rows.is_readings_column or not 0 < to_microseconds(freq) <= DAY or not len(rows.times):
        return False
    return _has_only_dates(rows)


def _has_only_dates(rows: CovariateRows) -> bool:
    if rows.durations is not None and (rows.durations % DAY).any():
        return False
    return not (time_grid.to_local_microseconds(rows.times) % DAY).any()


def has_calendar_periods(rows: CovariateRows) -> bool:
    """Return whether `rows` are spaced as the periods of a series are, such as by day or month."""
    if rows.grid is None:
        return False
    freq = rows.grid.freq
    if 0 < to_microseconds(freq) <= DAY:
        return not DAY % to_microseconds(freq)
    if len(rows.times) < _MIN_GRID_ROWS:
        return False
    if isinstance(freq, int):
        return True
    if isinstance(freq, pd.offsets.Tick | pd.offsets.Day | pd.offsets.Week):
        return freq.n == 1
    if isinstance(freq, pd.offsets.WeekOfMonth | pd.offsets.LastWeekOfMonth):
        return False
    return not _MONTHS_PER_YEAR % freq.n and rows.times[0].date() == rows.grid.grid[0].date()


def _fill_empty_steps(values: np.ndarray, fallback: np.ndarray, is_event: bool) -> np.ndarray:
    if not len(values):
        return fallback
    step_count = max(len(values), len(fallback))
    values, fallback = pad_to_length(values, step_count), pad_to_length(fallback, step_count)
    empty_mask = np.isnan(values) | (is_event & (values == 0) & ~np.isnan(fallback))
    return np.where(empty_mask, fallback, values)


def _is_event_list(rows: CovariateRows, axes: SignalAxes) -> bool:
    """A list covers all times. A table with a row for each step covers only its own span."""
    if rows.is_readings_column:
        return False
    if rows.grid is None or len(rows.times) < _MIN_GRID_ROWS:
        return True
    row_length = DAY if lists_dates(rows, axes.freq) else get_step_length(axes.freq)
    has_empty_rows = (np.isnan(_to_event_codes(rows)) & rows.present_mask).any()
    return not has_empty_rows or get_step_length(rows.grid.freq) > row_length


def _list_event_categories(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Among names, as among flags, 0 states that there is no event."""
    return (NO_EVENT, *(label for label in labels if label != "0"))


def _to_event_codes(rows: CovariateRows) -> np.ndarray:
    """Return the values, with NaN where there is no event. The code 0 is kept for `NO_EVENT`."""
    if rows.labels is not None:
        codes = match_labels(rows.labels, _list_event_categories(rows.labels))
        return map_codes(rows.values, np.where(codes < 0, np.nan, codes))
    return np.where(rows.values == 0, np.float32("nan"), rows.values)


def _align_events(covariate: Covariate, rows: CovariateRows, axes: SignalAxes) -> np.ndarray:
    """Mark the steps or the days of each event. The other steps within the table's span are 0."""
    marks_days = _marks_days(covariate, rows, axes)
    if rows.durations is not None:
        step_length = DAY if marks_days else min(to_microseconds(axes.freq), DAY)
        rows = _repeat_until_end(rows, rows.durations, step_length)
    step_indices = _find_steps(covariate, rows, axes, marks_days)
    codes = _to_event_codes(rows)
    if rows.labels is not None:
        _warn_of_shared_steps(covariate, rows, codes, step_indices)
    values = _aggregate_rows(codes, step_indices, "max" if rows.labels is None else "first")
    table_span = values[max(step_indices[0], 0) :]
    np.nan_to_num(table_span, copy=False)
    if not marks_days:
        return values if covariate.known else values[: len(axes.times)]
    if not covariate.known:  # the last complete day stays available until another one ends
        values = np.vstack([values, np.zeros_like(values[:1])])
    return _reindex_days(covariate.with_values(values), rows, axes)


def _repeat_until_end(
    rows: CovariateRows, durations: np.ndarray, step_length: int
) -> CovariateRows:
    """Repeat each row for every step that it overlaps. An end date is inclusive, an end time is not."""
    if step_length == DAY and _has_only_dates(rows):
        durations = durations + DAY
    phases = time_grid.to_local_microseconds(rows.times) % step_length
    step_counts = np.maximum(-(-(phases[:, None] + durations) // step_length), 1)
    repeat_counts = step_counts.max(1)
    time_grid.check_step_count(int(repeat_counts.sum()))
    indices = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    offsets = np.arange(len(indices)) - indices.searchsorted(indices)
    shifts = pd.to_timedelta(offsets * step_length, "us")
    starts = rows.times[indices]
    times = starts + shifts
    if step_length == DAY:  # days keep their local time when the clock changes
        times = time_grid.localize_times(starts.tz_localize(None) + shifts, starts.tz)
    values = np.where(offsets[:, None] < step_counts[indices], rows.values[indices], np.nan)
    order = np.argsort(time_grid.to_ticks(times), kind="stable")
    return dataclasses.replace(rows, times=times[order], values=values[order])


def _align_series(covariate: Covariate, rows: CovariateRows, axes: SignalAxes) -> np.ndarray:
    if rows.times is axes.times:
        return rows.values
    aggregation = "mean" if rows.labels is None else "last"
    if (grid := _choose_grid(rows, covariate.step, axes)) is not None:
        values = _aggregate_rows(rows.values, grid.step_indices, aggregation)
        covariate = covariate.with_values(values)
        return reindex_covariate(covariate, grid.grid, grid.freq, axes.times, axes.freq).values
    marks_days = _marks_days(covariate, rows, axes)
    step_indices = _find_steps(covariate, rows, axes, marks_days)
    values = _aggregate_rows(rows.values, step_indices, aggregation)
    if covariate.step is None:  # each row of an irregular table lasts until the next one
        earlier_values = rows.values[step_indices < 0]
        filled_values = pd.DataFrame(np.vstack([earlier_values, values])).ffill()
        values = filled_values.to_numpy("f4", copy=True)[len(earlier_values) :]
    if marks_days:
        return _reindex_days(covariate.with_values(values), rows, axes)
    return values if covariate.known else values[: len(axes.times)]


def _choose_grid(rows: CovariateRows, step: Freq | None, axes: SignalAxes) -> GridAlignment | None:
    """Return the periods of `rows`. They have the saved `step`, unless it is a different series."""
    if rows.grid is not None and (
        step is None
        or get_step_length(rows.grid.freq) <= get_step_length(step)
        or has_calendar_periods(rows)
    ):
        return rows.grid
    if step is None or get_step_length(step) <= get_step_length(axes.freq):
        return None
    step_count = _count_future_steps(rows.times[:1], step, rows.times) + 2
    periods = time_grid.make_time_index(rows.times[0], step_count, step)
    step_indices = periods.get_indexer(rows.times)
    if (step_indices < 0).any():
        return None
    return GridAlignment(step_indices, periods[: step_indices[-1] + 1], step)


def _marks_days(covariate: Covariate, rows: CovariateRows, axes: SignalAxes) -> bool:
    """Midnight is a time of day, and not a date, if the saved step is shorter than a day."""
    has_short_step = covariate.step is not None and to_microseconds(covariate.step) < DAY
    return lists_dates(rows, axes.freq) and not has_short_step


def _reindex_days(covariate: Covariate, rows: CovariateRows, axes: SignalAxes) -> np.ndarray:
    """Resample values for the days from the first of `rows` to the steps of `axes`."""
    days = time_grid.make_time_index(rows.times[0], len(covariate.values), pd.offsets.Day())
    return reindex_covariate(covariate, days, pd.offsets.Day(), axes.times, axes.freq).values


def _find_steps(
    covariate: Covariate, rows: CovariateRows, axes: SignalAxes, marks_days: bool
) -> np.ndarray:
    """Return the day of each row, counted from the first row, or else its step of `axes`.

    That is the step that contains a known row, and the first step that is not before a past row.
    It is -1 before the readings.
    """
    if marks_days:
        days = time_grid.to_local_microseconds(rows.times) // DAY
        return days - days[0]
    times, freq, _ = axes
    future_count = _count_future_steps(times, freq, rows.times) + 1 if covariate.known else 0
    time_grid.check_element_count(
        future_count * rows.values.shape[1], f"The steps of the known covariate {covariate.name!r}"
    )
    if covariate.known:
        bounds = get_period_bounds(time_grid.extend_times(times, future_count, freq), freq)
        return time_grid.find_preceding_indices(bounds, rows.times)
    bounds = _get_preceding_time(times, freq).append(times)
    resolution = 1 if isinstance(freq, int) else pd.Timedelta(microseconds=1)
    return time_grid.find_preceding_indices(bounds, rows.times - resolution)


def _aggregate_rows(values: np.ndarray, step_indices: np.ndarray, aggregation: str) -> np.ndarray:
    """Return `[step, sensor]` up to the step of the last row, with NaN where there is no row."""
    steps = pd.RangeIndex(step_indices.max() + 1)
    frame = pd.DataFrame(values, step_indices)
    if frame.index.has_duplicates:
        frame = frame.groupby(level=0).agg(aggregation)
    return frame.reindex(steps).to_numpy("f4", copy=True)


def _warn_of_shared_steps(
    covariate: Covariate, rows: CovariateRows, codes: np.ndarray, step_indices: np.ndarray
) -> None:
    if (np.diff(step_indices) > 0).all():
        return
    first_codes = pd.DataFrame(codes).groupby(step_indices).transform("first").to_numpy()
    is_used = (step_indices >= 0) & (covariate.known | (step_indices < step_indices.max()))
    dropped_mask = (np.abs(codes - first_codes) > 0).any(axis=1) & is_used
    if dropped_mask.any():
        warn_user(
            f"The input {covariate.name!r} has different events within one step, first at "
            f"{rows.times[dropped_mask][0]}, and keeps the earliest. To use all, pass one flag "
            "column for each event.",
            DataWarning,
        )


def _get_preceding_time(times: pd.Index, freq: Freq) -> pd.Index:
    return time_grid.make_time_index(time_grid.shift_times(times[0], -1, freq), 1, freq)


def reindex_covariate(
    covariate: Covariate, source_times: pd.Index, source_freq: Freq, times: pd.Index, freq: Freq
) -> Covariate:
    """Resample `covariate` from the grid `source_times` to the grid `times`.

    A known covariate may extend past the end of `times`.

    With a longer source step, such as daily weather, a known value covers its whole period. A past
    value becomes available at the last step of its period, so that it cannot leak the future. With
    a shorter source step, numbers are averaged: over each target step if they are known, and
    otherwise over the step that ends at each target timestamp.
    """
    bounds = get_period_bounds(source_times, source_freq)
    future_count = _count_future_steps(times, freq, bounds) if covariate.known else 0
    time_grid.check_element_count(
        future_count, f"The steps of the known covariate {covariate.name!r}"
    )
    extended_times = time_grid.extend_times(times, future_count + 1, freq)
    grid = _get_preceding_time(times, freq).append(extended_times)
    if isinstance(times, pd.DatetimeIndex) and None in (bounds.tz, grid.tz):
        bounds = bounds.tz_localize(None)
        grid = grid.tz_localize(None)
    previous_times = grid[:-2]
    current_times = grid[1:-1]
    next_times = grid[2:]

    is_finer = get_step_length(source_freq) < get_step_length(freq)
    if is_finer and not covariate.categories:
        period_starts = bounds[:-1]
        if covariate.known and not time_grid.is_labeled_by_end(freq):
            starts = period_starts.searchsorted(current_times)
            stops = period_starts.searchsorted(next_times)
        else:
            starts = period_starts.searchsorted(previous_times, "right")
            stops = period_starts.searchsorted(current_times, "right")
        values = _average_ranges(covariate.values, starts, stops)
    elif not covariate.known and to_microseconds(source_freq) > to_microseconds(freq):
        last_complete_periods = bounds[1:].searchsorted(next_times, "right") - 1
        values = _take_steps(covariate.values, last_complete_periods)
    else:
        current_periods = bounds.searchsorted(current_times, "right") - 1
        values = _take_steps(covariate.values, current_periods)
    observed_steps = np.flatnonzero(~np.isnan(values).all(1))
    return covariate.with_values(values[: max(len(times), observed_steps.max(initial=0) + 1)])


def _count_future_steps(times: pd.Index, freq: Freq, bounds: pd.Index) -> int:
    """Return an upper bound on the number of steps between `times[-1]` and `bounds[-1]`."""
    if isinstance(times, pd.DatetimeIndex):
        duration = (
            time_grid.to_local_microseconds(bounds[-1:])[0]
            - time_grid.to_local_microseconds(times[-1:])[0]
        )
    else:
        duration = bounds[-1] - times[-1]
    return max(int((duration - 1) // (_MIN_STEP_FRACTION * get_step_length(freq))), 0)


def _average_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the mean of each `values[start:stop]`, ignoring NaN."""

    def sum_ranges(terms: np.ndarray) -> np.ndarray:
        prefix_sums = np.pad(terms, ((1, 0), (0, 0))).cumsum(0, dtype="f8")
        return prefix_sums[stops] - prefix_sums[starts]

    sums = sum_ranges(np.nan_to_num(values))
    counts = sum_ranges(~np.isnan(values))
    return (sums / np.where(counts, counts, np.nan)).astype("f4")


def _take_steps(values: np.ndarray, step_indices: np.ndarray) -> np.ndarray:
    """Return `values[step_indices]`, with NaN for an index that is out of range."""
    valid_mask = (step_indices >= 0) & (step_indices < len(values))
    return pad_to_length(values, len(values) + 1)[np.where(valid_mask, step_indices, len(values))]

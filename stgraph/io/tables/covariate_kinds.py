"""Inference of a covariate's kind from its first table. A model saves the result."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.io.tables.covariate_alignment import (
    SignalAxes,
    align_sources,
    has_calendar_periods,
    lists_dates,
    mark_rows,
)
from stgraph.io.tables.covariates import Covariate, CovariateRows
from stgraph.io.tables.row_index import RowIndex
from stgraph.utils.time_grid import DAY, get_step_length, to_local_microseconds, to_microseconds

# This many consecutive periods are a series, even if they cover little of the readings.
_MIN_SERIES_ROWS = 12


def infer_covariate(covariate: Covariate, readings: RowIndex, axes: SignalAxes) -> Covariate:
    """Return `covariate` with the kind, the step and the values that its `sources` imply."""
    sources = covariate.sources
    rows = next((item for item in sources if not np.isnan(item.values).all()), sources[0])
    if not _holds_events(rows, readings, axes):
        step = None if rows.grid is None else rows.grid.freq
        return align_sources(dataclasses.replace(covariate, step=step), axes)
    events = align_sources(dataclasses.replace(covariate, is_event=True), axes)
    if not 0 < to_microseconds(axes.freq) < DAY:
        return events
    has_whole_days = lists_dates(rows, axes.freq) or _changes_only_at_midnight(
        events.values[: len(axes.times)], axes.times
    )
    return dataclasses.replace(events, step=pd.offsets.Day() if has_whole_days else axes.freq)


def _holds_events(rows: CovariateRows, readings: RowIndex, axes: SignalAxes) -> bool:
    has_text = rows.labels is not None
    entries = rows.values[~np.isnan(rows.values)]
    if not len(entries):
        return has_text or not len(rows.times)
    empty_count = int(np.count_nonzero(rows.present_mask)) - len(entries)
    if not has_text and not ((entries == 0) | (entries == 1)).all():
        if rows.durations is None:  # such as a column with one discount on a few days
            return empty_count > len(entries) > 1 and bool((entries == entries[0]).all())
        return bool(_measure_coverage(rows, readings, axes) <= 0.5) and not _is_series(rows, axes)
    # Holding the only value of a column would make it constant.
    has_one_value = bool((entries == (entries[0] if has_text else 1)).all())
    if (has_one_value and empty_count) or (has_text and empty_count > len(entries)):
        return True
    if not rows.is_readings_column:
        coverage = _measure_coverage(rows, readings, axes)
        if has_one_value and coverage < 1:
            return True
        if coverage <= 0.5 and not _is_series(rows, axes):
            return True
    return not has_text and not empty_count and _has_isolated_flags(rows, axes)


def _measure_coverage(rows: CovariateRows, readings: RowIndex, axes: SignalAxes) -> float:
    """Return the fraction of the readings' rows that `rows` would mark if all were events."""
    marked_mask = mark_rows(Covariate("", True, rows.values, is_event=True), rows, axes)
    marked_mask = marked_mask[: len(axes.times)]
    present_mask = np.broadcast_to(readings.present_mask, (len(axes.times), len(axes.sensors)))
    return np.count_nonzero(marked_mask & present_mask) / np.count_nonzero(present_mask)


def _is_series(rows: CovariateRows, axes: SignalAxes) -> bool:
    """Return whether `rows` fill calendar periods, either many or most of those of the readings."""
    if rows.grid is None or not has_calendar_periods(rows):
        return False
    row_count = rows.present_mask.sum(0).mean()
    duration = row_count * get_step_length(rows.grid.freq)
    is_long = 2 * duration > len(axes.times) * get_step_length(axes.freq)
    return bool(2 * row_count > len(rows.grid.grid) and (row_count >= _MIN_SERIES_ROWS or is_long))


def _has_isolated_flags(rows: CovariateRows, axes: SignalAxes) -> bool:
    """Return whether 0 predicts a flag better than its previous value does."""
    if rows.grid is None:
        return False
    row_length = get_step_length(rows.grid.freq)
    if row_length != get_step_length(axes.freq) and not (
        row_length == DAY and lists_dates(rows, axes.freq)
    ):
        return False
    values = rows.values
    if 0 < to_microseconds(rows.grid.freq) < DAY and _changes_only_at_midnight(values, rows.times):
        values = values[_find_day_starts(rows.times)]
    return bool(np.nansum(np.abs(np.diff(values, axis=0))) > np.nansum(values))


def _changes_only_at_midnight(values: np.ndarray, times: pd.Index) -> bool:
    change_mask = (np.abs(np.diff(values, axis=0)) > 0).any(axis=1)
    return not (change_mask & ~_find_day_starts(times)[1:]).any()


def _find_day_starts(times: pd.Index) -> np.ndarray:
    days = to_local_microseconds(times) // DAY
    return np.diff(days, prepend=days[0] - 1) > 0

"""Alignment of new data's frequency and time zone with those of the fitted data."""

import numpy as np
import pandas as pd

from stgraph.data.signal import Signal
from stgraph.exceptions import SchemaMismatchError
from stgraph.forecasting.model.schema import Schema
from stgraph.io.timestamps.time_zones import (
    get_utc_offsets,
    get_zone_name,
    is_utc,
    mark_implicit_utc,
)
from stgraph.utils.time_grid import DAY, format_freq, to_microseconds

_MAX_DST_DURATION = pd.Timedelta(days=245)  # an offset that lasts longer is permanent
_DST_SHIFT = pd.Timedelta(hours=1)
_MAX_STRIDE_RATIO = 1.25  # of the median to the minimum; a month has four or five weeks
_MIN_SPARSE_STRIDE_COUNT = 7  # fewer nonzero counts can be evenly spaced by chance


def has_ambiguous_offset(schema: Schema) -> bool:
    """Return whether the fitted times had one UTC offset that may not hold in another season."""
    options = schema.read_options
    zone_name = get_zone_name(schema.times) or ""
    is_fixed_offset = options.inferred.has_fixed_offset or zone_name.startswith(("+", "-"))
    if not is_fixed_offset or options.tz:
        return False
    return bool(schema.times[-1] - schema.times[0] < _MAX_DST_DURATION)


def check_frequency(schema: Schema, signal: Signal) -> None:
    """Raise `SchemaMismatchError` unless `signal` has the fitted frequency."""
    if isinstance(signal.freq, int) and not isinstance(schema.freq, int):
        raise SchemaMismatchError(
            "The model was fitted on timestamps, but the data has none. Pass the time of its "
            "first row as first_time=."
        )
    # Business days within one week look like calendar days.
    is_one_work_week = (
        isinstance(schema.freq, pd.offsets.BusinessDay)
        and signal.freq == pd.offsets.Day()
        and signal.times.day_of_week.max() < 5
    )
    if signal.freq != schema.freq and not is_one_work_week:
        raise SchemaMismatchError(
            f"The model was fitted on steps of {format_freq(schema.freq)!r}, but the data has "
            f"steps of {format_freq(signal.freq)!r}. Resample it, or fit again."
        )


def check_row_spacing(signal: Signal) -> None:
    """Reject rows of a longer step, such as daily totals, that were read with the fitted `freq`."""
    is_sparse = signal.options.absent == "zero"
    has_row = np.abs(signal.values) > 0 if is_sparse else ~np.isnan(signal.values)
    step_indices = np.flatnonzero(has_row.any(axis=(1, 2)))
    strides = np.diff(step_indices)
    if len(strides) < (_MIN_SPARSE_STRIDE_COUNT if is_sparse else 1) or strides.min() == 1:
        return
    if np.median(strides) <= _MAX_STRIDE_RATIO * strides.min():
        freq = format_freq(signal.freq)
        raise SchemaMismatchError(
            f"The model was fitted on steps of {freq!r}, but the data has a row only every "
            f"{np.median(strides):.0f} steps. Pass data of the fitted step, or fit again. If the "
            f"steps in between are only missing, pass freq={freq!r}."
        )


def align_time_zone(schema: Schema, signal: Signal) -> pd.Index:
    """Return the times of `signal` on the local clock whose daily pattern the model learned."""
    times = signal.times
    if 0 < to_microseconds(schema.freq) < DAY:
        fitted_times = mark_implicit_utc(schema.times[:1], schema.read_options.inferred)
        if schema.times.tz is None and fitted_times.tz is not None:
            return times if times.tz is None else times.tz_convert("UTC")
        times = mark_implicit_utc(times, signal.options.inferred)
    fitted_zone = getattr(schema.times, "tz", None)
    if getattr(times, "tz", None) is None:
        return times
    if fitted_zone is not None and not has_ambiguous_offset(schema):
        return times.tz_convert(fitted_zone)
    if signal.options.tz or to_microseconds(schema.freq) >= DAY:
        return times
    if fitted_zone is None:
        if not is_utc(times):
            return times
        description = "clock times without a zone"
    else:
        offset = schema.times[0].utcoffset()
        max_shift = abs(get_utc_offsets(times) - offset).max()
        # +00:00 may be UTC or London's winter time, so it does not identify a local clock.
        if not max_shift or (max_shift <= _DST_SHIFT and offset and not is_utc(times)):
            return times
        description = f"times with the UTC offset {get_zone_name(schema.times)}"
    raise SchemaMismatchError(
        f"The model was fitted on {description}, but the data is in {get_zone_name(times)}. Pass "
        "the zone of the fitted times when reading the data, such as tz='Europe/Berlin' or tz='UTC'."
    )

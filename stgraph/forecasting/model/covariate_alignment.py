"""Alignment of new data's covariates with those that a model was fitted on."""

import dataclasses
from typing import Any

import numpy as np

from stgraph.data.signal import Signal
from stgraph.exceptions import SchemaMismatchError
from stgraph.forecasting.model.covariate_conversion import convert_covariate
from stgraph.forecasting.model.schema import Schema
from stgraph.io.tables.covariate_alignment import SignalAxes, reindex_covariate
from stgraph.io.tables.covariates import Covariate, pad_to_length
from stgraph.utils.time_grid import count_steps_until, extend_times, make_time_index


def align_covariate(
    schema: Schema, fitted: Covariate, signal: Signal, markers: set[Any]
) -> Covariate:
    """Return the values of `fitted` in `signal`, with the stored ones before and after them."""
    provided = next((item for item in signal.inputs if item.name == fitted.name), None)
    stored_values = _reindex_stored_values(schema, fitted, signal)
    if provided is None:
        if stored_values is None or len(stored_values) < len(signal):
            raise SchemaMismatchError(
                f"The model needs the input {fitted.name!r} up to {signal.times[-1]}, and the "
                "data lacks it. Pass it as a column, or in covariates=."
            )
        return _complete_events(fitted.with_values(stored_values), len(signal))
    provided = convert_covariate(
        provided, fitted, SignalAxes(signal.times, signal.freq, signal.sensors)
    )
    covariate = _encode_as_fitted(provided, fitted, len(signal.sensors), markers)
    provided_steps = np.flatnonzero(~np.isnan(covariate.values).all(axis=1))
    if stored_values is not None:
        values = _merge_values(covariate, provided_steps, stored_values, len(signal))
        covariate = covariate.with_values(values)
    if not covariate.is_list:
        _check_continuity(covariate, provided, provided_steps, signal)
    return _complete_events(covariate, len(signal))


def mask_missing_markers(values: np.ndarray, markers: set[Any]) -> np.ndarray:
    """Replace the numeric `markers` in `values` by NaN."""
    for marker in markers:
        if not isinstance(marker, str):
            values = np.where(values == np.float32(marker), np.float32("nan"), values)
    return values


def _encode_as_fitted(
    provided: Covariate, fitted: Covariate, sensor_count: int, markers: set[Any]
) -> Covariate:
    """Use the fitted category codes, and one column per sensor or one for all, as fitted."""
    if fitted.categories is None:
        values = mask_missing_markers(provided.values, markers - {0})
    else:
        provided = provided.recode_categories(fitted.categories, fitted.unknown_labels)
        values = provided.values
    if fitted.values.shape[1] > 1:
        values = np.broadcast_to(values, (len(values), max(sensor_count, 2)))
    elif values.shape[1] > 1:
        minimum = np.fmin.reduce(values, 1, keepdims=True)
        if (minimum < np.fmax.reduce(values, 1, keepdims=True)).any():
            raise SchemaMismatchError(
                f"The input {fitted.name!r} differs by sensor, and did not in fitting."
            )
        values = minimum
    return dataclasses.replace(
        fitted, values=values, is_list=provided.is_list, unknown_labels=provided.unknown_labels
    )


def _reindex_stored_values(schema: Schema, fitted: Covariate, signal: Signal) -> np.ndarray | None:
    """Return the stored values on the steps and the sensors of `signal`, if they overlap."""
    if not len(fitted.values):
        return None
    stored_times = make_time_index(schema.times[0], len(fitted.values), schema.freq)
    covered_step_count = count_steps_until(signal.times, stored_times[-1])
    if not covered_step_count:
        return None
    stored = reindex_covariate(fitted, stored_times, schema.freq, signal.times, schema.freq)
    values = stored.values
    if (sensor_count := values.shape[1]) > 1:
        values = stored.reindex_sensors(schema.sensors[:sensor_count], signal.sensors).values
        values = np.broadcast_to(values, (len(values), max(len(signal.sensors), 2)))
    return values if covered_step_count == len(signal) else values[:covered_step_count]


def _merge_values(
    provided: Covariate, provided_steps: np.ndarray, stored_values: np.ndarray, step_count: int
) -> np.ndarray:
    """Replace the stored values in the provided span.

    The span of a list starts with its first event or with the future, and has no end.
    """
    if provided.is_list:
        event_mask = _find_event_mask(provided)[:step_count]
        start = int(event_mask.argmax()) if event_mask.any() else step_count
        return np.vstack([pad_to_length(stored_values, start), provided.values[start:]])
    values = pad_to_length(stored_values, max(len(provided.values), len(stored_values))).copy()
    if len(provided_steps):
        span = slice(provided_steps[0], provided_steps[-1] + 1)
        values[span] = provided.values[span]
    return values


def _check_continuity(
    covariate: Covariate, provided: Covariate, provided_steps: np.ndarray, signal: Signal
) -> None:
    """If the provided values start after the readings, others must cover the steps between."""
    step_count = len(signal)
    start = step_count - 1
    if len(provided_steps) and provided_steps[0] < step_count:
        start = step_count
        provided_steps = provided_steps[provided_steps >= step_count]
        if not len(provided_steps) or not _has_future_table(provided, signal):
            return
    first_step = int(provided_steps[0]) if len(provided_steps) else None
    if not np.isnan(covariate.values[start:first_step]).all(axis=1).any():
        return
    problem = "has no value"
    if first_step is not None:
        start_time = extend_times(signal.times[-1:], first_step + 1 - step_count, signal.freq)[-1]
        problem = f"starts at {start_time}"
    raise SchemaMismatchError(
        f"The input {covariate.name!r} {problem}, but the readings end at {signal.times[-1]}, and "
        "the model does not hold the values in between. Check the dates in covariates=, and "
        "include the rows for the last readings."
    )


def _has_future_table(provided: Covariate, signal: Signal) -> bool:
    """Return whether a column of the readings ends with `signal`, and a later table follows it."""
    if len(provided.sources) < 2:
        return False
    column, table = provided.sources
    return (
        len(table.times) > 0
        and count_steps_until(column.times, signal.times[-1]) == len(column.times)
        and count_steps_until(signal.times, table.times[0]) == len(signal)
    )


def _complete_events(covariate: Covariate, step_count: int) -> Covariate:
    """Mark the empty steps as having no event, so that no window holds an event beyond its rows."""
    if not covariate.is_event:
        return covariate
    values = covariate.values
    stop = int(np.flatnonzero(~np.isnan(values).all(axis=1)).max(initial=-1)) + 1
    if covariate.is_list:
        stop = max(stop, step_count)
        stop += int(covariate.known and _find_event_mask(covariate)[stop - 1 : stop].any())
    elif stop < step_count and _find_event_mask(covariate)[stop - 1]:
        stop += 1
    values = pad_to_length(values, max(stop, len(values))).copy()
    np.nan_to_num(values[:stop], copy=False, nan=covariate.no_event_code)
    return covariate.with_values(values)


def _find_event_mask(covariate: Covariate) -> np.ndarray:
    """Return `[time]`, whether any sensor has an event."""
    return (np.abs(covariate.values - covariate.no_event_code) > 0).any(axis=1)

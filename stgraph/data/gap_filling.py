"""Causal filling of missing values: a gap is filled from earlier readings only."""

import numpy as np

from stgraph.utils.jit import compile_lazily

# With alpha=0.5, readings further back than this have no effect in float32.
_WARM_UP_READINGS = 48


def fill_gaps(values: np.ndarray, start: int, stop: int, alpha: float = 0.5) -> np.ndarray:
    """Return `values[start:stop]`, with gaps filled by exponential smoothing.

    The smoothed value is `s[t] = alpha * x[t - 1] + (1 - alpha) * s[t - 1]`. It does not depend on
    `start`. Values before the first reading of a series remain NaN.
    """
    filled_values, _ = _fill_span(values, start, stop, np.arange(values.shape[1]), alpha)
    return filled_values


def forward_fill(
    values: np.ndarray, start: int, stop: int, sensor_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `values[start:stop, sensor_indices]` forward-filled, and each value's age in steps.

    Values before the first reading of a series remain NaN, and their age counts from step -1.
    """
    return _fill_span(values, start, stop, sensor_indices, alpha=1.0)


def flatten_series(values: np.ndarray) -> np.ndarray:
    """Reshape `values` to `[time, series]`.

    The result is always contiguous and read-only, so that Numba compiles each kernel only once.
    """
    flat_values = np.ascontiguousarray(values).reshape(len(values), -1).view(np.ndarray)
    flat_values.flags.writeable = False
    return flat_values


def get_series_indices(values: np.ndarray, sensor_indices: np.ndarray) -> np.ndarray:
    """Return the columns of `flatten_series(values)` that belong to `sensor_indices`."""
    variable_count = values[0, 0].size
    return (variable_count * sensor_indices[:, None] + np.arange(variable_count)).ravel()


def _fill_span(
    values: np.ndarray, start: int, stop: int, sensor_indices: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    span_values = np.asarray(values[start:stop]).take(sensor_indices, axis=1)
    ages = np.zeros(span_values.shape, np.int32)
    if np.isnan(span_values).any():
        series_indices = get_series_indices(values, sensor_indices)
        levels, current_ages = _compute_initial_state(
            flatten_series(values), start, series_indices, np.float32(alpha)
        )
        flat_shape = (len(span_values), -1)
        _fill_in_place(
            span_values.reshape(flat_shape),
            ages.reshape(flat_shape),
            levels,
            current_ages,
            np.float32(alpha),
        )
    return span_values, ages


@compile_lazily
def _compute_initial_state(
    values: np.ndarray, start: int, series_indices: np.ndarray, alpha: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed level and the age of each series before step `start`."""
    levels = np.full(len(series_indices), np.nan, np.float32)
    ages = np.zeros(len(series_indices), np.int32)
    required_count = 1 if alpha == 1 else _WARM_UP_READINGS
    for index, column in enumerate(series_indices):
        first_step = start
        observed_count = 0
        while first_step > 0 and observed_count < required_count:
            first_step -= 1
            observed_count += not np.isnan(values[first_step, column])
        if not observed_count:
            ages[index] = start
            continue
        for step in range(first_step, start):
            levels[index] = _update_level(levels[index], values[step, column], alpha)
            ages[index] = ages[index] + 1 if np.isnan(values[step, column]) else 0
    return levels, ages


@compile_lazily
def _fill_in_place(
    values: np.ndarray,
    ages: np.ndarray,
    levels: np.ndarray,
    current_ages: np.ndarray,
    alpha: np.float32,
) -> None:
    for step, step_values in enumerate(values):
        for series in range(len(step_values)):
            levels[series] = _update_level(levels[series], step_values[series], alpha)
            current_ages[series] = current_ages[series] + 1 if np.isnan(step_values[series]) else 0
            ages[step, series] = current_ages[series]
            if current_ages[series]:
                step_values[series] = levels[series]


@compile_lazily
def _update_level(level: np.float32, value: np.float32, alpha: np.float32) -> np.float32:
    if np.isnan(value):
        return level
    return value if np.isnan(level) else alpha * value + (1 - alpha) * level

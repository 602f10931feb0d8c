"""Forecasts of each target sensor at each step."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stgraph.exceptions import InvalidArgumentError, UnsupportedOperationError
from stgraph.forecasting.inference.adaptive_intervals import AdaptiveIntervals
from stgraph.forecasting.inference.forecast_batch import ForecastBatch, ForecastLabels
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_actual_values,
    iter_unchecked_windows,
    iter_windows,
)
from stgraph.forecasting.inference.sensor_health import get_status, get_stuck_values
from stgraph.forecasting.inference.support import find_supported_targets
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.utils.time_grid import extend_times
from stgraph.utils.validation import to_list


def parse_levels(level: Any) -> list[float]:
    """Convert the `level` argument to a sorted list of percentages."""
    levels = sorted({float(value) for value in to_list(level)})
    if not all(1 <= value < 100 for value in levels):
        raise InvalidArgumentError(
            f"level must be a percentage in [1, 100), such as 90, got {level!r}."
        )
    return levels


def check_intervals(model: ForecastModel, levels: list[float]) -> None:
    """Raise `UnsupportedOperationError` if `levels` are requested from a model without intervals."""
    if levels and not model.has_intervals:
        raise UnsupportedOperationError(
            f"level={levels[0]:g} requires calibrated intervals, but the model was fitted without "
            "validation data. Call fit with validation > 0, on at least the window and two horizons."
        )


def make_labels(data: PredictionInput, origins: range, levels: list[float]) -> ForecastLabels:
    """Return the labels of the forecasts from `origins`."""
    signal = data.signal
    model = data.model
    future_step_count = origins[-1] + model.config.max_horizon + 1 - len(signal)
    return ForecastLabels(
        origin_times=signal.times,
        target_times=extend_times(signal.times, future_step_count, signal.freq),
        steps=list(model.config.steps),
        sensors=model.schema.targets,
        variables=model.schema.variables,
        levels=levels,
        fitted_end=model.schema.times[-1],
    )


def has_actual_values(data: PredictionInput, origins: range) -> bool:
    """Return whether the horizons of all `origins` lie in the signal."""
    return origins[-1] + data.model.config.max_horizon < len(data.signal)


def iter_forecasts(
    data: PredictionInput, origins: range, levels: list[float]
) -> Iterator[ForecastBatch]:
    """Yield the forecasts from `origins`, with bounds at `levels`."""
    check_intervals(data.model, levels)
    labels = make_labels(data, origins, levels)
    has_actual = has_actual_values(data, origins)
    intervals = AdaptiveIntervals(data)
    for batch_origins, window in iter_windows(data, origins):
        values = intervals.predict(batch_origins, window, levels).numpy()
        if levels:
            values = _widen_stuck_bounds(data, batch_origins, values, levels)
        yield ForecastBatch(
            labels,
            batch_origins,
            time_indices=batch_origins[:, None] + labels.steps,
            values=values,
            actual=get_actual_values(data, batch_origins) if has_actual else None,
            status=get_status(data, batch_origins),
            supported_mask=find_supported_targets(data.model, window).numpy(),
        )


def _widen_stuck_bounds(
    data: PredictionInput, origins: np.ndarray, values: np.ndarray, levels: list[float]
) -> np.ndarray:
    """Extend the bounds of a stuck series to its stuck value, and to its bounds if it recovers."""
    stuck_values = get_stuck_values(data, origins)[:, None, ..., None]
    is_stuck = np.isfinite(stuck_values) & np.isfinite(values[..., :1])
    if not is_stuck.any():
        return values
    recovered = values
    if not data.masks_stuck:
        stride = origins[1] - origins[0] if len(origins) > 1 else 1
        span = range(origins[0], origins[-1] + 1, stride)
        windows = iter_unchecked_windows(data.without_stuck(), span)
        recovered = np.concatenate([data.model.predict(window, levels) for _, window in windows])
    # A fill value is no possible outcome, but 0 is, even if it is far from all earlier readings.
    is_overflow = data.quality.is_stuck_at_overflow(origins)[:, None, data.target_columns, :, None]
    stuck_values = np.where(is_overflow & (stuck_values != 0), np.nan, stuck_values)
    widened = values.copy()
    for bounds, extend in (np.s_[..., 1::2], np.fmin), (np.s_[..., 2::2], np.fmax):
        widened[bounds] = extend(extend(values[bounds], recovered[bounds]), stuck_values)
    return np.where(is_stuck, widened, values)

"""Forecasts of totals, as quantiles of the totals of sampled futures."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.forecasting.inference.aggregation import Aggregator
from stgraph.forecasting.inference.forecast_batch import ForecastBatch
from stgraph.forecasting.inference.path_source import PathSource
from stgraph.forecasting.inference.prediction import (
    check_intervals,
    has_actual_values,
    iter_forecasts,
    make_labels,
)
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_actual_values,
    iter_windows,
)
from stgraph.forecasting.inference.recent_errors import RecentErrors
from stgraph.forecasting.inference.sensor_health import get_status
from stgraph.forecasting.inference.support import find_supported_targets
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.uncertainty.error_schedule import ErrorSchedule
from stgraph.forecasting.uncertainty.residual_paths import (
    REFERENCE_LEVEL,
    ResidualPaths,
    apply_residuals,
    list_bound_probabilities,
)
from stgraph.forecasting.uncertainty.width_tracking import track_width_factors
from stgraph.utils.quantile_tails import compute_tail_factors

_MAX_LIMIT = 1e30  # replaces an infinite limit, whose product with a membership of 0 is NaN
_MIN_KNOWN_FRACTION = 0.5  # of a past total, for its error to count

type Predictor = Callable[[PredictionInput, range], Iterator[ForecastBatch]]
type TotalFunction = Callable[[Tensor], np.ndarray]


def make_predictor(
    data: PredictionInput,
    origins: range,
    levels: list[float],
    groups: dict[str, list[str]],
    every: Any,
) -> Predictor:
    """Return the function that forecasts any part of `origins`: by sensor and step, or as totals."""
    if not groups and every is None:
        return functools.partial(iter_forecasts, levels=levels)
    check_intervals(data.model, levels)
    aggregator = Aggregator(data, origins, make_labels(data, origins, levels), groups, every)
    return functools.partial(_iter_totals, aggregator=aggregator)


def _iter_totals(
    data: PredictionInput, origins: range, aggregator: Aggregator
) -> Iterator[ForecastBatch]:
    data = data.without_stuck()
    model = data.model
    labels = aggregator.labels
    path_source = PathSource(data)
    recent_errors = None
    if labels.levels and model.is_adaptive:
        schedule = ErrorSchedule.for_totals(data.signal.freq, model.config.max_horizon)
        recent_errors = RecentErrors(data, schedule)
    for batch_origins, window in iter_windows(data, origins):
        time_indices = aggregator.find_time_indices(batch_origins)
        supported_masks = find_supported_targets(model, window)
        total_arguments = list(zip(batch_origins, time_indices, supported_masks))
        update_points = recent_errors.load_update_points(batch_origins) if recent_errors else []
        values = []
        for index, forecast in enumerate(model.predict_reference_interval(window)):
            compute_totals = functools.partial(aggregator.compute_totals, *total_arguments[index])
            paths = path_source.get_paths(int(batch_origins[index]))
            residuals = recent_errors.get_residuals(update_points[index]) if recent_errors else None
            gap_factors = aggregator.compute_width_factors(*total_arguments[index])
            values.append(
                _forecast_totals(
                    model, forecast, compute_totals, paths, residuals, gap_factors, labels.levels
                )
            )
        actual_totals = None
        if has_actual_values(data, origins):
            actual = torch.from_numpy(get_actual_values(data, batch_origins))
            actual_totals = np.stack(
                [
                    aggregator.compute_actual_totals(*arguments, readings)
                    for arguments, readings in zip(total_arguments, actual)
                ]
            )
        status = _get_total_status(data, batch_origins, aggregator)
        yield ForecastBatch(
            labels, batch_origins, time_indices, np.stack(values), actual_totals, status=status
        )


def _get_total_status(
    data: PredictionInput, origins: np.ndarray, aggregator: Aggregator
) -> np.ndarray:
    """A group has the worst status of its members."""
    status = get_status(data, origins)
    if aggregator.membership is None:
        return status
    member_masks = aggregator.membership.T.bool().numpy()
    return np.stack([status[:, member_mask].max(1) for member_mask in member_masks], axis=1)


def _forecast_totals(
    model: ForecastModel,
    forecast: Tensor,
    compute_totals: TotalFunction,
    paths: ResidualPaths,
    recent_residuals: Tensor | None,
    gap_factors: np.ndarray,
    levels: list[float],
) -> np.ndarray:
    """Return `[step, group, variable, column]` for the reference interval of one origin."""
    limits = model.get_target_limits(forecast)

    def sum_paths(residuals: Tensor) -> np.ndarray:
        return compute_totals(apply_residuals(residuals, forecast, paths.min_scale).clamp_(*limits))

    # The Weibull plotting position gives unbiased coverage.
    probabilities = list_bound_probabilities([REFERENCE_LEVEL, *levels] if levels else [])
    quantiles = np.quantile(sum_paths(paths.residuals), probabilities, axis=0, method="weibull")
    median = total = quantiles[0].astype("f4")
    if model.config.training.loss in ("mse", "rmse"):  # means add up; medians do not
        total = compute_totals(forecast[None, ..., 0])[0]
    if not levels:
        return total[..., None]

    tail_factors = compute_tail_factors(probabilities[1:], 1 / (len(paths.residuals) + 1))
    offsets = (
        paths.width_factor * np.reshape(tail_factors, (-1, 1, 1, 1)) * (quantiles[1:] - median)
    )
    if recent_residuals is not None:
        errors, weights = _compute_recent_errors(recent_residuals, sum_paths, median)
        widths = np.where(errors > 0, offsets[1], -offsets[0])
        scores = errors / widths.clip(1e-30)
        offsets *= track_width_factors(scores, np.where(np.isfinite(scores), weights, 0))
    minimum, maximum = compute_totals(torch.stack(limits).clamp(-_MAX_LIMIT, _MAX_LIMIT))
    # A bound that has reached a limit stays there, as the limit itself may be a likely outcome.
    is_at_limit = (quantiles[3:] <= minimum) | (quantiles[3:] >= maximum)
    bounds = np.where(is_at_limit, quantiles[3:], median + gap_factors * offsets[2:])
    bounds = bounds.clip(minimum, maximum)
    bounds[::2] = np.minimum(bounds[::2], total)
    bounds[1::2] = np.maximum(bounds[1::2], total)
    return np.stack([total, *bounds], axis=3, dtype="f4")


def _compute_recent_errors(
    residuals: Tensor, sum_paths: TotalFunction, median: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors that `residuals` imply for the totals, and the known fraction of each."""
    known_mask = residuals.isfinite().float()
    constants = torch.arange(-1.0, 2)[:, None, None, None].expand(3, *residuals.shape[1:])
    totals = sum_paths(torch.cat([constants, -known_mask, known_mask, residuals.nan_to_num()]))
    lower, center, upper = totals[:3]
    known_lower, known_upper, deviations = np.split(totals[3:] - center, 3)
    fractions = (known_upper - known_lower) / (upper - lower).clip(1e-30)
    errors = center - median + deviations / fractions.clip(_MIN_KNOWN_FRACTION)
    return errors, np.where(fractions >= _MIN_KNOWN_FRACTION, fractions, 0)

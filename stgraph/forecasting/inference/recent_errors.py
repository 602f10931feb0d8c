"""The out-of-sample errors that are known at an origin."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.forecasting.inference.prediction_input import PredictionInput, iter_unchecked_windows
from stgraph.forecasting.uncertainty.error_schedule import ErrorSchedule
from stgraph.forecasting.uncertainty.residual_paths import scale_residuals
from stgraph.utils.time_grid import DAY, get_step_length, parse_time


class ForecastCache:
    """Forecasts from earlier origins, which the later origins of one call share."""

    def __init__(self, data: PredictionInput):
        self.data = data
        self._forecasts: dict[int, Tensor] = {}

    def load_forecasts(self, origins: Iterable[int], spacing: int) -> None:
        """Keep only `origins`, and forecast from the new ones in ranges of stride `spacing`."""
        requested = set(map(int, origins))
        self._forecasts = {key: self._forecasts[key] for key in requested & self._forecasts.keys()}
        missing = sorted(requested - self._forecasts.keys(), key=lambda key: (key % spacing, key))
        for _, run in itertools.groupby(enumerate(missing), lambda x: x[1] - x[0] * spacing):
            keys = [origin for _, origin in run]
            span = range(keys[0], keys[-1] + 1, spacing)
            for batch_origins, window in iter_unchecked_windows(self.data, span):
                forecasts = self.data.model.predict_reference_interval(window)
                self._forecasts |= zip(batch_origins.tolist(), forecasts)

    def get_outcomes(self, origins: np.ndarray, last_step: int) -> tuple[Tensor, Tensor]:
        """Return the forecasts from loaded `origins`, and their targets as known at `last_step`."""
        start = int(origins.min())
        readings = self.data.get_readings(last_step, start)
        indices = origins[:, None] + self.data.model.config.steps - start
        actual = readings[indices.clip(max=len(readings) - 1)].take(self.data.target_columns, 2)
        actual[indices >= len(readings)] = np.nan
        forecasts = torch.stack([self._forecasts[origin] for origin in origins.tolist()])
        return forecasts, torch.from_numpy(actual)


class RecentErrors:
    """The residuals at the origins of a schedule, in the units of `ResidualPaths`.

    After the fitted data, the model forecasts again from each origin. Within the fitted data such
    errors would be in sample, so the nearest stored path of the validation span replaces them.
    """

    def __init__(self, data: PredictionInput, schedule: ErrorSchedule):
        assert data.model.residual_paths is not None
        self.schedule = schedule
        self._paths = data.model.residual_paths
        self._steps = np.array(data.model.config.steps)
        self._cache = ForecastCache(data)
        self._last_fitted_step = find_last_fitted_step(data)
        self._first_new_origin = max(self._last_fitted_step, data.min_step_count - 1)

    def load_update_points(self, origins: np.ndarray) -> list[int]:
        """Return the update point of each of `origins`, and compute the forecasts that they need."""
        schedule = self.schedule
        points = [schedule.find_update_point(origin, self._last_fitted_step) for origin in origins]
        earlier = np.concatenate([schedule.list_origins(point) for point in set(points)])
        self._cache.load_forecasts(earlier[earlier >= self._first_new_origin], schedule.spacing)
        return points

    def get_residuals(self, update_point: int) -> Tensor:
        """Return `[origin, step, sensor, variable]`, latest first. An unknown residual is NaN."""
        origins = self.schedule.list_origins(update_point)
        residuals = self._get_stored_residuals(origins, update_point)
        new_origins = origins[origins >= self._first_new_origin]
        if len(new_origins):
            outcomes = self._cache.get_outcomes(new_origins, update_point)
            residuals[: len(new_origins)] = scale_residuals(*outcomes, self._paths.min_scale)
        return residuals

    def _get_stored_residuals(self, origins: np.ndarray, update_point: int) -> Tensor:
        paths = self._paths
        nearest = paths.find_nearest_held_out(
            origins - self._last_fitted_step, self.schedule.spacing
        )
        target_steps = paths.origins.numpy()[nearest, None] + self._last_fitted_step + self._steps
        known_mask = (nearest[:, None] >= 0) & (target_steps <= update_point)
        residuals = paths.residuals[nearest].float()
        return residuals.where(torch.from_numpy(known_mask)[..., None, None], torch.nan)


def find_last_fitted_step(data: PredictionInput) -> int:
    """Return the index that the last fitted step has in the signal. It may lie outside the signal."""
    times, freq = data.signal.times, data.signal.freq
    end = data.model.schema.times[-1]
    if isinstance(freq, int):
        return int(end - times[0]) // freq
    end = parse_time(end, times)
    if get_step_length(freq) < DAY:
        return (end - times[0]) // pd.Timedelta(freq)
    earlier, later = sorted(time.tz_localize(None) for time in (times[0], end))
    step_count = len(pd.date_range(earlier, later, freq=freq)) - 1
    return step_count if end >= times[0] else -step_count

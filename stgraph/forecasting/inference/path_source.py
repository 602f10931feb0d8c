"""The residual paths from which the samples and the totals of an origin are drawn."""

import torch

from stgraph.exceptions import InsufficientDataError
from stgraph.forecasting.inference.prediction_input import PredictionInput
from stgraph.forecasting.inference.recent_errors import ForecastCache, find_last_fitted_step
from stgraph.forecasting.uncertainty.error_schedule import ErrorSchedule, count_steps_per_day
from stgraph.forecasting.uncertainty.residual_paths import MIN_PATH_COUNT, ResidualPaths

_COMPUTED_PATH_COUNT = 2 * MIN_PATH_COUNT  # for a model that has stored too few
_STRIDES = 23, 11, 5, 1  # primes, so that the origins cover all times of day
_PHASE_DIVISOR = 3  # one in this many stored paths is near enough to an origin's time of day


class PathSource:
    """Provides the model's stored paths, or else computes paths from the data up to each origin."""

    def __init__(self, data: PredictionInput):
        self.data = data
        self._sensors = data.model.schema.targets
        stored_paths = data.model.residual_paths
        self._stored_paths = stored_paths and stored_paths.fill_missing(self._sensors)
        self._last_fitted_step = find_last_fitted_step(data)
        self._cache = ForecastCache(data)

    def get_paths(self, origin: int) -> ResidualPaths:
        """Return the paths for `origin`, without missing residuals."""
        stored_count = len(self._stored_paths.residuals) if self._stored_paths else 0
        if stored_count < MIN_PATH_COUNT and (paths := self._compute_paths(origin)):
            return paths
        if self._stored_paths:
            return self._select_by_time_of_day(self._stored_paths, origin)
        first_origin = self.data.min_step_count - 1
        required_step_count = first_origin + self.data.model.config.max_horizon + MIN_PATH_COUNT
        raise InsufficientDataError(
            "This model has no stored residuals, so totals and samples compute them from the data. "
            f"That needs {required_step_count} steps before the forecast, and there are "
            f"{origin + 1}."
        )

    def _select_by_time_of_day(self, paths: ResidualPaths, origin: int) -> ResidualPaths:
        """The errors of a night do not describe those of a day."""
        day = count_steps_per_day(self.data.signal.freq)
        if day == 1 or not len(paths.origins):
            return paths
        offsets = (paths.origins + self._last_fitted_step - origin) % day
        order = offsets.minimum(day - offsets).argsort(stable=True)
        return paths.select_paths(order[: max(len(order) // _PHASE_DIVISOR, 2 * MIN_PATH_COUNT)])

    def _compute_paths(self, origin: int) -> ResidualPaths | None:
        """Backtest at the longest stride for which the data has enough origins."""
        max_horizon = self.data.model.config.max_horizon
        for stride in _STRIDES:
            schedule = ErrorSchedule(_COMPUTED_PATH_COUNT, stride, max_horizon, stride)
            origins = schedule.list_origins(
                schedule.find_update_point(origin, self._last_fitted_step)
            )
            origins = origins[origins >= self.data.min_step_count - 1]
            if len(origins) >= MIN_PATH_COUNT:
                self._cache.load_forecasts(origins, stride)
                offsets = torch.from_numpy(origins - self._last_fitted_step)
                outcomes = self._cache.get_outcomes(origins, origin)
                paths = ResidualPaths.from_forecasts(*outcomes, offsets, max_horizon)
                return paths.fill_missing(self._sensors)
        return None

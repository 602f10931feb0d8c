"""Intervals of single steps that follow the recent errors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.forecasting.inference.prediction_input import PredictionInput
from stgraph.forecasting.inference.recent_errors import RecentErrors
from stgraph.forecasting.uncertainty.error_schedule import ErrorSchedule
from stgraph.forecasting.uncertainty.residual_paths import BOUND_RESIDUAL
from stgraph.forecasting.uncertainty.width_tracking import track_width_factors


class AdaptiveIntervals:
    """Forecasts from successive batches of origins, with bounds that follow the recent errors."""

    def __init__(self, data: PredictionInput):
        self.data = data
        model = data.model
        self._errors = None
        if model.is_adaptive:
            schedule = ErrorSchedule.for_steps(data.signal.freq, model.config.max_horizon)
            self._errors = RecentErrors(data, schedule)
        self._factors: dict[int, Tensor] = {}

    def predict(self, origins: np.ndarray, window: Any, levels: list[float]) -> Tensor:
        """Return `ForecastModel.predict` for the windows at `origins`."""
        model = self.data.model
        if not levels or self._errors is None:
            return model.predict(window, levels)
        return model.predict(window, levels, width_factors=self.compute_factors(origins))

    def compute_factors(self, origins: np.ndarray) -> Tensor:
        """Return the factors of the widths, `[origin, 1, target sensor, variable]`."""
        if self._errors is None:
            return torch.ones(len(origins), 1, 1, 1)
        points = self._errors.load_update_points(origins)
        self._factors = {point: self._factors[point] for point in self._factors.keys() & points}
        for point in set(points) - self._factors.keys():
            scores = self._errors.get_residuals(point).numpy() / BOUND_RESIDUAL
            weights = np.isfinite(scores).astype("f4")
            factors = track_width_factors(scores, weights, self._find_active_series(point))
            self._factors[point] = torch.from_numpy(factors)
        return torch.stack([self._factors[point] for point in points])[:, None]

    def _find_active_series(self, update_point: int) -> np.ndarray:
        """Return the series with a recent reading, so that an empty column equals an absent one."""
        stop = max(update_point + 1, 0)
        start = max(stop - self.data.model.layout.context, 0)
        readings = self.data.quality.signal.values[start:stop].take(self.data.target_columns, 1)
        return np.isfinite(readings).any(0)

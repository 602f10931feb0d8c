"""MASE and the weighted quantile loss, which are comparable across series of any size."""

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import get_season_lengths
from stgraph.data.quality.mask import QualityMask
from stgraph.data.signal import Signal
from stgraph.forecasting.evaluation.metrics import MetricAccumulator, compute_interval_score
from stgraph.forecasting.model.forecast_model import ForecastModel

_DECILE_LEVELS = [20.0, 40.0, 60.0, 80.0]  # their bounds and the forecast are the nine deciles
_DECILE_COUNT = 9


class ScaledMetricAccumulator(MetricAccumulator):
    """Adds `mase` and `quantile_loss`, for a model that was fitted on `history`.

    Attributes:
        required_levels: The levels whose bounds `add_batch` needs: `levels`, then the deciles'.
    """

    def __init__(
        self, model: ForecastModel, history: Signal, levels: list[float], scores_deciles: bool
    ):
        schema = model.schema
        super().__init__(model.config.steps, schema.targets, schema.variables, levels)
        self.has_deciles = scores_deciles and model.has_intervals
        self.required_levels = levels + _DECILE_LEVELS if self.has_deciles else levels
        history = QualityMask(history).mask_signal()  # an overflow would shrink every scaled error
        self.seasonal_error = compute_seasonal_error(history.select(schema.targets))

    def compute_terms(self, y: Tensor, forecast: Tensor, bounds: list[Tensor]) -> dict[str, Tensor]:
        """Add the scaled error and the pinball loss."""
        terms = super().compute_terms(y, forecast, bounds)
        has_scale = self.seasonal_error > 0
        pinball_loss = terms["absolute_error"] / 2
        deciles = bounds[2 * len(self.levels) :]
        for level, lower, upper in zip(_DECILE_LEVELS, deciles[::2], deciles[1::2]):
            # The pinball losses of two bounds sum to the interval score times the tail probability.
            interval_score = compute_interval_score(y, lower, upper, level)
            pinball_loss = pinball_loss + (100 - level) / 200 * interval_score
        return terms | {
            "scaled_error": (terms["absolute_error"] / self.seasonal_error).where(has_scale, 0),
            "scaled_count": has_scale.expand_as(y),
            "pinball_loss": pinball_loss,
            "absolute_actual": y.abs(),
        }

    def compute_metrics(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """Add `mase` and `quantile_loss`."""
        quantile_loss = 2 * sums["pinball_loss"] / _DECILE_COUNT / sums["absolute_actual"]
        is_defined = (sums["absolute_actual"] > 0) & self.has_deciles
        return super().compute_metrics(sums) | {
            "mase": sums["scaled_error"] / sums["scaled_count"],
            "quantile_loss": quantile_loss.where(is_defined, torch.nan),
        }


def compute_seasonal_error(history: Signal) -> Tensor:
    """Return `[sensor, variable]`, the mean absolute change over the shortest season or one step."""
    seasons = [length for length in get_season_lengths(history.freq) if length < len(history)]
    lag = seasons[0] if seasons else 1
    change = np.abs(history.values[lag:] - history.values[:-lag])
    return torch.from_numpy(change).nanmean(0, dtype=torch.float64)

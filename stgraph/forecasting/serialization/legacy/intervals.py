"""The intervals of formats 1 and 2: residual quantiles, scaled by a log-linear model."""

import torch
from torch import Tensor

from stgraph.forecasting.serialization.legacy.signal_encoder import EncodedSteps

_DAY_SEGMENT_COUNT = 8
_QUANTILE_COUNT = 1001  # for each segment of the day
_RECENT_STEP_COUNT = 12


class LegacyIntervals:
    """Computes bounds on the CPU and in scaled units, from the tensors under `model.intervals`."""

    def __init__(
        self, tensors: dict[str, Tensor], steps_per_day: int, steps: tuple[int, ...], zero: Tensor
    ):
        self.tensors = tensors
        self.steps_per_day = steps_per_day
        self.steps = torch.tensor(steps)
        self.zero = zero

    def compute_bounds(
        self, forecast: Tensor, window: EncodedSteps, levels: list[float]
    ) -> list[Tensor]:
        """Return the lower and the upper bound of each level."""
        series_class = self.tensors["quiet"]
        quantiles = self.tensors["quantiles"]
        future_indices = self.steps + (window.readings.size(1) - 1)
        segment = window.calendar[:, future_indices, 0] * _DAY_SEGMENT_COUNT // self.steps_per_day
        segment = segment * (self.steps_per_day >= 12)
        future_baseline = window.baseline[:, future_indices]
        features = self._compute_features(forecast, window, future_baseline, segment)
        weights = self.tensors["weights"][series_class].unbind(2)
        log_scale = torch.as_tensor(sum(weight * x for weight, x in zip(weights, features)))
        scale = self.tensors["usual"] * log_scale.clamp(-6, 6).exp()
        bounds = []
        for level in levels:
            tail_index = int((100 - level) / 200 * (_QUANTILE_COUNT - 1) + 1e-6)
            positive_count = (quantiles > 0).sum(2, keepdim=True).clamp_max(tail_index)
            lower = quantiles.gather(2, 2 * tail_index - positive_count)[..., 0].clamp_max(0)
            upper = quantiles[..., -1 - tail_index].clamp_min(0)
            bounds += [forecast + scale * x.T[:, series_class][segment] for x in (lower, upper)]
        return bounds

    def _compute_features(
        self, forecast: Tensor, window: EncodedSteps, future_baseline: Tensor, segment: Tensor
    ) -> list[Tensor]:
        step_count = window.readings.size(1)
        readings = window.readings[:, -_RECENT_STEP_COUNT:]
        residual = readings - window.baseline[:, step_count - readings.size(1) : step_count]
        scales = [
            residual.diff(dim=1, prepend=residual[:, :1]).abs().mean(1, keepdim=True),
            residual.abs().mean(1, keepdim=True),
            residual[:, -1:].abs(),
            (forecast - future_baseline).abs(),
            (forecast - readings[:, -1:]).abs(),
        ]
        mean_error = self.tensors["usual"].mean(0)
        log_scales = [(scale / mean_error + 0.3).log().clamp_max(4) for scale in scales]
        step_decay = (1 / self.steps.sqrt())[:, None, None]
        clipped_forecast = forecast.clamp(-3, 3)
        return [
            torch.ones(()),
            step_decay,
            *log_scales,
            *(step_decay * log_scale for log_scale in log_scales[:3]),
            *(log_scale.mean(2, keepdim=True) for log_scale in log_scales[:4]),
            *((log_scale - 1).relu() for log_scale in (log_scales[1], log_scales[3])),
            ((forecast - self.zero).abs() + 0.05).log() - (self.zero.abs() + 0.05).log(),
            clipped_forecast,
            clipped_forecast.square(),
            window.missing_mask[:, -3:].float().mean(1, keepdim=True),
            self.tensors["by_part"][segment],
        ]

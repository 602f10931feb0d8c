"""Prediction intervals for any model, by conformalized quantile regression."""

import torch
from torch import Tensor, nn

from stgraph.data.windows.window import Layout
from stgraph.forecasting.uncertainty.interval_features import (
    STEP_FEATURE_COUNT,
    WINDOW_FEATURE_COUNT,
    IntervalFeatures,
)

QUANTILE_COUNT = 1001  # levels from 0 to 100%, in steps of 0.1

_HIDDEN_CHANNELS = 48
_MAX_LOG_WIDTH = 7.0
_INITIAL_LOG_WIDTH = 1
_GRADIENT_SHARPNESS = 3.0


class _SmoothGradientReLU(nn.Module):
    """A ReLU with the gradient of a softplus.

    The ReLU's own gradient jumps at 0, so that training would amplify rounding differences, as
    after a change of units, to several percent of a width.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return x.relu()
        value = x.detach()
        return torch.addcmul(value.relu(), x - value, (_GRADIENT_SHARPNESS * value).sigmoid_())


class IntervalModel(nn.Module):
    """Predicts each bound as `forecast ± conformal_quantile(level) * scale * width`.

    `scale` is the size of the window's recent errors and changes. A small network predicts the lower
    and the upper `width` from the step, the calendar, the age of the last reading, and the anomaly
    score and volatility of the window. Its parameters are frozen except during calibration.

    Attributes:
        mean_error: `[node, target]`, the mean absolute training error.
        feature_range: `[2, feature]`, the training range to which window features are clipped.
        conformal_quantiles: One for each level. It is empty before calibration.
    """

    mean_error: Tensor
    feature_range: Tensor
    conformal_quantiles: Tensor

    def __init__(self, layout: Layout):
        super().__init__()
        self.window_encoder = nn.Linear(WINDOW_FEATURE_COUNT, _HIDDEN_CHANNELS)
        self.step_encoder = nn.Linear(STEP_FEATURE_COUNT, _HIDDEN_CHANNELS, bias=False)
        self.mlp = nn.Sequential(
            _SmoothGradientReLU(),
            nn.Linear(_HIDDEN_CHANNELS, _HIDDEN_CHANNELS),
            _SmoothGradientReLU(),
            nn.Linear(_HIDDEN_CHANNELS, 2),
        )
        self.window_skip = nn.Linear(WINDOW_FEATURE_COUNT, 2, bias=False)
        self.step_skip = nn.Linear(STEP_FEATURE_COUNT, 2, bias=False)
        for layer in self._list_output_layers():
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.requires_grad_(False)
        self.register_buffer("mean_error", torch.zeros(layout.shape))
        self.register_buffer("feature_range", torch.zeros(2, WINDOW_FEATURE_COUNT))
        self.register_buffer("conformal_quantiles", torch.zeros(0))

    @property
    def is_calibrated(self) -> bool:
        """Whether the conformal quantiles have been set."""
        return bool(self.conformal_quantiles.numel())

    def forward(
        self, forecast: Tensor, features: IntervalFeatures, levels: list[float]
    ) -> list[Tensor]:
        """Return the lower and the upper bound of each level, in that order."""
        widths = self.predict_widths(features.window_features, features.step_features)
        lower_width, upper_width = (features.scale[..., None] * widths).unbind(4)
        bounds = []
        for level in levels:
            quantile = self.conformal_quantiles[round(level / 100 * (QUANTILE_COUNT - 1))]
            bounds += [forecast - quantile * lower_width, forecast + quantile * upper_width]
        return bounds

    def shrink_widths(self, exponent: float) -> None:
        """Raise the widths to `exponent`, up to a constant factor. At 0, all widths are equal."""
        for layer in self._list_output_layers():
            for parameter in layer.parameters():
                parameter.mul_(exponent)

    def predict_widths(self, window_features: Tensor, step_features: Tensor) -> Tensor:
        """Return `[..., 2]`: the lower and the upper width, in units of the scale."""
        window_features = window_features.clamp(*self.feature_range)
        log_width = self.mlp(
            self.window_encoder(window_features) + self.step_encoder(step_features)
        )
        log_width = log_width + self.window_skip(window_features) + self.step_skip(step_features)
        return (log_width + _INITIAL_LOG_WIDTH).clamp(-_MAX_LOG_WIDTH, _MAX_LOG_WIDTH).exp()

    def _list_output_layers(self) -> list[nn.Module]:
        return [self.mlp[-1], self.window_skip, self.step_skip]

"""A linear autoregression as the baseline."""

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.nn import LagPool
from stgraph.transforms.base import (
    Example,
    ExampleSampler,
    Transform,
    add_upstream_baseline,
    concatenate_examples,
)
from stgraph.transforms.estimators.robust_regression import RobustRegression
from stgraph.transforms.estimators.statistics import compute_moments, compute_range

_MAX_EXAMPLE_ELEMENTS = 12_000_000
# Nonstationarity rises from 0 to 1 as the standard deviation of the means of equal segments of the
# training data rises between these fractions of the standard deviation of the readings.
_SEGMENT_COUNT = 8
_STATIONARY_RATIO = 0.3
_NONSTATIONARY_RATIO = 0.6


class LinearBaseline(Transform):
    r"""Forecast each series by a regression on its window, and subtract that from the targets.

    With the lags $\ell$ of a series (`sg.nn.LagPool` of its window) and a shift $s$,

    $$
    \mathrm{baseline} = W (\ell - s) + b, \qquad x' = x - s, \qquad y' = y - s - \mathrm{baseline}.
    $$

    The regression is valid only for the levels of its training data. $s$ is 0 for a stationary series
    whose window lies within that range. The further the window lies outside it, and the more
    nonstationary the series is, the closer $s$ is to the distance of the last reading from the
    middle of the range. $W$ and $b$ are solved in closed form, and shrunk toward the solution for all
    series and toward repeating the last reading.

    Args:
        robust: Minimize the Huber loss. Otherwise minimize the squared error, which forecasts means.

    Shapes:
        Adds to `baseline`, `[batch, reach, node, target]`.

    Examples:
        >>> signal = sg.simulate(sensors=2, days=7, freq="h")
        >>> transforms = [sg.transforms.ZScore(), sg.transforms.LinearBaseline()]
        >>> model = sg.Forecaster("linear", window=6, horizon=3, transforms=transforms)
        >>> model.fit(signal, validation=0).transforms[1].regression.weight.shape
        torch.Size([2, 7, 3])
    """

    nonstationarity: Tensor
    min_level: Tensor
    max_level: Tensor
    upstream_weight: Tensor  # with which an earlier baseline stays in `baseline`

    def __init__(self, robust: bool = True):
        super().__init__()
        self.robust = robust

    def setup(self, layout: Layout) -> None:
        """Create the regression and the buffers."""
        self.layout = layout
        self.lag_pool = LagPool(layout.window)
        self.regression = RobustRegression(layout.series, self.lag_pool.length + 1, layout.reach)
        self.register_buffer("nonstationarity", torch.zeros(layout.shape))
        self.register_buffer("min_level", torch.zeros(layout.shape))
        self.register_buffer("max_level", torch.zeros(layout.shape))
        self.register_buffer("upstream_weight", torch.ones(()))

    def fit(self, rows: Window) -> Window:
        """Measure the nonstationarity of each series, and return `rows` unchanged."""
        values = rows.observed[0]
        means = torch.stack([segment.nanmean(0) for segment in values.tensor_split(_SEGMENT_COUNT)])
        std_ratio = (compute_moments(means)[1] / compute_moments(values)[1]).nan_to_num()
        ramp = (std_ratio - _STATIONARY_RATIO) / (_NONSTATIONARY_RATIO - _STATIONARY_RATIO)
        self.nonstationarity = ramp.clamp(0, 1)
        return rows

    def initialize(self, examples: ExampleSampler) -> None:
        """Record the range of the window means, and solve the regression."""

        def extract_tensors(example: Example) -> tuple[Tensor, ...]:
            has_reading = ~example.window.missing[:, -self.layout.window :].all(1)
            return self._compute_lags(example.window), example.y, has_reading

        example_count = _MAX_EXAMPLE_ELEMENTS // (self.lag_pool.length + self.layout.reach)
        lags, y, has_reading = concatenate_examples(examples(example_count), extract_tensors)
        levels = lags.mean(1).where(has_reading, torch.nan)
        self.min_level, self.max_level = (bound.nan_to_num() for bound in compute_range(levels))
        sample_weights = y.isfinite().float().mean(1).square() * has_reading
        last_value_prior = torch.zeros(self.regression.weight.shape[1:])
        last_value_prior[self.lag_pool.length - 1] = 1
        shift = self._compute_shift(lags)
        x = _build_regressors(lags - shift)
        y = (y.where(y.isfinite(), lags[:, -1:]) - shift).flatten(2).transpose(1, 2)
        self.regression.fit(x, y, sample_weights.flatten(1), last_value_prior, self.robust)

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Shift the readings, and subtract the regression's forecast from the targets."""
        lags = self._compute_lags(window)
        shift = self._compute_shift(lags)
        forecast = self.regression(_build_regressors(lags - shift))
        baseline = forecast.transpose(1, 2).unflatten(2, self.layout.shape)
        result, change = window.subtract_baseline(baseline, offset=shift)
        return add_upstream_baseline(result, window, self.upstream_weight), change

    def _compute_shift(self, lags: Tensor) -> Tensor:
        """Return the offset that moves a window into the range of the training levels."""
        level = lags.mean(1, keepdim=True)
        excess = level - level.clamp(self.min_level, self.max_level)
        relative_excess = (2 * excess.abs() / (self.max_level - self.min_level + 1e-6)).clamp_max(1)
        distance_from_middle = lags[:, -1:] - (self.min_level + self.max_level) / 2
        return excess.lerp(distance_from_middle, relative_excess.maximum(self.nonstationarity))

    def _compute_lags(self, window: Window) -> Tensor:
        return self.lag_pool(window.readings[:, -self.layout.window :].nan_to_num())


def _build_regressors(lags: Tensor) -> Tensor:
    """Return `[batch, series, lag + 1]`, with a constant as the last regressor."""
    return torch.cat([lags, torch.ones_like(lags[:, :1])], dim=1).flatten(2).transpose(1, 2)

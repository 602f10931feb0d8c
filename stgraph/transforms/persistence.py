"""A learned baseline: how much of the recent deviation from the seasonal component persists."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.nn.blocks import apply_signed_log, flatten_series, make_knot_interpolation
from stgraph.nn.ops.dropout import Dropout
from stgraph.nn.ops.products import Linear
from stgraph.transforms.base import (
    Example,
    ExampleSampler,
    Transform,
    add_upstream_baseline,
    concatenate_examples,
)
from stgraph.transforms.calendar_channels import compute_calendar_features
from stgraph.transforms.deviation_features import (
    REGRESSED_TERM_COUNT,
    DeviationFeatures,
    SeriesView,
)
from stgraph.transforms.estimators.robust_regression import RobustRegression
from stgraph.transforms.local_scale import MAX_SCALED_TARGET

_MAX_EXAMPLES = 12_000  # single-series windows on which the initial weights are solved
_MAX_EXAMPLE_ELEMENTS = 250_000  # their total number of target steps
_MIN_EXPLAINED_FRACTION = 0.1  # weights that remove less of the error are shrunk in proportion
_LEVERAGE_SCALE = 4  # in local scales; an example with a term of this size is scaled by half
_STUCK_SLOPE = 2.5  # the log odds of a stuck sensor, per unit of the log of the stuck score
_STUCK_MIDPOINT = 50.0  # the stuck score at which those log odds are 0
_CALENDAR_FEATURES = "clock", "working_day", "holiday"


class Persistence(Transform):
    r"""Forecast each series' deviation from its recent ones, and subtract that from the targets.

    The baseline at step $h$ is a weighted sum of simple terms $\phi_{kh}$: means of the last
    deviations, the same in proportion to `usual`, the return to the last reading, the effect of the
    date, and the other heads of a `Season`. The weights $w_{kh}$ come from a robust regression, and
    a small network that all sensors share adds corrections $\delta_{kh}$ for each window and step.
    A sensor that repeats one value while `usual` varies is stuck with probability $p_h$, and is then
    forecast to keep that value:

    $$
    \mathrm{baseline}_h = (1 - p_h) \sum_k (w_{kh} + \delta_{kh}) \, \phi_{kh}
    + p_h \, (x_\mathrm{last} - \mathrm{usual}_h), \qquad
    y'_h = \frac{y_h - \mathrm{baseline}_h}{1 - p_h}
    $$

    It requires a `Profile` and a `FillGaps` before it.

    Args:
        alternatives: The number of heads of a `Season` that it uses as terms.
        channels: The number of hidden channels for each step. The window encoder has twice as many.
        dropout: The dropout probability in the window encoder.
        knots: The maximum number of steps at which the corrections are computed. They are
            interpolated between these steps.

    Shapes:
        Adds to `baseline`, `[batch, reach, node, target]`, and adds its signed logarithm as a known
        channel for each target.

    Examples:
        >>> from stgraph.transforms import FillGaps, LocalScale, Persistence, Profile
        >>> transforms = [Profile(), LocalScale(), FillGaps(), Persistence(channels=8)]
        >>> signal = sg.simulate(sensors=2, days=7, freq="h")
        >>> model = sg.Forecaster("mlp", window=6, horizon=3, transforms=transforms)
        >>> model.fit(signal, max_steps=2, validation=0, progress=False).predict(signal).shape[0]
        6
    """

    node_axes: ClassVar = {}
    interpolation: Tensor  # [knot, reach]
    regression_weight: Tensor  # [term, reach]
    upstream_weight: Tensor  # with which an earlier baseline stays in `baseline`

    def __init__(
        self, alternatives: int = 4, channels: int = 48, dropout: float = 0.2, knots: int = 24
    ):
        super().__init__()
        self.alternatives = alternatives
        self.channels = channels
        self.dropout = dropout
        self.knots = knots

    def setup(self, layout: Layout) -> None:
        """Create the correction network, whose output is initially zero."""
        self.layout = layout
        self.features = DeviationFeatures(layout, self.alternatives)
        term_count = self.features.term_count
        channels = self.channels
        self.window_encoder = nn.Sequential(
            Linear(self.features.window_feature_count, 2 * channels),
            nn.SiLU(),
            Dropout(self.dropout),
            Linear(2 * channels, 2 * channels),
            nn.SiLU(),
            Dropout(self.dropout),
            Linear(2 * channels, channels),
        )
        self.calendar_encoder = nn.Sequential(
            Linear(4, channels), nn.SiLU(), Linear(channels, channels)
        )
        self.step_encoder = Linear(3, channels, bias=False)
        self.term_encoder = Linear(term_count + 1, channels)
        self.hidden = Linear(channels, channels)
        self.output = Linear(channels, term_count + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        interpolation = make_knot_interpolation(layout.reach, self.knots)
        self.register_buffer("interpolation", interpolation, persistent=False)
        self.register_buffer("regression_weight", torch.zeros(term_count, layout.reach))
        self.register_buffer("upstream_weight", torch.ones(()))

    def initialize(self, examples: ExampleSampler) -> None:
        """Solve for the weights of the terms, by one regression for each step of the horizon."""

        def extract_tensors(example: Example) -> tuple[Tensor, ...]:
            terms = self.features.compute_terms(SeriesView(example.window))
            return terms[:, :REGRESSED_TERM_COUNT].mT, flatten_series(example.y)

        example_count = min(_MAX_EXAMPLES, _MAX_EXAMPLE_ELEMENTS // self.layout.reach)
        x, y = concatenate_examples(examples(example_count), extract_tensors)
        scale = 1 + x.abs().amax(2) / _LEVERAGE_SCALE  # so that extreme windows do not dominate
        x = x / scale[..., None]
        y = y / scale
        regression = RobustRegression(self.layout.reach, REGRESSED_TERM_COUNT, output_count=1)
        prior = torch.zeros(REGRESSED_TERM_COUNT, 1)
        regression.fit(x, y.nan_to_num()[..., None], y.isfinite().float(), prior)
        explained_fraction = 1 - (y - regression(x)[..., 0]).abs().nanmean(0) / y.abs().nanmean(0)
        shrinkage = (explained_fraction / _MIN_EXPLAINED_FRACTION).nan_to_num().clamp(0, 1)
        self.regression_weight[:REGRESSED_TERM_COUNT] = shrinkage * regression.weight[..., 0].T

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Compute the baseline, add it as a channel, and subtract it from the targets."""
        series = SeriesView(window)
        terms = self.features.compute_terms(series)
        stuck_score = (series.compute_stuck_score() + 1) / _STUCK_MIDPOINT
        corrections = self._compute_corrections(series, terms, stuck_score)
        weight_correction, logit_correction = corrections[:, :-1], corrections[:, -1]
        forecast = ((self.regression_weight + weight_correction) * terms).sum(1)
        stuck_probability = (logit_correction + _STUCK_SLOPE * stuck_score.log()).sigmoid()
        forecast = forecast.lerp(series.last_value_forecast, stuck_probability)
        baseline = _unflatten_series(forecast, window)
        names = tuple(f"baseline {name}" for name in self.layout.variables)
        window = window.with_channels(Channels(names, None, apply_signed_log(baseline.detach())))
        scale = 1 - _unflatten_series(stuck_probability, window)
        result, change = window.subtract_baseline(baseline, scale=scale, limit=MAX_SCALED_TARGET)
        return add_upstream_baseline(result, window, self.upstream_weight), change

    def _compute_corrections(
        self, series: SeriesView, terms: Tensor, stuck_score: Tensor
    ) -> Tensor:
        """Return `[series, term + 1, reach]`: for the term weights, then for the stuck logit."""
        with torch.no_grad():
            step_features = torch.cat([terms, series.future_usual[:, None] / 4], dim=1)
            step_features = apply_signed_log(self._pool_to_knots(step_features))
        window_features = self.features.compute_window_features(series, stuck_score)
        h = self.term_encoder(step_features.mT) + self.window_encoder(window_features)[:, None]
        h = h.unflatten(0, (len(series.window.readings), -1))
        h = h + self._encode_time(series.window)[:, None]
        out = self.output(self.hidden(h.relu_()).relu()).flatten(0, 1).mT
        return out if out.size(2) == self.layout.reach else out @ self.interpolation

    def _pool_to_knots(self, x: Tensor) -> Tensor:
        if len(self.interpolation) == self.layout.reach:
            return x
        return nn.functional.linear(x, self.interpolation) / self.interpolation.sum(1)

    def _encode_time(self, window: Window) -> Tensor:
        """Return `[batch, knot, channel]`, from the step of the horizon and its calendar."""
        columns = compute_calendar_features(_CALENDAR_FEATURES, window.calendar, self.layout.slots)
        calendar_features = torch.stack(list(columns.values()), dim=2)[:, window.context :]
        reach = self.layout.reach
        step = torch.arange(1, reach + 1, device=window.readings.device)
        step_features = torch.stack([2 / step, step.log() - 1, 2 * step / reach - 1], dim=1)
        h = self.calendar_encoder(calendar_features) + self.step_encoder(step_features)
        return self._pool_to_knots(h.mT).mT


def _unflatten_series(x: Tensor, window: Window) -> Tensor:
    """Invert `flatten_series`."""
    batch_size, _, node_count, target_count = window.readings.shape
    return x.unflatten(0, (batch_size, node_count, target_count)).permute(0, 3, 1, 2)

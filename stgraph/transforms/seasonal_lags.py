"""Transforms that use the earlier periods without trained parameters."""

import torch
from torch import Tensor

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.periods import Period
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.transforms.base import Transform, require_field

_SUMMARY_WEIGHT = 2.0  # a single period is noisier, and has a prior weight of 1
_OTHER_DAY_TYPE_WEIGHT = 0.02
_ERROR_OFFSET = 0.1  # a weight is proportional to (relative error + offset) ** -exponent
_ERROR_EXPONENT = 3
_LEVEL_PERSISTENCE = 0.5  # the fraction of a level shift that the average assumes to persist
_LEVEL_SHIFT_BOUNDS = -1.0, 2.0  # relative to the period's level
_LEVEL_EPSILON = 0.1  # in the pipeline's units
_LEVEL_STEP_COUNTS = 1, 3, 12


class SeasonalAverage(Transform):
    r"""Subtract a weighted mean of the profile and the earlier periods: `Season` without training.

    Each period $p_k$ is moved halfway to the level of the last `layout.recent` steps, which gives
    $\tilde{p}_k$. Its weight falls with its mean absolute error $e_k$ on these steps:

    $$
    \mathrm{usual} = \frac{\sum_k w_k \tilde{p}_k}{\sum_k w_k}, \qquad
    w_k = \pi_k \left(\frac{e_k}{\bar{e}} + 0.1\right)^{-3}
    $$

    The prior $\pi_k$ is 2 for the profile and for a summary, 1 for a single period, and 0 for a
    summary that mixes working days with weekends. It is about 50 times smaller for a period of
    another day type. The transform requires a `Profile` before it, which the result replaces.

    Shapes:
        Sets `usual`, `[batch, time, node, target]`.

    Examples:
        >>> transforms = [sg.transforms.Profile(), sg.transforms.SeasonalAverage()]
        >>> signal = sg.simulate(sensors=2, days=14, freq="h")
        >>> model = sg.Forecaster("linear", horizon=3, transforms=transforms)
        >>> model.fit(signal, validation=0).predict(signal).shape[0]
        6
    """

    reads_earlier = True
    prior_weights: Tensor  # [1 + period, 1, 1, 1]

    def setup(self, layout: Layout) -> None:
        """Compute the prior weight of each period."""
        self.recent_step_count = layout.recent
        weights = torch.tensor([_SUMMARY_WEIGHT, *map(_get_prior_weight, layout.periods)])
        self.register_buffer("prior_weights", weights[:, None, None, None], persistent=False)

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Replace the profile by the weighted mean, in the readings and in the targets."""
        profile = require_field(window.usual, "usual", "SeasonalAverage")
        periods = profile[:, None]
        priors = self.prior_weights
        if window.earlier is not None and window.alike is not None:
            periods = torch.cat([periods, window.earlier], dim=1)
            same_day_type = torch.cat([torch.ones_like(window.alike[:, :1]), window.alike], dim=1)
            priors = priors * (same_day_type[..., None, None] + _OTHER_DAY_TYPE_WEIGHT)
        residuals = _compute_residuals(window, periods, self.recent_step_count)
        error = residuals.abs().nanmean(2, keepdim=True)
        relative_error = (error / error.nanmean(1, keepdim=True)).nan_to_num(1)
        weights = priors * (relative_error + _ERROR_OFFSET) ** -_ERROR_EXPONENT * periods.isfinite()
        matched = _match_level(window, periods, self.recent_step_count, epsilon=1e-9)
        adjusted = periods.lerp(matched, _LEVEL_PERSISTENCE)
        usual = (weights * adjusted.nan_to_num()).sum(1) / weights.sum(1)
        return window.subtract_seasonal(usual)


class SeasonalLags(Transform):
    r"""Add simple forecasts of each step, minus `usual`, to the network's known channels.

    The forecasts are the last reading; `usual` at the level of the last 1, 3, 12 and `layout.recent`
    steps; and each earlier period, unchanged and at the level of the recent steps. A forecast $p$ is
    moved to the level of the readings $x$ by

    $$
    \tilde{p} = p + \operatorname{clip}\left(
    \frac{\operatorname{mean}(x - p)}{\operatorname{mean} \lvert p \rvert + 0.1}, -1, 2
    \right) \lvert p \rvert.
    $$

    The channel of a period without a reading is 0. The transform also adds the undecomposed
    readings, `usual` and `spread` as channels. It requires a `Profile` before it.

    Shapes:
        The forecasts are `Channels` with `future` of `[batch, reach, node, forecast × target]`.

    Examples:
        >>> transforms = [sg.transforms.Profile(), sg.transforms.SeasonalLags()]
        >>> signal = sg.simulate(sensors=2, days=3, freq="h")
        >>> model = sg.Forecaster("linear", horizon=3, transforms=transforms)
        >>> model.fit(signal, validation=0).batch(signal).known.shape
        torch.Size([1, 3, 2, 18])
    """

    reads_earlier = True

    def setup(self, layout: Layout) -> None:
        """Store the layout, which names the periods."""
        self.layout = layout

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Append the channels. The readings and the targets are unchanged."""
        usual = require_field(window.usual, "usual", "SeasonalLags")
        past_usual, future_usual = usual.tensor_split([window.context], dim=1)
        level = window.readings + past_usual
        forecasts = {"last reading": level[:, -1:], "usual now": past_usual[:, -1:]}
        forecasts |= self._forecast_from_usual(window, usual) | self._forecast_from_periods(window)
        future = {name: (values - future_usual).nan_to_num() for name, values in forecasts.items()}
        if window.spread is not None:
            future["spread"] = window.spread[:, window.context :]
        future_values = torch.cat(list(future.values()), dim=3)
        channels = (
            Channels(self._format_names(["level"]), level, None),
            Channels(self._format_names(["usual"]), past_usual, future_usual),
            Channels(self._format_names(list(future)), None, future_values),
        )
        return window.with_channels(*channels), IDENTITY

    def _forecast_from_usual(self, window: Window, usual: Tensor) -> dict[str, Tensor]:
        forecasts = {}
        for step_count in *_LEVEL_STEP_COUNTS, self.layout.recent:
            matched = _match_level(window, usual[:, None], step_count, _LEVEL_EPSILON)
            forecasts[f"usual at the level of {step_count} steps"] = matched[:, 0, window.context :]
        return forecasts

    def _forecast_from_periods(self, window: Window) -> dict[str, Tensor]:
        if window.earlier is None or window.alike is None:
            return {}
        matched = _match_level(window, window.earlier, self.layout.recent, _LEVEL_EPSILON)
        same_day_type = window.alike[:, :, window.context :, None, None]
        forecasts = {}
        for suffix, periods in ("", window.earlier), (" at the present level", matched):
            future = periods[:, :, window.context :]
            same_type_mean = future.where(same_day_type, torch.nan).nanmean(1)
            forecasts[f"all like periods{suffix}"] = same_type_mean
            for period, values in zip(self.layout.periods, future.unbind(1)):
                forecasts[period.name + suffix] = values
        return forecasts

    def _format_names(self, prefixes: list[str]) -> tuple[str, ...]:
        return tuple(f"{prefix} {name}" for prefix in prefixes for name in self.layout.variables)


def _get_prior_weight(period: Period) -> float:
    if not period.is_summary:
        return 1.0
    # A summary that mixes working days with weekends resembles neither.
    return _SUMMARY_WEIGHT if period.is_typical else 0.0


def _get_last_steps(window: Window, step_count: int) -> slice:
    return slice(max(window.context - step_count, 0), window.context)


def _compute_residuals(window: Window, periods: Tensor, step_count: int) -> Tensor:
    """Subtract `periods`, `[batch, period, time, node, target]`, from the last readings."""
    assert window.usual is not None
    steps = _get_last_steps(window, step_count)
    readings = window.observed[:, steps] + window.usual[:, steps]
    return readings[:, None] - periods[:, :, steps]


def _match_level(window: Window, periods: Tensor, step_count: int, epsilon: float) -> Tensor:
    """Scale each period by its relative residual over the last `step_count` steps."""
    level = periods[:, :, _get_last_steps(window, step_count)].abs().nanmean(2, keepdim=True)
    mean_residual = _compute_residuals(window, periods, step_count).nanmean(2, keepdim=True)
    relative_shift = (mean_residual / (level + epsilon)).nan_to_num().clamp(*_LEVEL_SHIFT_BOUNDS)
    return periods + relative_shift * periods.abs()

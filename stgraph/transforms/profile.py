"""The seasonal profile of the training data."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.lagged_periods import take_steps
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform, add_doubt
from stgraph.transforms.estimators.seasonal_profile import (
    DAY_TYPE_COUNT,
    fit_profile,
    get_day_types,
)

# A series has no profile if it has under a week of readings and under this fraction of the maximum.
_MIN_COUNT_FRACTION = 0.5
_COLD_START_UNCERTAINTY = 0.25  # as a fraction of the level, for a series without earlier periods
_MIN_RELATIVE_SHAPE = 0.05  # relative to its mean; readings at lower times do not determine a level


class Profile(Transform):
    r"""Subtract the training data's pattern by time of day and day type.

    $$
    \mathrm{usual}_t = P[\operatorname{type}(t), \operatorname{slot}(t)], \qquad
    x'_t = x_t - \mathrm{usual}_t
    $$

    The day types are the seven weekdays and the public holiday. For steps of a week or more, the
    slot is the time of the year. $P$ is a Huber-weighted mean that is refined in four levels: all
    days, working days and days off, weekdays, and holidays. Each level adds the mean residual of its
    group, smoothed along the day and shrunk toward 0 by amounts that leave-one-day-out
    cross-validation selects.

    During training, the profile of a day leaves that day out, so that its error is as large as on
    new data. A series with too few readings has no profile and a `spread` of NaN. It falls back on
    its earlier periods, or on the mean shape of the other series.

    Attributes:
        table: $P$, `[day type, slot, node, target]`.
        spread: `[node, target]`, the mean absolute leave-one-out residual.

    Shapes:
        Adds to `usual` and fills the gaps of `spread`, both `[batch, time, node, target]`.

    Examples:
        >>> signal = sg.simulate(sensors=2, days=14, freq="h")
        >>> model = sg.Forecaster("linear", transforms=[sg.transforms.Profile()])
        >>> model.fit(signal, validation=0).transforms[0].table.shape
        torch.Size([8, 24, 2, 1])
    """

    node_axes: ClassVar = {"table": 2, "spread": 0, "leave_one_out": 1}
    fits_by_node = True
    for_unseen: ClassVar = {"table": 0.0, "spread": torch.nan}
    table: Tensor
    spread: Tensor
    upstream_weight: Tensor  # with which an earlier seasonal component stays in `usual`
    leave_one_out: Tensor | None  # [step, node, target]

    def setup(self, layout: Layout) -> None:
        """Register the buffers."""
        self.typical_period_indices = [
            index for index, period in enumerate(layout.periods) if period.is_typical
        ]
        self.register_buffer("table", torch.zeros(DAY_TYPE_COUNT, layout.slots, *layout.shape))
        self.register_buffer("spread", torch.zeros(layout.shape))
        self.register_buffer("upstream_weight", torch.ones(()))
        self.register_buffer("leave_one_out", None, persistent=False)

    def fit(self, rows: Window) -> Window:
        """Estimate the profile, and return the deviations of `rows` from it."""
        values = rows.observed[0]
        calendar = rows.first_calendar
        slot_count = self.table.size(1)
        table, leave_one_out = fit_profile(values.flatten(1), calendar, slot_count)
        self.table = table.view(self.table.shape)
        self.leave_one_out = leave_one_out.view_as(values)
        counts = values.isfinite().sum(0)
        steps_per_week = 7 * (slot_count if calendar.weekday.any() else 1)
        is_cold_start = counts < (_MIN_COUNT_FRACTION * counts.amax(0)).clamp_max(steps_per_week)
        spread = (values - self.leave_one_out).abs().nanmean(0)
        self.spread = spread.masked_fill(is_cold_start, torch.nan)
        return self(rows)[0]

    def finish(self) -> None:
        """Release the leave-one-out profile of the training steps."""
        self.leave_one_out = None

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Subtract the profile from the readings and from the targets."""
        usual = self._look_up_profile(window)
        is_cold_start = self.spread.isnan()
        if usual.device.type != "cpu" or is_cold_start.any():  # any() would synchronize a GPU
            fallback = self._compute_fallback(window, usual.masked_fill(is_cold_start, torch.nan))
            usual = fallback.where(is_cold_start, usual)
            window = add_doubt(window, is_cold_start * _estimate_uncertainty(window, usual))
        spread = self.spread.expand_as(usual)
        if window.spread is not None:
            spread = window.spread.where(window.spread == window.spread, spread)
        if window.usual is not None:  # the table is fitted to the deviations from that component
            upstream = self.upstream_weight * window.usual
            window = window.replace(usual=upstream)
            usual = usual + upstream
        return window.replace(spread=spread).subtract_seasonal(usual)

    def _look_up_profile(self, window: Window) -> Tensor:
        profile = self.table[get_day_types(window.calendar), window.calendar.slot]
        if window.rows is None or self.leave_one_out is None:
            return profile
        last_index = len(self.leave_one_out) - 1
        is_in_sample = (window.rows[:, -1:] <= last_index)[..., None, None]
        leave_one_out = take_steps(self.leave_one_out, window.rows.clamp_max(last_index))
        return leave_one_out.where(is_in_sample, profile)

    def _compute_fallback(self, window: Window, fitted_profiles: Tensor) -> Tensor:
        """Use the typical periods, or else all periods, or else the shape of `fitted_profiles`."""
        usual = _scale_mean_shape(fitted_profiles, window.observed)
        if window.earlier is None:
            return usual
        candidates = [window.earlier]
        if self.typical_period_indices:
            typical_periods = [window.earlier[:, index] for index in self.typical_period_indices]
            candidates.append(torch.stack(typical_periods, dim=1))
        for periods in candidates:
            mean = periods.nanmean(1)
            usual = mean.where(mean.isfinite(), usual)
        return usual


def _scale_mean_shape(profiles: Tensor, readings: Tensor) -> Tensor:
    """Scale the mean shape of the non-negative `profiles` to the level of each series' readings."""
    is_non_negative = profiles.amin(1, keepdim=True) >= 0
    shapes = (profiles / profiles.mean(1, keepdim=True)).where(is_non_negative, torch.nan)
    mean_shape = shapes.nanmean(2, keepdim=True)
    level = readings.nanmean(1, keepdim=True).nan_to_num()
    observed_shape = mean_shape[:, : readings.size(1)].where(readings.isfinite(), torch.nan)
    shape_level = observed_shape.nanmean(1, keepdim=True)
    return (level * mean_shape / shape_level).where(shape_level > _MIN_RELATIVE_SHAPE, level)


def _estimate_uncertainty(window: Window, usual: Tensor) -> Tensor:
    """Estimate the error of the fallback, which a series' few readings would understate."""
    level = usual.abs().mean(1, keepdim=True)
    if window.earlier is None:
        return _COLD_START_UNCERTAINTY * level * window.missing.float().mean(1, keepdim=True)
    missing_fraction = window.earlier[:, :, window.context :].isnan().float().mean((1, 2))[:, None]
    return _COLD_START_UNCERTAINTY * level * missing_fraction.square()

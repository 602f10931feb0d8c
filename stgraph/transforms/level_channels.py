"""The level of each series as input channels."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.transforms.base import Transform

_MAX_LEVEL = 30.0  # in mean absolute deviations
_MAX_LOG_SCALE = 5.0


class LevelChannels(Transform):
    r"""Add the level and the local scale, which the earlier transforms remove, as input channels.

    The same deviation has other consequences near a limit, such as the free-flow speed of a road.
    With the mean $\mu$ and the mean absolute deviation $d$ of a series in the training data,

    $$
    z(v) = \frac{\mathrm{unit} \cdot v - \mu}{d}, \qquad
    \mathrm{scale} = \log \frac{\mathrm{unit}}{d}.
    $$

    The channel `level` is $z$ of `usual + readings`, and over the horizon of `usual + baseline`. The
    channel `usual level` is $z$ of `usual`. All are 0 for a series that was constant or not fitted.

    Shapes:
        Adds two known channels and one past channel for each target.

    Examples:
        >>> signal = sg.simulate(sensors=2, days=3, freq="h")
        >>> model = sg.Forecaster("last", transforms=[sg.transforms.LevelChannels()])
        >>> model.fit(signal, validation=0).batch(signal).x.size(3)
        4
    """

    node_axes: ClassVar = {"center": 0, "dispersion": 0}
    for_unseen: ClassVar = {"center": torch.nan, "dispersion": torch.nan}
    center: Tensor  # [node, target]
    dispersion: Tensor

    def setup(self, layout: Layout) -> None:
        """Register the buffers."""
        self.variables = layout.variables
        self.register_buffer("center", torch.zeros(layout.shape))
        self.register_buffer("dispersion", torch.ones(layout.shape))

    def fit(self, rows: Window) -> Window:
        """Measure the mean and the dispersion of each series, and return `rows` unchanged."""
        levels = rows.unit * (rows.observed if rows.usual is None else rows.observed + rows.usual)
        self.center = levels[0].nanmean(0)
        dispersion = (levels[0] - self.center).abs_().nanmean(0)
        is_constant = ~(dispersion > 1e-6 * self.center.abs())
        self.dispersion = dispersion.masked_fill(is_constant, torch.nan)
        return rows

    @torch.no_grad()
    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Append the channels. The targets are unchanged."""
        batch_size, context, *series_shape = window.readings.shape
        zeros = window.readings.new_zeros(batch_size, window.calendar.slot.size(1), *series_shape)
        usual = zeros if window.usual is None else window.usual
        baseline = zeros[:, context:] if window.baseline is None else window.baseline
        level = usual + torch.cat([window.readings, baseline], dim=1)
        log_scale = (window.unit / self.dispersion).log().clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
        return window.with_channels(
            Channels.known(self._list_names("level"), self._standardize(level, window), context),
            Channels.known(
                self._list_names("usual level"), self._standardize(usual, window), context
            ),
            Channels(self._list_names("scale"), log_scale.nan_to_num() + zeros[:, :context], None),
        ), IDENTITY

    def _standardize(self, values: Tensor, window: Window) -> Tensor:
        scores = (window.unit * values - self.center) / self.dispersion
        return scores.clamp(-_MAX_LEVEL, _MAX_LEVEL).nan_to_num()

    def _list_names(self, prefix: str) -> tuple[str, ...]:
        return tuple(f"{prefix} {name}" for name in self.variables)

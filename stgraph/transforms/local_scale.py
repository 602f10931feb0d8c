"""Normalization of each window by its own dispersion."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform

MAX_SCALED_TARGET = 30.0  # in local scales; it bounds the targets of a network with a custom loss
_OFFSET_WEIGHT = 0.1  # so that a constant deviation is at most about 10 after scaling
_MAX_SPREAD_RATIO = 4.0  # spread over the dispersion of the context, which is typically about 1.5
_MIN_RELATIVE_SCALE = 1e-4  # as a fraction of the level; the scale of a constant series


class LocalScale(Transform):
    r"""Divide each window by the current dispersion of its series, so that sensors are comparable.

    The scale is the mean of two estimates. One is the mean absolute deviation $m$ of the last
    `layout.recent` readings $x$. The other is the mean $\bar{s}$ of `spread`, the dispersion at these
    times on earlier days:

    $$
    m = \operatorname{mean} \lvert x - \bar{x} \rvert + 0.1 \, \lvert \bar{x} \rvert, \qquad
    \mathrm{scale} = \frac{m + \bar{s}}{2} + 10^{-4} \, \mathrm{level}
    $$

    The term $0.1 \, \lvert \bar{x} \rvert$ applies only if $x$ is a deviation from `usual`. If only
    one estimate exists, it replaces the mean of the two, and if neither does, the dispersion of the
    training data. `spread` is first reduced to at most $4 m$ over the recent steps, because it is
    outdated after a level shift. Scaled targets are clipped to ±30.

    Shapes:
        The scale is `[batch, 1, node, target]`, and `unit` is multiplied by it.

    Examples:
        >>> transform = sg.transforms.LocalScale()
        >>> transform.setup(sg.transforms.Layout(1, ("flow",), 4, context=4, recent=4, reach=1, slots=1))
        >>> readings = torch.tensor([-5.0, 5.0, -5.0, 5.0]).view(1, 4, 1, 1)
        >>> window, _ = transform(sg.transforms.Window.from_readings(readings, reach=1))
        >>> window.readings.flatten().round(), window.unit.round().item()
        (tensor([-1.,  1., -1.,  1.]), 5.0)
    """

    node_axes: ClassVar = {"training_dispersion": 0}
    for_unseen: ClassVar = {"training_dispersion": None}
    training_dispersion: Tensor  # [node, target]

    def setup(self, layout: Layout) -> None:
        """Store the number of steps from which the scale is estimated, and register the buffer."""
        self.recent_step_count = layout.recent
        self.register_buffer("training_dispersion", torch.zeros(layout.shape))

    def fit(self, rows: Window) -> Window:
        """Measure the mean absolute deviation of each series, and return `rows` unchanged."""
        values = rows.observed[0]
        self.training_dispersion = (values - values.nanmean(0)).abs_().nanmean(0).nan_to_num()
        return rows

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Divide the windows and the targets by the local scale."""
        recent_steps = slice(window.context - self.recent_step_count, window.context)
        readings = window.observed[:, recent_steps].detach()
        mean = readings.nanmean(1, keepdim=True)
        dispersion = (readings - mean).abs().nanmean(1, keepdim=True)
        level = window.readings[:, -1:].detach().nan_to_num().abs()
        if window.usual is not None:
            level = level + window.usual.detach().abs().mean(1, keepdim=True)
            dispersion = dispersion + _OFFSET_WEIGHT * mean.abs()
        if window.spread is not None:
            recent_spread = window.spread[:, recent_steps].nanmean(1, keepdim=True)
            reduction = (_MAX_SPREAD_RATIO * dispersion / recent_spread).nan_to_num(1).clamp_max(1)
            spread = window.spread * reduction
            window = window.replace(spread=spread)
            dispersion = torch.stack([dispersion, spread.nanmean(1, keepdim=True)]).nanmean(0)
        dispersion = dispersion.where(~dispersion.isnan(), self.training_dispersion)
        scale = dispersion.nan_to_num() + _MIN_RELATIVE_SCALE * level + 1e-12
        return window.apply_scaling(0.0, scale, limit=MAX_SCALED_TARGET)

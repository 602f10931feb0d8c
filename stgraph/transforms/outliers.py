"""Damping of isolated outliers."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform

_OUTLIER_FRACTION = 0.005  # the fraction of the training differences that may be faults
_THRESHOLD_FACTOR = 2.0  # times the largest expected jump


class DampOutliers(Transform):
    r"""Move an isolated outlier toward the median of itself and its two neighbors in time.

    Let $m_t$ be that median, $R$ its range over the context, and $q$ the 99.5% quantile of the
    series' absolute differences in training. With the threshold $\tau = 2 \max(R, q)$,

    $$
    x'_t = x_t + \lambda_t (m_t - x_t), \qquad
    \lambda_t = \operatorname{clip}\left(\frac{\lvert x_t - m_t \rvert}{\tau} - 1, 0, 1\right).
    $$

    Among readings of 5 to 15, a reading of 25 is unchanged, and one of 9999 is replaced.

    Shapes:
        `readings` stays `[batch, context, node, target]`.

    Examples:
        >>> transform = sg.transforms.DampOutliers()
        >>> transform.setup(sg.transforms.Layout(1, ("flow",), 6, context=6, recent=6, reach=1, slots=1))
        >>> readings = torch.tensor([5.0, 6.0, 9999.0, 8.0, 15.0, 9.0]).view(1, 6, 1, 1)
        >>> transform(sg.transforms.Window.from_readings(readings))[0].readings.flatten()
        tensor([ 5.,  6.,  8.,  8., 15.,  9.])
    """

    node_axes: ClassVar = {"jump_quantile": 0}
    fits_by_node = True
    for_unseen: ClassVar = {"jump_quantile": 0.0}
    jump_quantile: Tensor

    def setup(self, layout: Layout) -> None:
        """Register the buffer."""
        self.register_buffer("jump_quantile", torch.zeros(layout.shape))

    def fit(self, rows: Window) -> Window:
        """Estimate the quantile of each series' differences, and return `rows` unchanged."""
        jumps = rows.readings[0].diff(dim=0).abs().nan_to_num()
        rank = 1 + int(_OUTLIER_FRACTION * len(jumps))
        self.jump_quantile = jumps.topk(rank, dim=0).values[-1]
        return rows

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Damp the outliers in `readings`. The targets are unchanged."""
        if window.context < 3:
            return window, IDENTITY
        readings = window.readings
        median = apply_median_filter(readings)
        maximum = median.nan_to_num(-torch.inf).amax(1, keepdim=True)
        minimum = median.nan_to_num(torch.inf).amin(1, keepdim=True)
        threshold = _THRESHOLD_FACTOR * self.jump_quantile.maximum(maximum - minimum) + 1e-12
        damping = ((readings - median).abs() / threshold - 1).clamp(0, 1).nan_to_num()
        damped = readings.lerp(median, damping).where(damping > 0, readings)
        return window.replace(readings=damped), IDENTITY


def apply_median_filter(x: Tensor) -> Tensor:
    """Return the running median of three steps along dimension 1, repeated at both ends."""
    previous, current, following = x[:, :-2], x[:, 1:-1], x[:, 2:]
    median = following.clamp(previous.minimum(current), previous.maximum(current))
    return torch.cat([median[:, :1], median, median[:, -1:]], dim=1)

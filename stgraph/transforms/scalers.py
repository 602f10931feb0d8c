"""Scalers whose statistics are fixed by the fit."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform
from stgraph.transforms.estimators.statistics import compute_moments, compute_range


class Scaler(Transform):
    """The base class of the transforms `(x - center) / scale` with fitted statistics."""

    node_axes: ClassVar = {"center": 0, "scale": 0}
    center: Tensor
    scale: Tensor

    def __init__(self, per_sensor: bool = True):
        super().__init__()
        self.per_sensor = per_sensor
        self.fits_by_node = per_sensor

    def setup(self, layout: Layout) -> None:
        """Register the buffers."""
        self.register_buffer("center", torch.zeros(layout.shape))
        self.register_buffer("scale", torch.ones(layout.shape))

    def compute_statistics(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the center and the scale over the first dimension. NaN is missing."""
        raise NotImplementedError

    def fit(self, rows: Window) -> Window:
        """Compute the statistics, and return the scaled `rows`."""
        values = rows.observed[0]
        if not self.per_sensor:
            values = values.flatten(0, 1)[:, None]
        center, scale = map(_fill_with_node_median, self.compute_statistics(values))
        is_constant = scale <= 1e-6 * center.abs()
        self.center.copy_(center)
        self.scale.copy_(scale.where(~is_constant, center.abs().where(center != 0, 1)))
        return self(rows)[0]

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Scale the windows and the targets."""
        return window.apply_scaling(self.center, self.scale)


class ZScore(Scaler):
    r"""Standardize the readings with the training mean $\mu$ and standard deviation $\sigma$.

    $$
    x' = \frac{x - \mu}{\sigma}
    $$

    A constant series is divided by $\lvert \mu \rvert$, or by 1 if that is 0. A sensor without a
    training reading uses the median statistics of the others.

    Args:
        per_sensor: Whether each sensor has its own statistics. If not, they are pooled by target.

    Shapes:
        The statistics are `[node, target]`, and `unit` is multiplied by $\sigma$.

    Examples:
        >>> scaler = sg.transforms.ZScore()
        >>> scaler.setup(sg.transforms.Layout(1, ("flow",), 2, context=2, recent=2, reach=1, slots=1))
        >>> rows = sg.transforms.Window.from_readings(torch.tensor([10.0, 30.0]).view(1, 2, 1, 1))
        >>> scaler.fit(rows).readings.flatten()
        tensor([-1.,  1.])
    """

    def compute_statistics(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation over the first dimension."""
        return compute_moments(values)


class MinMax(Scaler):
    r"""Map the range of the training readings to $[0, 1]$.

    $$
    x' = \frac{x - x_{\min}}{x_{\max} - x_{\min}}
    $$

    Constant series and sensors without a training reading are handled as in `ZScore`.

    Args:
        per_sensor: Whether each sensor has its own range. If not, it is pooled by target.

    Shapes:
        The statistics are `[node, target]`, and `unit` is multiplied by the range.

    Examples:
        >>> scaler = sg.transforms.MinMax()
        >>> scaler.setup(sg.transforms.Layout(1, ("flow",), 3, context=3, recent=3, reach=1, slots=1))
        >>> rows = sg.transforms.Window.from_readings(torch.tensor([10.0, 15.0, 30.0]).view(1, 3, 1, 1))
        >>> scaler.fit(rows).readings.flatten()
        tensor([0.0000, 0.2500, 1.0000])
    """

    def compute_statistics(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the minimum and the range over the first dimension."""
        minimum, maximum = compute_range(values)
        return minimum, maximum - minimum


def _fill_with_node_median(statistic: Tensor) -> Tensor:
    return statistic.where(statistic.isfinite(), statistic.nanmedian(0).values).nan_to_num()

"""Standardization of the covariates."""

from typing import ClassVar, Self

import torch
from torch import Tensor

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform
from stgraph.transforms.estimators.statistics import compute_moments, compute_range
from stgraph.transforms.input_usage import InputUsage

_CLIP_MARGIN = 0.25  # as a fraction of the training range, on either side


class ScaleInputs(Transform):
    r"""Standardize numeric covariates. Binary and categorical covariates stay 0 and 1.

    With the training mean $\mu$, standard deviation $\sigma$ and range $r = u_{\max} - u_{\min}$ of
    a channel,

    $$
    u' = \frac{\operatorname{clip}(u, u_{\min} - r / 4, u_{\max} + r / 4) - \mu}{\sigma}.
    $$

    A missing value becomes 0.

    Args:
        clip: Whether to clip. If a price was 40 to 60 in training, 500 is clipped to 65, and a
            covariate that was constant in training has no effect.

    Shapes:
        Each of `inputs` keeps its shape, `[batch, steps, node or 1, channel]`.

    Examples:
        >>> signal = sg.simulate(sensors=2, days=2, freq="h").to_frame()
        >>> price = pd.DataFrame({"price": [40.0, 60.0] * 24}, signal.index)
        >>> model = sg.Forecaster("last", window=4, horizon=1, transforms=[sg.transforms.ScaleInputs()])
        >>> model = model.fit(signal, covariates=price, past="price", validation=0)
        >>> model.batch(signal, covariates=price).x[0, :, 0, 1]
        tensor([ 1., -1.,  1., -1.])
    """

    node_axes: ClassVar = {}
    fits_by_node = True
    statistics: Tensor  # [4, channel]: center, scale, and the two bounds after scaling

    def __init__(self, clip: bool = True):
        super().__init__()
        self.clip = clip

    def setup(self, layout: Layout) -> None:
        """Register the buffer, which stays empty without covariates."""
        self.register_buffer("statistics", torch.zeros(0))

    def fit(self, rows: Window) -> Window:
        """Compute each channel's statistics over all steps and nodes, and return the scaled `rows`."""
        statistics = [
            _compute_statistics(covariate.past.flatten(0, 2))
            for covariate in rows.inputs
            if covariate.past is not None
        ]
        if statistics:
            self.statistics = torch.cat(statistics, dim=1)
        return self(rows)[0]

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Scale `inputs`. The readings and the targets are unchanged."""
        if not window.inputs:
            return window, IDENTITY
        widths = [len(covariate.names) for covariate in window.inputs]
        inputs = tuple(
            covariate._replace(
                past=self._scale_values(covariate.past, statistics),
                future=self._scale_values(covariate.future, statistics),
            )
            for covariate, statistics in zip(window.inputs, self.statistics.split(widths, dim=1))
        )
        return window.replace(inputs=inputs), IDENTITY

    def merge_inputs(self, earlier: Self, usage: InputUsage) -> None:
        """A category or an event that has varied keeps its statistics, so that it is not clipped."""
        if self.statistics.size(-1) != len(usage.is_old):  # an earlier transform replaced `inputs`
            return
        old = usage.insert_channels(earlier.statistics, self.statistics)
        has_varied = old[3] > old[2]
        merged = old.where(has_varied, self.statistics)
        earlier.statistics = merged.where(usage.is_discrete, old)
        self.statistics = merged.where(usage.is_discrete, self.statistics)

    def _scale_values(self, values: Tensor | None, statistics: Tensor) -> Tensor | None:
        if values is None:
            return None
        center, scale, lower_bound, upper_bound = statistics
        values = ((values - center) / scale).nan_to_num()
        return values.clamp(lower_bound, upper_bound) if self.clip else values


def _compute_statistics(values: Tensor) -> Tensor:
    is_binary = ((values == 0) | (values == 1) | values.isnan()).all(0)
    mean, std = compute_moments(values)
    center = mean.masked_fill(is_binary, 0)
    scale = std.masked_fill(is_binary | (std == 0), 1)
    minimum, maximum = ((bound - center) / scale for bound in compute_range(values))
    margin = _CLIP_MARGIN * (maximum - minimum)
    return torch.stack([center, scale, minimum - margin, maximum + margin]).nan_to_num()

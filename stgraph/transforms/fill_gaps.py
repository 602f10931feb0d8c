"""Causal filling of the gaps in a window."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.transforms.base import Transform


class FillGaps(Transform):
    r"""Fill each gap with the exponentially smoothed level $s_t$ of the readings before it.

    $$
    s_t = \begin{cases}
    \alpha x_t + (1 - \alpha) s_{t-1} & \text{if } x_t \text{ is observed} \\
    s_{t-1} & \text{otherwise}
    \end{cases}
    $$

    The initial state is the window's first value: its first reading, or the last reading before it
    if it starts in a gap. After a seasonal component has been subtracted, a window that starts in a
    gap starts from a deviation of 0.

    Args:
        alpha: The smoothing factor $\alpha$. With 1, a gap holds the previous reading.
        mark: Whether to add a channel for each target that is 1 in gaps.

    Shapes:
        `readings` stays `[batch, context, node, target]`, and has no NaN afterward.

    Examples:
        >>> readings = torch.tensor([2.0, 4.0, torch.nan, 8.0]).view(1, 4, 1, 1)
        >>> window, _ = sg.transforms.FillGaps()(sg.transforms.Window.from_readings(readings))
        >>> window.readings.flatten()
        tensor([2., 4., 3., 8.])
    """

    node_axes: ClassVar = {}

    def __init__(self, alpha: float = 0.5, mark: bool = False):
        super().__init__()
        self.alpha = alpha
        self.mark = mark

    def setup(self, layout: Layout) -> None:
        """Name the mask channels."""
        self.channel_names = tuple(f"missing {name}" for name in layout.variables)

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Fill the gaps in `readings`. `missing` and the targets are unchanged."""
        readings = window.readings
        missing = window.missing
        if readings.device.type != "cpu" or missing.any():  # any() would synchronize a GPU
            first_index = readings.isnan().sum(1, keepdim=True).clamp_max(window.context - 1)
            initial_state = readings.gather(1, first_index).nan_to_num()
            if window.usual is not None:
                initial_state = initial_state.masked_fill(missing[:, :1], 0)
            smoothed = self._smooth_readings(window, initial_state)
            window = window.replace(readings=readings.where(~missing, smoothed))
        if self.mark:
            mask_channels = Channels(self.channel_names, missing.to(readings.dtype), None)
            window = window.with_channels(mask_channels)
        return window, IDENTITY

    def _smooth_readings(self, window: Window, initial_state: Tensor) -> Tensor:
        """Evaluate the recurrence by a parallel prefix scan, in `log2(context)` passes."""
        weight = self.alpha * ~window.missing
        state = weight * window.readings.nan_to_num()
        decay = 1 - weight
        shift = 1
        while shift < window.context:
            padding = 0, 0, 0, 0, shift, 0
            state = state + decay * pad(state[:, :-shift], padding)
            decay = decay * pad(decay[:, :-shift], padding, value=1)
            shift *= 2
        return torch.addcmul(state, decay, initial_state)

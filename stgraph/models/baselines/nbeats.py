"""N-BEATS and N-HiTS: doubly residual stacks of perceptrons."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph.nn import Spec


class Block(nn.Module):
    """Compute a backcast and an interpolated forecast from the max-pooled window."""

    def __init__(self, spec: Spec, hidden: int, layers: int, pooling: int, coarseness: int):
        super().__init__()
        self.horizon = spec.horizon
        self.knot_count = math.ceil(spec.horizon / coarseness)
        self.pool = nn.MaxPool1d(pooling, ceil_mode=True) if pooling > 1 else nn.Identity()
        pooled_steps = math.ceil(spec.window / pooling)
        input_size = spec.in_channels * pooled_steps + spec.horizon * spec.known_channels
        self.body = nn.Sequential()
        for in_features in [input_size] + [hidden] * (layers - 1):
            self.body.extend([nn.Linear(in_features, hidden), nn.ReLU()])
        self.backcast = nn.Linear(hidden, spec.in_channels * spec.window)
        self.forecast = nn.Linear(hidden, spec.out_channels * self.knot_count)

    def forward(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the backcast of `[batch, channel, window]`, and `[batch, target, horizon]`."""
        h = self.body(torch.cat([self.pool(x).flatten(1), known.flatten(1)], dim=1))
        forecast = self.forecast(h).unflatten(1, (-1, self.knot_count))
        if self.knot_count < self.horizon:
            forecast = nn.functional.interpolate(forecast, self.horizon, mode="linear")
        return self.backcast(h).view_as(x), forecast


class NHiTS(nn.Module):
    """Stack doubly residual blocks that pool their input and interpolate their output.

    From Challu et al. (AAAI 2023). Each block works at its own sampling rate.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of each block.
        layers: The number of layers of each block.
        pooling: For each block, the number of input steps that are pooled into one.
        coarseness: For each block, the number of output steps per interpolation knot.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.NHiTS.wraps(spec, pooling=(4, 1), coarseness=(3, 1))
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(
        self,
        spec: Spec,
        hidden: int = 64,
        layers: int = 2,
        pooling: Sequence[int] = (2, 2, 1),
        coarseness: Sequence[int] = (4, 2, 1),
    ):
        super().__init__()
        rates = zip(pooling, coarseness, strict=True)
        self.blocks = nn.ModuleList(Block(spec, hidden, layers, *rate) for rate in rates)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the sum of the blocks' forecasts, `[batch, horizon, target]`."""
        residual = x.flip(1).mT.contiguous()  # reversed, so that pooling is aligned to the origin
        forecasts = []
        for block in self.blocks:
            backcast, forecast = block(residual, known)
            residual = residual - backcast
            forecasts.append(forecast)
        return torch.stack(forecasts).sum(0).mT


class NBeats(NHiTS):
    r"""Stack generic N-BEATS blocks, which subtract a backcast and add a partial forecast.

    From Oreshkin et al. (ICLR 2020).

    $$
    (\hat x_l, \hat y_l) = \mathrm{Block}_l(x_l), \qquad x_{l+1} = x_l - \hat x_l, \qquad
    \hat y = \sum_l \hat y_l
    $$

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of each block.
        layers: The number of layers of each block.
        blocks: The number of blocks.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.NBeats.wraps(spec, blocks=2)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 64, layers: int = 4, blocks: int = 3):
        super().__init__(spec, hidden, layers, pooling=[1] * blocks, coarseness=[1] * blocks)

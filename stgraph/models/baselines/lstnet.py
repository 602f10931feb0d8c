"""LSTNet: convolutional, recurrent, recurrent-skip and autoregressive components."""

import torch
from torch import Tensor, nn

from stgraph.nn import SequenceHead, Spec

_KERNEL_SIZE = 6  # as in the paper


class LSTNet(nn.Module):
    """Combine a convolution over all series, a GRU, a periodic skip GRU and a linear highway.

    From Lai et al. (SIGIR 2018).

    Args:
        spec: The sizes of the data.
        channels: The number of filters of the convolution.
        hidden: The hidden size of the GRU.
        skip: The period in steps. By default a day, or half the window if that is shorter.
        skip_hidden: The hidden size of the skip GRU.
        dropout: The dropout probability after the convolution and of the final states.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.LSTNet.wraps(spec, skip=4)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(
        self,
        spec: Spec,
        channels: int = 64,
        hidden: int = 64,
        skip: int | None = None,
        skip_hidden: int = 5,
        dropout: float = 0.2,
    ):
        super().__init__()
        kernel_size = min(_KERNEL_SIZE, spec.window)
        default_skip = max(1, min(spec.steps_per_day, spec.window // 2))
        self.out_channels = spec.out_channels
        self.skip = min(skip or default_skip, spec.window)
        self.conv = nn.Sequential(
            nn.ZeroPad1d((kernel_size - 1, 0)),
            nn.Conv1d(spec.in_channels, channels, kernel_size),
            nn.ReLU(),
        )
        self.gru = nn.GRU(channels, hidden, batch_first=True)
        self.skip_gru = nn.GRU(channels, skip_hidden, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.head = SequenceHead(spec, hidden + self.skip * skip_hidden)
        self.highway = nn.Linear(spec.window, spec.horizon)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        h = self.dropout(self.conv(x.mT)).mT
        periods = h[:, h.size(1) % self.skip :].unflatten(1, (-1, self.skip))
        skip_state = self.skip_gru(periods.transpose(1, 2).flatten(0, 1))[0][:, -1]
        state = torch.cat([self.gru(h)[0][:, -1], skip_state.reshape(h.size(0), -1)], dim=1)
        forecast = self.head(self.dropout(state), known)
        return forecast + self.highway(x[..., : self.out_channels].mT).mT

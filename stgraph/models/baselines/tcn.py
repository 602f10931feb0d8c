"""TCN: dilated causal convolutions."""

import torch
from torch import Tensor, nn

from stgraph.nn import SequenceHead, Spec, TemporalConv, pad_window


class WeightNormConv(TemporalConv):
    """A `TemporalConv` with weight normalization. Torch's parametrization cannot be pickled."""

    def __init__(self, channels: int, kernel_size: int):
        super().__init__(channels, channels, kernel_size)
        direction = self.weight
        del self._parameters["weight"]
        self.magnitude = nn.Parameter(torch.norm_except_dim(direction.detach()))
        self.direction = direction

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The kernel. While the base class is constructed, it is still a parameter."""
        if (parameter := self._parameters.get("weight")) is not None:
            return parameter
        return torch._weight_norm(self.direction, self.magnitude)


class TCN(nn.Module):
    """Stack residual blocks of two weight-normalized causal convolutions, doubling the dilation.

    From Bai, Kolter and Koltun (2018). There are as many blocks as it takes to cover the window.
    The output layer reads only the last step, so each block drops every second step in place of
    doubling its dilation, which gives the same result.

    Args:
        spec: The sizes of the data.
        channels: The number of channels of each convolution.
        kernel_size: The kernel size of each convolution.
        dropout: The dropout probability after each convolution.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.TCN.wraps(spec, channels=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, channels: int = 32, kernel_size: int = 2, dropout: float = 0.0):
        super().__init__()
        self.padding = 2 * (kernel_size - 1)
        self.blocks = nn.ModuleList()
        while not self.blocks or self.padding * (2 ** len(self.blocks) - 1) + 1 < spec.window:
            block = nn.Sequential()
            for _ in range(2):
                conv = WeightNormConv(channels, kernel_size)
                block.extend([conv, nn.ReLU(), nn.Dropout(dropout)])
            self.blocks.append(block)
        self.input = TemporalConv(spec.in_channels, channels)
        self.head = SequenceHead(spec, channels)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        h = self.input(x[:, :, None])
        for block in self.blocks:
            h = (h + block(pad_window(h, h.size(1) + self.padding))).relu()
            h = h[:, (h.size(1) - 1) % 2 :: 2]  # every second step, ending at the last
        return self.head(h[:, -1, 0], known)

"""ConvLSTM: an LSTM on a grid."""

import torch
from torch import Tensor, nn

from stgraph.nn import Spec


class ConvLSTM(nn.Module):
    """Run an LSTM whose gates are convolutions over the grid, and forecast from its final state.

    From Shi et al. (NeurIPS 2015).

    Args:
        spec: The sizes of the data.
        hidden: The number of hidden channels.
        kernel_size: The height and width of the convolution kernel.

    Shapes:
        `[batch, window, in_channels, row, col], [batch, horizon, known_channels, row, col]
        -> [batch, horizon, target, row, col]`

    Examples:
        >>> cells = torch.cartesian_prod(torch.arange(2), torch.arange(4))
        >>> spec = sg.Spec(8, 1, known_channels=0, out_channels=1, window=6, horizon=3, cells=cells)
        >>> module = sg.models.ConvLSTM.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 6, 1, 2, 4), torch.zeros(5, 3, 0, 2, 4)).shape
        torch.Size([5, 3, 1, 2, 4])
    """

    def __init__(self, spec: Spec, hidden: int = 16, kernel_size: int = 3):
        super().__init__()
        self.hidden = hidden
        self.horizon = spec.horizon
        self.gates = nn.Conv2d(spec.in_channels + hidden, 4 * hidden, kernel_size, padding="same")
        self.head = nn.Conv2d(
            hidden + spec.horizon * spec.known_channels, spec.horizon * spec.out_channels, 1
        )

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target, row, col]`."""
        h = x.new_zeros(x.size(0), self.hidden, *x.shape[3:])
        cell_state = torch.zeros_like(h)
        for frame in x.unbind(1):
            gates = self.gates(torch.cat([frame, h], dim=1))
            input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
            retained = forget_gate.sigmoid() * cell_state
            cell_state = retained + input_gate.sigmoid() * candidate.tanh()
            h = output_gate.sigmoid() * cell_state.tanh()
        forecast = self.head(torch.cat([h, known.flatten(1, 2)], dim=1))
        return forecast.unflatten(1, (self.horizon, -1))

"""DCRNN: an encoder-decoder of diffusion-convolutional GRUs."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.nn import Batch, DiffusionConv, GraphGRUCell, Spec, masked_mean
from stgraph.nn.recurrent import split_steps, stack_steps
from stgraph.nn.shared_graph import SharedGraph

_PAPER_BATCH_SIZE = 64  # the paper's sampling schedule counts batches of this size


class DCRNN(nn.Module):
    r"""Encode the window and decode the horizon with GRUs built from diffusion convolutions.

    From Li et al. (ICLR 2018). Training uses scheduled sampling: after $i$ batches of 64 windows,
    the decoder's input is the true previous value with probability

    $$
    \frac{\tau}{\tau + e^{i / \tau}}.
    $$

    On a dynamic graph, the edge weights of the last input step are used.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of each cell.
        layers: The number of cells in the encoder, and in the decoder.
        depth: The number of diffusion steps in each direction.
        decay: The constant $\tau$ of the sampling schedule.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("dcrnn", horizon=3, hidden=8)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    trained_window_count: Tensor

    def __init__(
        self, spec: Spec, hidden: int = 64, layers: int = 2, depth: int = 2, decay: float = 2000.0
    ):
        super().__init__()
        self.out_channels = spec.out_channels
        self.decay = decay
        self.encoder = _stack_cells(spec.in_channels, hidden, layers, depth)
        self.decoder = _stack_cells(spec.out_channels + spec.known_channels, hidden, layers, depth)
        self.output = nn.Linear(hidden, spec.out_channels)
        self.register_buffer("trained_window_count", torch.zeros((), dtype=torch.long))

    def forward(self, batch: Batch, y: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """Forecast the horizon, with scheduled sampling if `y` and `mask` are passed.

        Args:
            batch: The input.
            y: The targets, `[batch, horizon, node, target]`.
            mask: Which elements of `y` are observed.

        Returns:
            The forecast, `[batch, horizon, node, target]`.
        """
        graph = SharedGraph(batch.edge_index, batch.edge_weight)
        states: list[Tensor | None] = [None] * len(self.encoder)

        def advance_cells(cells: nn.ModuleList, h: Tensor) -> Tensor:
            for index, cell in enumerate(cells):
                h = cell(h, graph, h=states[index])
                states[index] = h
            return h.transpose(0, 1)  # node-major, as in memory

        for x in split_steps(batch.x):
            advance_cells(self.encoder, x)
        previous = x.new_zeros(x.size(1), x.size(0), self.out_channels)
        outputs = []
        for step, known in enumerate(split_steps(batch.known)):
            x = torch.cat([previous, known.transpose(0, 1)], dim=2).transpose(0, 1)
            previous = self.output(advance_cells(self.decoder, x))
            outputs.append(previous.transpose(0, 1))
            if y is not None and mask is not None:
                is_forced = self._draw_teacher_forcing() & mask[:, step].transpose(0, 1)
                previous = torch.where(is_forced, y[:, step].transpose(0, 1), previous)
        return stack_steps(outputs)

    def loss(self, batch: Batch, y: Tensor, mask: Tensor) -> Tensor:
        """Return the mean absolute error under scheduled sampling, and advance the schedule."""
        self.trained_window_count += y.size(0)
        return masked_mean((self(batch, y, mask) - y).abs(), mask)

    def _draw_teacher_forcing(self) -> Tensor:
        batch_count = self.trained_window_count / _PAPER_BATCH_SIZE
        probability = self.decay / (self.decay + (batch_count / self.decay).exp())
        return torch.rand((), device=probability.device) < probability


def _stack_cells(in_channels: int, hidden: int, layer_count: int, depth: int) -> nn.ModuleList:
    make_conv = functools.partial(DiffusionConv, depth=depth)
    cells = nn.ModuleList()
    for input_size in [in_channels] + [hidden] * (layer_count - 1):
        cell: Any = GraphGRUCell(make_conv, input_size, hidden)
        nn.init.ones_(cell.gates.root.bias)  # initially retain the state
        cells.append(cell)
    return cells

"""Graph WaveNet: dilated gated convolutions, and diffusion on a fixed and an adaptive graph."""

import torch
from torch import Tensor, nn

from stgraph.nn import (
    Batch,
    DiffusionConv,
    ForecastHead,
    GatedInception,
    Spec,
    TemporalConv,
    latest,
    pad_window,
)
from stgraph.nn.ops.dropout import dropout
from stgraph.nn.ops.layout import from_time_major, to_time_major


class Mixing(nn.Module):
    """Diffuse two hops on the signal's and the adaptive graph, add the residual, and normalize."""

    def __init__(self, channels: int, dropout: float):
        super().__init__()
        self.channels = channels
        self.dropout = dropout
        self.diffusion = DiffusionConv(channels, channels, depth=2)
        self.adaptive = nn.ModuleList(nn.Linear(channels, channels, bias=False) for _ in range(2))
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, z: Tensor, residual: Tensor, batch: Batch, adjacency: Tensor) -> Tensor:
        """Return the next hidden state, given the output `z` of the gate."""
        hop = to_time_major(z, self.channels)
        h = to_time_major(self.diffusion(z, batch.edge_index, batch.edge_weight), self.channels)
        for linear in self.adaptive:
            hop = (adjacency.expand(hop.size(0), -1, -1) @ hop.flatten(2)).view_as(hop)
            h = h + linear(hop)
        h = dropout(h, self.dropout, self.training) + to_time_major(residual, self.channels)
        return from_time_major(self.norm(h.flatten(0, 2)).view_as(h), z)


class GraphWaveNet(nn.Module):
    r"""Alternate dilated gated convolutions with diffusion on the signal's and an adaptive graph.

    From Wu et al. (IJCAI 2019). The adaptive graph is the dense N × N matrix

    $$
    A = \mathrm{softmax}(\mathrm{ReLU}(E_1 E_2^\top)).
    $$

    The input layer shortens a window that exceeds the receptive field of `3 * blocks + 1` steps.

    Args:
        spec: The sizes of the data.
        channels: The number of channels between layers.
        blocks: The number of blocks. Each has two layers, with dilations 1 and 2.
        skip_channels: The number of channels of the skip connections.
        head_channels: The number of hidden channels of the output layer.
        embedding_dim: The size of $E_1$ and $E_2$.
        dropout: The dropout probability after each diffusion.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("gwnet", horizon=3, blocks=1)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    def __init__(
        self,
        spec: Spec,
        channels: int = 32,
        blocks: int = 4,
        skip_channels: int = 256,
        head_channels: int = 512,
        embedding_dim: int = 10,
        dropout: float = 0.3,
    ):
        super().__init__()
        dilations = [1, 2] * blocks
        self.padded_length = max(spec.window, sum(dilations) + 1)
        self.target_embedding = nn.Parameter(torch.randn(spec.num_nodes, embedding_dim))
        self.source_embedding = nn.Parameter(torch.randn(spec.num_nodes, embedding_dim))
        self.input = TemporalConv(spec.in_channels, channels, self.padded_length - sum(dilations))
        self.temporal_layers = nn.ModuleList(
            GatedInception(channels, channels, (2,), dilation) for dilation in dilations
        )
        self.skips = nn.ModuleList(TemporalConv(channels, skip_channels) for _ in dilations)
        # The output layer does not read the result of a diffusion after the last gate.
        self.spatial_layers = nn.ModuleList(Mixing(channels, dropout) for _ in dilations[1:])
        self.head = ForecastHead(spec, skip_channels, head_channels)

    def adjacency(self) -> Tensor:
        """Return the adaptive adjacency matrix, `[target node, source node]`."""
        return (self.target_embedding @ self.source_embedding.T).relu().softmax(1)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        h = self.input(pad_window(batch.x, self.padded_length))
        adjacency = self.adjacency()
        skip_sum = 0
        layers = zip(self.temporal_layers, self.skips, [*self.spatial_layers, None])
        for temporal_layer, skip, spatial_layer in layers:
            gated = temporal_layer(h)
            skip_sum = skip_sum + skip(latest(gated))
            if spatial_layer is not None:
                h = spatial_layer(gated, latest(h, gated.size(1)), batch, adjacency)
        return self.head(skip_sum)

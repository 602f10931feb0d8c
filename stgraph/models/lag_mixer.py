"""LagMixer: a residual perceptron on whole windows, with parameters on each edge."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.nn import (
    Batch,
    ContextEmbedding,
    DiffusionConv,
    GlobalMix,
    LagConv,
    LagPool,
    SourceMix,
    Spec,
)
from stgraph.nn.ops.dropout import Dropout
from stgraph.nn.ops.products import Linear
from stgraph.nn.shared_graph import SharedGraph
from stgraph.utils.validation import check_positive_int

_MAX_LAG = 12
_SOFT_LIMIT = 3.0  # inputs are compressed logarithmically beyond about this magnitude


class LagMixer(nn.Module):
    r"""Encode each node's window as one vector, and mix the vectors with parameters on each edge.

    The sources of a node are itself, its leading nodes, and its neighbors in the fitted graph. With
    the readings $X$ and the other inputs $C$,

    $$
    \begin{aligned}
    F &= \mathrm{LagConv}(X), \qquad H_0 = W [X \Vert C \Vert F] + \mathrm{ContextEmbedding}, \\
    H_l &= H_{l-1} + \mathrm{MLP}_l \left( [Z \Vert \mathrm{SourceMix}(V) \Vert
    \mathrm{DiffusionConv}(V) \Vert \mathrm{GlobalMix}(V)] \right), \\
    \hat{Y} &= F + W' H_L,
    \end{aligned}
    $$

    where $Z$ is the layer normalization of $H_{l-1}$, and $V$ is a linear map of $Z$ to
    `message_channels`. A travel time relates the readings of two nodes in fixed units, so `LagConv`
    undoes the local scale if `sg.transforms.LevelChannels` provides it.

    Only `DiffusionConv` reads the edges of the batch, so only it follows a graph that changes after
    the fit. Static features are added to $H_0$. Edge features are not used.

    Args:
        spec: The sizes of the data.
        channels: The number of channels between layers.
        layers: The number of layers.
        message_channels: The number of channels that nodes exchange.
        heads: The number of heads of `SourceMix`.
        learned_edges: The maximum number of leading nodes, from `Spec.leads`, among a node's sources.
        max_neighbors: The maximum number of other neighbors, from `Spec.neighbors`, among them.
        hubs: The number of hubs of `GlobalMix`. 0 disables it.
        dropout: The dropout probability in each perceptron.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("lagmixer", horizon=3, channels=16)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    takes_unseen_sensors = True

    @staticmethod
    def needs_leads(options: dict[str, Any]) -> bool:
        """Return whether a network with these constructor `options` reads `Spec.leads`."""
        return bool(options["learned_edges"])

    def __init__(
        self,
        spec: Spec,
        channels: int = 64,
        layers: int = 3,
        message_channels: int = 32,
        heads: int = 4,
        learned_edges: int = 8,
        max_neighbors: int = 8,
        hubs: int = 32,
        dropout: float = 0.1,
    ):
        super().__init__()
        self.spec = spec
        self.scale_channels = _find_scale_channels(spec)
        source_index = _select_sources(spec, learned_edges, max_neighbors)
        max_lag = min(spec.window, _MAX_LAG)
        self.lag_conv = LagConv(spec.out_channels, source_index, max_lag, spec.ahead)
        self.past_pool = LagPool(spec.window)
        self.future_pool = LagPool(spec.horizon)
        past_size = self.past_pool.length * spec.in_channels
        future_size = self.future_pool.length * (spec.known_channels + spec.out_channels)
        self.input = Linear(past_size + future_size, channels)
        self.context = ContextEmbedding(dataclasses.replace(spec, known_channels=0), channels)
        self.static = nn.Linear(spec.static_channels, channels) if spec.static_channels else None
        self.layers = nn.ModuleList(
            MixerLayer(channels, message_channels, source_index, heads, hubs, dropout)
            for _ in range(check_positive_int("layers", layers))
        )
        self.output = Linear(channels, spec.horizon * spec.out_channels)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        scale = batch.x[:, -1:, :, self.scale_channels].exp() if self.scale_channels else 1.0
        filtered = self.lag_conv(scale * batch.x[..., : self.spec.out_channels]) / scale
        h = self._embed_input(batch, filtered)
        edge_weight = batch.edge_weight
        if edge_weight.dim() > 1:  # a dynamic graph acts with its weights at the origin
            edge_weight = edge_weight[:, -1]
        graph = SharedGraph(batch.edge_index, edge_weight)
        for layer in self.layers:
            h = layer(h, graph)
        return filtered + self.output(h).unflatten(2, (self.spec.horizon, -1)).permute(1, 2, 0, 3)

    def _embed_input(self, batch: Batch, filtered: Tensor) -> Tensor:
        """Return `[node, batch, channel]`, which is the memory order of the graph layers."""
        future = torch.cat([batch.known, filtered], dim=3).flip(1)
        sequences = self.past_pool(batch.x), self.future_pool(future)
        x = torch.cat([steps.permute(2, 0, 1, 3).flatten(2) for steps in sequences], dim=2)
        h = self.input(_SOFT_LIMIT * (x / _SOFT_LIMIT).asinh())
        h = h + self.context(batch)[:, 0].transpose(0, 1)
        return h if self.static is None else h + self.static(batch.static)[:, None]


class MixerLayer(nn.Module):
    """A residual perceptron that reads a node's state, and messages from its sources and hubs."""

    def __init__(
        self,
        channels: int,
        message_channels: int,
        source_index: Tensor,
        heads: int,
        hubs: int,
        dropout: float,
    ):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.value = Linear(channels, message_channels)
        self.source_mix = SourceMix(message_channels, source_index, heads)
        self.diffusion = DiffusionConv(message_channels, message_channels, depth=1)
        self.global_mix = GlobalMix(message_channels, len(source_index), hubs) if hubs else None
        self.mlp = nn.Sequential(
            Linear(channels + (3 if hubs else 2) * message_channels, 2 * channels),
            nn.SiLU(),
            Dropout(dropout),
            Linear(2 * channels, channels),
        )

    def forward(self, h: Tensor, graph: SharedGraph) -> Tensor:
        """Update the states `h`, `[node, batch, channel]`."""
        state = self.norm(h)
        values = self.value(state).transpose(0, 1)
        messages = [self.source_mix(values), graph.apply_layer(self.diffusion, values)]
        if self.global_mix is not None:
            messages.append(self.global_mix(values))
        return h + self.mlp(torch.cat([state, *(x.transpose(0, 1) for x in messages)], dim=2))


def _select_sources(spec: Spec, leading_count: int, neighbor_count: int) -> Tensor:
    """Return `[node, k]`: the leading nodes, the neighbors that are not among them, and the node."""
    nodes = torch.arange(spec.num_nodes)[:, None]
    leading_nodes, neighbors = (
        nodes[:, :0] if index is None else index for index in (spec.leads, spec.neighbors)
    )
    leading_nodes = leading_nodes[:, :leading_count]
    is_leading = (neighbors[:, :, None] == leading_nodes[:, None]).any(2)
    order = is_leading.byte().argsort(dim=1, stable=True)[:, :neighbor_count]
    return torch.cat([leading_nodes, neighbors.gather(1, order), nodes], dim=1)


def _find_scale_channels(spec: Spec) -> list[int]:
    """Return the indices of the channels of the local scale that `LevelChannels` adds."""
    names = [f"scale {name}" for name in spec.channels[: spec.out_channels]]
    return [spec.channels.index(name) for name in names] if set(names) <= {*spec.channels} else []

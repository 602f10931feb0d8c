"""ATGraph: gated temporal convolutions and node-adaptive graph attention."""

import math
from typing import Any, NamedTuple

from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError, UnsupportedOperationError
from stgraph.models.layer_slots import (
    DeferredInput,
    add_context,
    apply_temporal_layer,
    build_layer,
    build_temporal_layers,
    get_stride,
)
from stgraph.nn import (
    Batch,
    ContextEmbedding,
    ForecastHead,
    GatedInception,
    GlobalMix,
    GraphAttention,
    LagPool,
    Spec,
    TemporalConv,
    TopKGraphLearner,
    latest,
    pad_window,
)
from stgraph.nn.ops.edges import concatenate_edges
from stgraph.nn.shared_graph import LayerFactory, apply_graph_layer

_LEARNER_EMBEDDING_DIM = 10


class _Edges(NamedTuple):
    edge_index: Tensor
    edge_weight: Tensor
    edge_attr: Tensor

    def subsample_steps(self, stride: int) -> "_Edges":
        """Keep the weights of every `stride`-th step, ending at the last step."""
        if self.edge_weight.dim() == 1:
            return self
        first_step = (self.edge_weight.size(1) - 1) % stride
        return self._replace(edge_weight=self.edge_weight[:, first_step::stride])


class ATGraph(nn.Module):
    r"""Alternate gated temporal convolutions with node-adaptive graph attention.

    From Yao, Zhang and Zhang (2022), doi:10.19734/j.issn.1001-3695.2021.08.0344. Layer $l$ computes

    $$
    Z_l = \tanh(W_l * H_{l-1}) \odot \sigma(V_l * H_{l-1}), \qquad
    H_l = H_{l-1} + \mathrm{GraphAttention}(Z_l),
    $$

    and the output layer reads the sum of linear maps of the last step of each $H_l$.

    The defaults, with `weighted=False`, are the published network. Its dilations 1, 2, 4, 8 are
    implemented as strides of 2, which give the same last step and skip the steps that it does not
    depend on. Static features are added to the input layer, and edge features enter the attention.

    Args:
        spec: The sizes of the data.
        channels: The number of channels between layers.
        layers: The number of spatiotemporal layers.
        heads: The number of attention heads.
        embedding_dim: The size of the node embeddings of the node-adaptive weights. 0 disables them.
        head_channels: The number of hidden channels of the output layer.
        dropout: The dropout probability after each gate.
        whole_window: Whether the input layer reduces the window to one step for the other layers.
        learned_edges: The number of learned source nodes per node, added to the signal's edges.
        context: Whether to add a `ContextEmbedding` to the input layer.
        attention_channels: The number of channels that nodes exchange. 0 means `channels`.
        hubs: The number of hubs of a `GlobalMix` after each attention. 0 disables it.
        weighted: Whether attention is proportional to the weights of the signal's edges. Otherwise
            the edges only determine which nodes are neighbors.
        spatial_layer: Called as `spatial_layer(in_channels, out_channels)` to create a layer in
            place of each `GraphAttention`. It is applied as in `GraphGRUCell`. `heads` and
            `embedding_dim` then have no effect.
        temporal_layer: Called likewise to create a layer in place of each gated convolution. It
            maps `[batch, time, node, channel]` to the same or fewer steps that end at the same
            step. `dropout` then has no effect. To save a model with either factory, pass it in the
            constructor of a subclass.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("atgraph", horizon=3, channels=16)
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
        channels: int = 32,
        layers: int = 4,
        heads: int = 4,
        embedding_dim: int = 10,
        head_channels: int = 128,
        dropout: float = 0.0,
        whole_window: bool = False,
        learned_edges: int = 0,
        context: bool = False,
        attention_channels: int = 0,
        hubs: int = 0,
        weighted: bool = True,
        spatial_layer: LayerFactory | None = None,
        temporal_layer: LayerFactory | None = None,
    ):
        super().__init__()
        message_channels = attention_channels or channels
        if spatial_layer is None and message_channels % heads:
            parameter = "attention_channels" if attention_channels else "channels"
            raise InvalidArgumentError(
                f"{parameter}={message_channels} must be a multiple of heads={heads}."
            )
        self.weighted = weighted
        self.pool = LagPool(spec.window) if whole_window else nn.Identity()
        step_count = self.pool.length if isinstance(self.pool, LagPool) else spec.window
        kernel_sizes = [1] * layers if whole_window else _choose_kernel_sizes(step_count, layers)
        self.padded_length = max(step_count, kernel_sizes[0] * kernel_sizes[-1] ** (layers - 1))
        custom_layers: list[nn.Module] = []
        if temporal_layer is not None:
            custom_layers, dropped_counts = build_temporal_layers(
                temporal_layer, (channels, channels), layers, (step_count, spec.num_nodes)
            )
            input_kernel_size = step_count if whole_window else 1
            self.padded_length = max(step_count, input_kernel_size + sum(dropped_counts))
        self.input = TemporalConv(spec.in_channels, channels, step_count if whole_window else 1)
        self.context = ContextEmbedding(spec, channels) if context else None
        self.static = nn.Linear(spec.static_channels, channels) if spec.static_channels else None
        self.graph_learner = None
        if learned_edges:
            self.graph_learner = TopKGraphLearner(
                spec.num_nodes, learned_edges, _LEARNER_EMBEDDING_DIM, prior=spec.leads
            )

        def build_gate(kernel_size: int) -> nn.Module:
            return GatedInception(
                channels, channels, (kernel_size,), stride=kernel_size, dropout=dropout
            )

        def build_attention(in_channels: int, out_channels: int) -> nn.Module:
            return GraphAttention(
                in_channels,
                out_channels // heads,
                heads,
                num_nodes=spec.num_nodes,
                embedding_dim=embedding_dim,
                edge_dim=spec.edge_channels,
            )

        self.layers: Any = nn.ModuleList()
        for index, kernel_size in enumerate(kernel_sizes):
            time = custom_layers[index] if custom_layers else build_gate(kernel_size)
            space = build_layer(
                "spatial_layer", spatial_layer or build_attention, channels, message_channels
            )
            if attention_channels or hubs:
                sizes = channels, message_channels, spec.num_nodes, hubs
                self.layers.append(BottleneckLayer(time, space, *sizes))
            else:
                self.layers.append(ResidualLayer(time, space, channels))
        self.head = ForecastHead(spec, channels, head_channels)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        edges = self._collect_edges(batch)
        h = self._embed_input(batch)
        skip_sum = None
        for layer in self.layers:
            gated, residual = apply_temporal_layer(layer.time, h)
            edges = edges.subsample_steps(get_stride(layer.time))
            h, skip = layer(gated, residual, edges)
            # The sum starts from the input layer's last step.
            skip_sum = (latest(residual) if skip_sum is None else skip_sum) + skip
        return self.head(skip_sum)

    def edge_attention(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Compute the attention coefficients of the first layer at the last step.

        Args:
            batch: The input of `forward`.

        Returns:
            The edges, `[2, edge]`, and their coefficients, `[batch, edge, head]`.
        """
        layer = self.layers[0]
        if not isinstance(layer.space, GraphAttention):
            raise UnsupportedOperationError(
                f"Attention requires a GraphAttention, but spatial_layer is a {type(layer.space).__name__}."
            )
        gated, _ = apply_temporal_layer(layer.time, self._embed_input(batch))
        return layer.space.attention(gated[:, -1], *self._collect_edges(batch))

    def _collect_edges(self, batch: Batch) -> _Edges:
        """Append the learned edges to the batch's. Their features are 0, which is the mean."""
        edges = batch.edge_index, batch.edge_weight
        if not self.weighted:
            edges = batch.edge_index, (batch.edge_weight > 0).to(batch.edge_weight.dtype)
        if self.graph_learner is not None:
            edges = concatenate_edges(edges, self.graph_learner())
        learned_count = edges[0].size(1) - len(batch.edge_attr)
        return _Edges(*edges, nn.functional.pad(batch.edge_attr, (0, 0, 0, learned_count)))

    def _embed_input(self, batch: Batch) -> Tensor | DeferredInput:
        """Apply the input layer, and add the inputs that are constant over a window."""
        x = pad_window(self.pool(batch.x), self.padded_length)
        context = None if self.context is None else self.context(batch)
        if self.static is not None:
            context = add_context(self.static(batch.static)[None, None], context)
        if self.input.kernel_size[0] > 1:
            return add_context(self.input(x), context)
        return DeferredInput(x, self.input, context)


def _choose_kernel_sizes(step_count: int, layer_count: int) -> list[int]:
    """Each later layer halves the step count, and the first reduces it so that one step remains."""
    first_size = max(2, math.ceil(step_count / 2 ** (layer_count - 1)))
    return [first_size] + [2] * (layer_count - 1)


class ResidualLayer(nn.Module):
    """The published layer: a gate, attention, a residual connection and a linear skip connection."""

    def __init__(self, time: nn.Module, space: nn.Module, channels: int):
        super().__init__()
        self.time = time
        self.space = space
        self.skip = TemporalConv(channels, channels)

    def forward(self, gated: Tensor, residual: Tensor, edges: _Edges) -> tuple[Tensor, Tensor]:
        """Return the hidden state and the skip connection, given the output of the gate."""
        h = residual + apply_graph_layer(self.space, gated, *edges)
        return h, self.skip(latest(h))


class BottleneckLayer(nn.Module):
    """A layer whose nodes exchange few channels, with their neighbors and through hubs."""

    def __init__(
        self,
        time: nn.Module,
        space: nn.Module,
        channels: int,
        message_channels: int,
        num_nodes: int,
        hubs: int,
    ):
        super().__init__()
        self.time = time
        self.space = space
        self.global_mix = GlobalMix(message_channels, num_nodes, hubs) if hubs else None
        self.root_projection = TemporalConv(channels, channels)
        self.message_projection = TemporalConv(message_channels, channels)

    def forward(self, gated: Tensor, residual: Tensor, edges: _Edges) -> tuple[Tensor, Tensor]:
        """Return the hidden state and the skip connection, given the output of the gate."""
        messages = apply_graph_layer(self.space, gated, *edges)
        if self.global_mix is not None:
            messages = messages + self.global_mix(messages)
        update = self.root_projection(gated) + self.message_projection(messages)
        return residual + update, latest(update)

"""MTGNN: gated inceptions and mix-hop propagation on a learned graph."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from stgraph.models.layer_slots import (
    DeferredInput,
    add_context,
    apply_temporal_layer,
    build_layer,
    build_temporal_layers,
)
from stgraph.nn import (
    Batch,
    ContextEmbedding,
    ForecastHead,
    GatedInception,
    MixHop,
    Spec,
    TemporalConv,
    TopKGraphLearner,
    pad_window,
)
from stgraph.nn.ops.edges import concatenate_edges
from stgraph.nn.shared_graph import LayerFactory, apply_graph_layer


class MTGNN(nn.Module):
    r"""Alternate gated inceptions along time with mix-hop propagation on a learned graph.

    From Wu et al., "Connecting the Dots" (KDD 2020), which Wang (2023) applies to freight rates.
    With the learned adjacency matrix $A$, layer $l$ computes

    $$
    Z_l = \mathrm{GatedInception}(H_{l-1}), \qquad
    H_l = \mathrm{LayerNorm}\big(H_{l-1} + \mathrm{MixHop}(Z_l, A)
        + \mathrm{MixHop}(Z_l, A^\top)\big),
    $$

    and the output layer reads the sum of linear maps of the input, each $Z_l$ and the last $H_l$.

    The defaults are the published network. Static features are added to that sum and to every layer.

    Args:
        spec: The sizes of the data.
        layers: The number of spatiotemporal layers.
        residual_channels: The number of channels between layers.
        conv_channels: The number of output channels of each inception.
        skip_channels: The number of channels of the skip connections.
        head_channels: The number of hidden channels of the output layer.
        kernel_sizes: The kernel sizes of each inception.
        dilation_base: Layer `l` has the dilation `dilation_base ** l`.
        dropout: The dropout probability after each inception.
        k: The number of learned source nodes per node.
        embedding_dim: The size of the graph learner's embeddings.
        saturation: The saturation rate of the graph learner.
        depth: The number of hops of each propagation.
        retain: The fraction of a node's input that each hop retains.
        context: Whether to add a `ContextEmbedding` to the layers and to the skip connections.
        given_edges: Whether to propagate on the signal's graph too, and to initialize the graph
            learner from `spec.leads`.
        spatial_layer: Called as `spatial_layer(in_channels, out_channels)` to create a layer in
            place of each `MixHop`. It is applied as in `GraphGRUCell`; the graph is learned only if
            the layer takes the edge weights. `depth` and `retain` then have no effect.
        temporal_layer: Called likewise to create a layer in place of each inception. It maps
            `[batch, time, node, channel]` to the same or fewer steps that end at the same step.
            `kernel_sizes` and `dilation_base` then have no effect. To save a model with either
            factory, pass it in the constructor of a subclass.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("mtgnn", horizon=3, k=2)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    takes_unseen_sensors = True

    @staticmethod
    def needs_leads(options: dict[str, Any]) -> bool:
        """Return whether a network with these constructor `options` reads `Spec.leads`."""
        return bool(options["given_edges"])

    def __init__(
        self,
        spec: Spec,
        layers: int = 3,
        residual_channels: int = 32,
        conv_channels: int = 32,
        skip_channels: int = 64,
        head_channels: int = 128,
        kernel_sizes: Sequence[int] = (2, 3, 6, 7),
        dilation_base: int = 1,
        dropout: float = 0.3,
        k: int = 20,
        embedding_dim: int = 40,
        saturation: float = 3.0,
        depth: int = 2,
        retain: float = 0.05,
        context: bool = False,
        given_edges: bool = False,
        spatial_layer: LayerFactory | None = None,
        temporal_layer: LayerFactory | None = None,
    ):
        super().__init__()
        dilations = [dilation_base**index for index in range(layers)]
        dropped_counts = [(max(kernel_sizes) - 1) * dilation for dilation in dilations]
        custom_layers: list[nn.Module] = []
        if temporal_layer is not None:
            custom_layers, dropped_counts = build_temporal_layers(
                temporal_layer,
                (residual_channels, conv_channels),
                layers,
                (spec.window, spec.num_nodes),
            )
        self.padded_length = max(spec.window, 1 + sum(dropped_counts))
        self.given_edges = given_edges
        self.dropout = nn.Dropout(dropout)
        prior = spec.leads if given_edges else None
        self.graph_learner = TopKGraphLearner(
            spec.num_nodes, k, embedding_dim, saturation, prior=prior
        )
        self.input = TemporalConv(spec.in_channels, residual_channels)
        self.skip_first = TemporalConv(spec.in_channels, skip_channels, self.padded_length)

        def build_inception(dilation: int) -> nn.Module:
            return GatedInception(
                residual_channels, conv_channels, kernel_sizes, dilation, dropout=dropout
            )

        def build_propagation() -> nn.Module:
            if spatial_layer is None:
                return MixHop(conv_channels, residual_channels, depth, retain)
            return build_layer("spatial_layer", spatial_layer, conv_channels, residual_channels)

        self.layers: Any = nn.ModuleList()
        step_count = self.padded_length
        for index, dilation in enumerate(dilations):
            step_count -= dropped_counts[index]
            layer = MTGNNLayer(
                time=custom_layers[index] if custom_layers else build_inception(dilation),
                skip=TemporalConv(conv_channels, skip_channels, step_count),
                inflow=build_propagation(),
                outflow=build_propagation(),
                norm=nn.LayerNorm([step_count, spec.num_nodes, residual_channels]),
            )
            self.layers.append(layer)
        if not given_edges:  # an explainer's mask refers to the signal's edges
            for module in self.layers.modules():
                if isinstance(module, MessagePassing):
                    module.explain = False
        self.skip_last = TemporalConv(residual_channels, skip_channels, step_count)
        self.context = None
        self.context_projection = None
        if context:
            self.context = ContextEmbedding(spec, skip_channels)
            self.context_projection = TemporalConv(skip_channels, residual_channels)
        self.static = None
        if spec.static_channels:
            self.static = nn.Linear(spec.static_channels, skip_channels + residual_channels)
        self.head = ForecastHead(spec, skip_channels, head_channels)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        edges = self.graph_learner()
        if self.given_edges:
            edges = concatenate_edges((batch.edge_index, batch.edge_weight), edges)
        x = pad_window(batch.x, self.padded_length)
        skip_sum, context = self._add_context(self.skip_first(self.dropout(x)), batch)
        h = DeferredInput(x, self.input)
        for layer in self.layers:
            gated, residual = apply_temporal_layer(layer.time, h)
            h, skip = layer(gated, add_context(residual, context), *edges)
            skip_sum = skip_sum + skip
        return self.head(skip_sum + self.skip_last(h))

    def _add_context(self, skip_sum: Tensor, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Add the context and the static features to `skip_sum`, and return the layers' term too."""
        context = None
        if self.context is not None and self.context_projection is not None:
            skip_sum = skip_sum + self.context(batch)
            context = self.context_projection(skip_sum.relu())
        if self.static is not None:
            static_skip, static = self.static(batch.static).tensor_split([skip_sum.size(3)], dim=1)
            skip_sum = skip_sum + static_skip
            context = static if context is None else context + static
        return skip_sum, context


class MTGNNLayer(nn.Module):
    """A gated inception, propagation in both directions, a residual connection and a layer norm."""

    def __init__(
        self,
        time: nn.Module,
        skip: nn.Module,
        inflow: nn.Module,
        outflow: nn.Module,
        norm: nn.Module,
    ):
        super().__init__()
        self.time = time
        self.skip = skip
        self.inflow = inflow
        self.outflow = outflow
        self.norm = norm

    def forward(
        self, gated: Tensor, residual: Tensor, edge_index: Tensor, edge_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden state and the skip connection, given the output of the inception."""
        h = apply_graph_layer(self.inflow, gated, edge_index, edge_weight)
        h = h + apply_graph_layer(self.outflow, gated, edge_index.flip(0), edge_weight)
        return self.norm(h + residual), self.skip(gated)

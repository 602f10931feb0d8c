"""Multi-head graph attention over any number of snapshots of one graph."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GATConv, SumAggregation
from torch_geometric.utils import scatter, softmax

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.lazy import LazyChannels, check_in_channels, make_parameter
from stgraph.nn.message_passing import FusedMessagePassing
from stgraph.nn.node_adaptive import NodeAdaptiveLinear
from stgraph.nn.ops.attention import apply_attention
from stgraph.nn.ops.backend import should_use_operators
from stgraph.nn.ops.edges import append_self_loops, check_nonnegative, to_edge_list
from stgraph.nn.ops.layout import check_channels, from_time_major, to_node_major
from stgraph.nn.ops.sparse import get_csr_index
from stgraph.nn.submodules import is_unmodified

_MASKED_LOGIT = -1e30


class _AttentionEdges(NamedTuple):
    """The edges followed by one self-loop per node, and their terms in the attention logits.

    Attributes:
        edge_index: `[2, edge]`.
        edge_score: `[..., edge, head or 1]`, the score of the edge features.
        log_weight: `[..., edge, 1]`, the logarithm of the edge weights.
    """

    edge_index: Tensor
    edge_score: Tensor
    log_weight: Tensor


class GraphAttention(LazyChannels, FusedMessagePassing, has_kernels=True):
    r"""Apply multi-head graph attention, with one edge list for the whole batch.

    From Veličković et al., "Graph Attention Networks" (ICLR 2018). Each head computes

    $$
    x'_i = \sum_{j \in \mathcal{N}(i) \cup \{i\}} \alpha_{ij} W x_j + b, \qquad
    \alpha_{ij} = \operatorname{softmax}_j \left( \operatorname{LeakyReLU} \left(
    a^\top [W x_i \Vert W x_j \Vert U e_{ij}] \right) + \log w_{ij} \right),
    $$

    where $\mathcal{N}(i)$ are the sources of node $i$, $e_{ij}$ the edge features and $w_{ij}$ the
    edge weights. The heads are concatenated or averaged.

    Every node has exactly one self-loop, with weight 1 and the mean features of its other edges.
    Self-loops in `edge_index` are ignored. An edge of weight 0 is the same as no edge. A negative
    weight raises an error. Where reading it would synchronize a GPU or break a compiled graph, the
    output of its target is NaN instead.

    Args:
        in_channels: The size of each input sample, or -1 to infer it from the first input.
        out_channels: The output size of each head.
        heads: The number of attention heads.
        num_nodes: The number of nodes. Required with `embedding_dim`.
        embedding_dim: If set, a `NodeAdaptiveLinear` with node embeddings of this size follows the
            aggregation.
        edge_dim: The number of features of each edge, if `edge_attr` is passed.
        negative_slope: The negative slope of the LeakyReLU.
        dropout: The dropout probability of the attention coefficients. With dropout, training uses
            PyG's message passing in place of the fused kernels, which is slower.
        concat: Whether the heads are concatenated. If not, they are averaged.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`, or a sparse `[target, source]` matrix of the weights
        - edge_weight: `[edge]` or `[..., edge]`, optional
        - edge_attr: `[edge, edge_dim]`, optional
        - n_id: `[node]`, optional
        - output: `[..., node, heads * out_channels]`, or `[..., node, out_channels]` without `concat`

    Examples:
        >>> layer = sg.nn.GraphAttention(3, 8, heads=2)
        >>> x = torch.randn(16, 12, 4, 3)  # [batch, time, node, channel]
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> layer(x, edge_index).shape
        torch.Size([16, 12, 4, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 4,
        *,
        num_nodes: int | None = None,
        embedding_dim: int | None = None,
        edge_dim: int | None = None,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        concat: bool = True,
    ):
        super().__init__(node_dim=-3)
        if not 0 <= dropout <= 1:
            raise InvalidArgumentError(f"dropout must be between 0 and 1, got {dropout}.")
        self.in_channels = check_in_channels(in_channels)
        self.out_channels = out_channels
        self.heads = heads
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.concat = concat
        total_channels = heads * out_channels
        output_size = total_channels if concat else out_channels
        self.weight = make_parameter(total_channels, in_channels)
        self.att_src = nn.Parameter(torch.empty(heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(heads, out_channels))
        self.bias = nn.Parameter(torch.empty(output_size))
        self.edge_projection = (
            nn.Parameter(torch.empty(total_channels, edge_dim)) if edge_dim else None
        )
        self.att_edge = nn.Parameter(torch.empty(heads, out_channels)) if edge_dim else None
        self.adapt: NodeAdaptiveLinear | None = None
        if embedding_dim:
            if num_nodes is None:
                raise InvalidArgumentError(
                    f"embedding_dim={embedding_dim} requires num_nodes, because each node has its "
                    "own embedding."
                )
            self.adapt = NodeAdaptiveLinear(output_size, output_size, num_nodes, embedding_dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        for weight in self.weight, self.att_src, self.att_dst, self.edge_projection, self.att_edge:
            if weight is not None and not is_lazy(weight):
                nn.init.xavier_uniform_(weight)
        nn.init.zeros_(self.bias)
        if self.adapt is not None:
            self.adapt.reset_parameters()

    def _materialize_parameters(self, in_channels: int) -> None:
        if is_lazy(self.weight):
            self.weight.materialize((self.heads * self.out_channels, in_channels))
            nn.init.xavier_uniform_(self.weight)
        self.in_channels = self.weight.size(1)

    @classmethod
    def from_pyg(cls, conv: GATConv) -> Self:
        """Create a layer that has a copy of the weights of `conv` and gives the same output.

        The third argument of the new layer is `edge_weight`, where that of `conv` is `edge_attr`.
        Pass edge features by keyword.

        Args:
            conv: The PyG layer to convert.

        Returns:
            The new layer, with the device, the dtype and the training mode of `conv`.

        Raises:
            InvalidArgumentError: If `conv` uses an option that this layer does not have.

        Examples:
            >>> from torch_geometric.nn import GATConv
            >>> sg.nn.GraphAttention.from_pyg(GATConv(3, 8, heads=2))
            GraphAttention(3, 8, heads=2)
        """
        _check_convertible(conv)
        weight = conv.lin.weight
        layer = cls(
            weight.size(1),
            conv.out_channels,
            conv.heads,
            edge_dim=conv.edge_dim,
            negative_slope=conv.negative_slope,
            dropout=conv.dropout,
            concat=conv.concat,
        ).to(weight)
        state = {
            "weight": weight,
            "att_src": conv.att_src[0],
            "att_dst": conv.att_dst[0],
            "bias": layer.bias if conv.bias is None else conv.bias,
        }
        if conv.edge_dim is not None:
            state |= {"edge_projection": conv.lin_edge.weight, "att_edge": conv.att_edge[0]}
        layer.load_state_dict(state)
        layer.bias.requires_grad_(conv.bias is not None)
        return layer.train(conv.training)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        n_id: Tensor | None = None,
    ) -> Tensor:
        """Run the forward pass.

        Args:
            x: The node features.
            edge_index: The sources and the targets of the edges.
            edge_weight: The edge weights. They default to 1.
            edge_attr: The edge features. They are ignored without `edge_dim`.
            n_id: The index in the full graph of each node of `x`, as in `NodeAdaptiveLinear`. It is
                ignored without `embedding_dim`.

        Returns:
            The new node features.
        """
        edges = self._prepare_edges(x, edge_index, edge_weight, edge_attr)
        has_dropout = self.training and self.dropout > 0
        if should_use_operators(x) and self.can_fuse and not has_dropout:
            return self._forward_fused(x, edges, n_id)
        values = self._project_values(x)
        alpha = self._compute_alpha(values, edges)
        out = self.propagate(edges.edge_index, x=values, alpha=alpha)  # type: ignore[operator]
        out = out.flatten(-2) if self.concat else out.mean(-2)
        return self._apply_adapt(out + self.bias, n_id)

    def edge_update(
        self,
        score_j: Tensor,
        score_i: Tensor,
        edge_score: Tensor,
        log_weight: Tensor,
        index: Tensor,
        dim_size: int,
    ) -> Tensor:
        """Compute the attention coefficient of each edge, as `[..., edge, head]`."""
        score = (score_j + score_i).squeeze(-1) + edge_score
        logit = nn.functional.leaky_relu(score, self.negative_slope) + log_weight
        alpha = softmax(logit, index, num_nodes=dim_size, dim=-2)
        return nn.functional.dropout(alpha, self.dropout, self.training)

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        """Scale the values of each edge's source by the edge's attention coefficient."""
        return alpha.unsqueeze(-1) * x_j

    def attention(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Compute the attention coefficients for the arguments of `forward`.

        Returns:
            The edges followed by one self-loop per node, `[2, edge + node]`, and their coefficients,
            `[..., edge + node, head]`.

        Examples:
            >>> layer = sg.nn.GraphAttention(3, 8, heads=2)
            >>> edge_index, alpha = layer.attention(torch.randn(2, 3), torch.tensor([[0], [1]]))
            >>> edge_index.tolist(), alpha.shape
            ([[0, 0, 1], [1, 0, 1]], torch.Size([3, 2]))
        """
        edges = self._prepare_edges(x, edge_index, edge_weight, edge_attr)
        return edges.edge_index, self._compute_alpha(self._project_values(x), edges)

    def _apply_adapt(self, out: Tensor, n_id: Tensor | None) -> Tensor:
        if self.adapt is None:
            return out
        return self.adapt(out) if n_id is None else self.adapt(out, n_id=n_id)

    def _project_values(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight).unflatten(-1, (self.heads, -1))

    def _compute_alpha(self, values: Tensor, edges: _AttentionEdges) -> Tensor:
        source_score = (values * self.att_src).sum(-1, keepdim=True)
        target_score = (values * self.att_dst).sum(-1, keepdim=True)
        return self.edge_updater(  # type: ignore[operator]
            edges.edge_index,
            score=(source_score, target_score),
            edge_score=edges.edge_score,
            log_weight=edges.log_weight,
        )

    def _prepare_edges(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, edge_attr: Tensor | None
    ) -> _AttentionEdges:
        if edge_weight is not None and edge_attr is None and self.att_edge is not None:
            raise InvalidArgumentError(
                "The layer has edge_dim, but received edge_weight without edge_attr. Unlike in "
                "GATConv, the third argument is edge_weight: pass the features as edge_attr=."
            )
        edge_index, edge_weight = to_edge_list(x, edge_index, edge_weight)
        self._infer_in_channels(x)
        check_channels(x, self.in_channels)
        check_nonnegative(edge_weight)
        num_nodes = x.size(-2)
        # Edges are masked and not removed: a shape that depends on values would synchronize a GPU.
        edge_weight = edge_weight * (edge_index[0] != edge_index[1])
        looped_index, looped_weight = append_self_loops(edge_index, edge_weight, num_nodes)
        is_masked = looped_weight == 0
        log_weight = looped_weight.masked_fill(is_masked, 1.0).log()
        log_weight = log_weight.masked_fill(is_masked, _MASKED_LOGIT)[..., None]
        if edge_attr is None or self.edge_projection is None or self.att_edge is None:
            edge_score = log_weight.new_zeros(looped_index.size(1), 1)
            return _AttentionEdges(looped_index, edge_score, log_weight)
        edge_attr = edge_attr if edge_attr.dim() > 1 else edge_attr[:, None]
        projected = nn.functional.linear(edge_attr, self.edge_projection)
        edge_mask = (edge_weight > 0)[..., None].to(log_weight.dtype)
        edge_score = (projected.unflatten(-1, (self.heads, -1)) * self.att_edge).sum(-1) * edge_mask
        score_sum = scatter(edge_score, edge_index[1], -2, num_nodes)
        degree = scatter(edge_mask, edge_index[1], -2, num_nodes)
        edge_score = torch.cat([edge_score, score_sum / degree.clamp_min(1)], dim=-2)
        return _AttentionEdges(looped_index, edge_score, log_weight)

    def _forward_fused(self, x: Tensor, edges: _AttentionEdges, n_id: Tensor | None) -> Tensor:
        index = get_csr_index(edges.edge_index, x.size(-2))
        h = to_node_major(x, self.in_channels)
        edge_score = self._to_lanes(edges.edge_score, x)
        log_weight = self._to_lanes(edges.log_weight, x)
        packed = self._pack_values_and_scores(h)
        out = apply_attention(packed, index, edge_score, log_weight, self.negative_slope)
        out = out.unflatten(2, (self.heads, -1))  # [node, channel, head, snapshot]
        out = out.transpose(1, 2).flatten(1, 2) if self.concat else out.mean(2)
        rows = out.transpose(1, 2)
        if self.adapt is not None and is_unmodified(self.adapt, NodeAdaptiveLinear):
            return _from_node_rows(self.adapt.on_rows(rows, n_id), h, x)
        return self._apply_adapt(_from_node_rows(rows, h, x), n_id)

    def _pack_values_and_scores(self, h: Tensor) -> Tensor:
        """Compute the values and both node scores in one product: `[node, out_channels + 2, lane]`."""
        weight = self.weight.unflatten(0, (self.heads, -1))
        rows = h.flatten(1, 2)
        score_weight = torch.stack([self.att_src, self.att_dst], dim=1) @ weight
        weight = torch.cat([weight, score_weight], dim=1).transpose(0, 1).flatten(0, 1)
        # The coefficients sum to 1, so the bias can be added before the aggregation.
        bias = self.bias.view(-1, self.out_channels).expand(self.heads, -1)
        bias = nn.functional.pad(bias, (0, 2)).T.reshape(-1, 1)
        packed = torch.baddbmm(bias, weight.expand(h.size(0), -1, -1), rows.transpose(1, 2))
        return packed.view(h.size(0), self.out_channels + 2, -1)

    def _to_lanes(self, edge_values: Tensor, x: Tensor) -> Tensor:
        """Convert `[..., edge, head or 1]` to `[edge, lane]`, or `[edge, 1]` if all lanes are equal."""
        if edge_values.dim() == 2 and edge_values.size(1) == 1:
            return edge_values
        edge_major = to_node_major(edge_values.expand(*x.shape[:-2], -1, -1), edge_values.size(-1))
        return edge_major.permute(0, 3, 1, 2).expand(-1, self.heads, -1, -1).flatten(1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _from_node_rows(rows: Tensor, h: Tensor, x: Tensor) -> Tensor:
    """View `[node, snapshot, channel]` with the axes of `x`, whose node-major copy is `h`."""
    return from_time_major(rows.unflatten(1, h.shape[1:3]).transpose(0, 1), x)


def _check_convertible(conv: GATConv) -> None:
    if type(conv) is not GATConv:
        raise InvalidArgumentError(
            f"conv must be a GATConv, got a {type(conv).__name__}. Use PerSnapshot(conv) instead."
        )
    if conv.lin is not None and is_lazy(conv.lin.weight):
        raise InvalidArgumentError(
            "conv has in_channels=-1 and no weights yet. Call it once first."
        )
    is_option_used = {
        f"aggr={conv.aggr!r}": not isinstance(conv.aggr_module, SumAggregation),
        "add_self_loops=False": not conv.add_self_loops,
        f"fill_value={conv.fill_value!r}": conv.edge_dim is not None and conv.fill_value != "mean",
        "residual=True": conv.res is not None,
        "a pair of in_channels": conv.lin is None,
        "flow='target_to_source'": conv.flow != "source_to_target",
    }
    if unsupported := [option for option, is_used in is_option_used.items() if is_used]:
        raise InvalidArgumentError(
            f"GraphAttention cannot represent a GATConv with {', '.join(unsupported)}. "
            "Use PerSnapshot(conv) instead."
        )

"""A linear map whose weights differ by node."""

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.lazy import LazyChannels, check_in_channels, make_parameter
from stgraph.nn.ops.layout import from_time_major, to_node_major


class NodeAdaptiveLinear(LazyChannels):
    r"""Apply a linear map whose weights each node draws from a shared pool.

    From Yao, Zhang and Zhang (2022):

    $$
    x'_i = x_i \Theta_i + b_i, \qquad \Theta_i = \sum_d E_{id} W_d, \qquad b_i = \sum_d E_{id} B_d,
    $$

    where $E$ holds the node embeddings. The nodes differ without a free matrix each.

    Args:
        in_channels: The size of each input sample, or -1 to infer it from the first input.
        out_channels: The size of each output sample.
        num_nodes: The number of nodes.
        embedding_dim: The size of each node embedding, and the number of matrices in the pool.

    Shapes:
        - x: `[..., node, in_channels]`, where `node` is `num_nodes` unless `n_id` is passed
        - n_id: `[node]`, optional
        - output: `[..., node, out_channels]`

    Examples:
        >>> layer = sg.nn.NodeAdaptiveLinear(3, 8, num_nodes=4, embedding_dim=2)
        >>> layer(torch.randn(16, 12, 4, 3)).shape
        torch.Size([16, 12, 4, 8])
        >>> layer(torch.randn(2, 3), n_id=torch.tensor([3, 0])).shape  # a subgraph
        torch.Size([2, 8])
    """

    def __init__(self, in_channels: int, out_channels: int, num_nodes: int, embedding_dim: int):
        super().__init__()
        self.in_channels = check_in_channels(in_channels)
        self.out_channels = out_channels
        self.num_nodes = num_nodes
        self.embedding = nn.Parameter(torch.empty(num_nodes, embedding_dim))
        self.weight_pool = make_parameter(embedding_dim, in_channels, out_channels)
        self.bias_pool = nn.Parameter(torch.empty(embedding_dim, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        # Similar initial embeddings let each node learn from the data of all nodes at first.
        scale = self.embedding.size(1) ** -0.5
        nn.init.normal_(self.embedding, mean=scale, std=0.3 * scale)
        if not is_lazy(self.weight_pool):
            self._reset_weight_pool()
        nn.init.zeros_(self.bias_pool)

    def _reset_weight_pool(self) -> None:
        bound = self.weight_pool.size(1) ** -0.5
        nn.init.uniform_(self.weight_pool, -bound, bound)

    def _materialize_parameters(self, in_channels: int) -> None:
        if is_lazy(self.weight_pool):
            self.weight_pool.materialize((self.embedding.size(1), in_channels, self.out_channels))
            self._reset_weight_pool()
        self.in_channels = self.weight_pool.size(1)

    def forward(self, x: Tensor, n_id: Tensor | None = None) -> Tensor:
        """Apply each node's linear map to its features.

        Args:
            x: The node features.
            n_id: The index in the full graph of each node of `x`, as PyG's samplers provide it. For a
                PyG `Batch` of whole graphs it is `torch.arange(num_nodes).repeat(num_graphs)`.

        Returns:
            The new node features.
        """
        self._infer_in_channels(x)
        h = to_node_major(x, self.in_channels)
        out = self.on_rows(h.flatten(1, 2), n_id).unflatten(1, h.shape[1:3])
        return from_time_major(out.transpose(0, 1), x)

    def on_rows(self, rows: Tensor, n_id: Tensor | None = None) -> Tensor:
        """Apply the layer to features whose first axis is the node, without a transposition.

        Args:
            rows: `[node, row, in_channels]`.
            n_id: As in `forward`.

        Returns:
            `[node, row, out_channels]`.
        """
        self._infer_in_channels(rows)
        embedding = self._select_embedding(rows.size(0), n_id)
        weight = (embedding @ self.weight_pool.flatten(1)).unflatten(1, (self.in_channels, -1))
        return torch.baddbmm((embedding @ self.bias_pool)[:, None], rows, weight)

    def _select_embedding(self, node_count: int, n_id: Tensor | None) -> Tensor:
        if n_id is None:
            if node_count != self.num_nodes:
                raise InvalidArgumentError(
                    f"The layer has num_nodes={self.num_nodes}, but x has {node_count} nodes. "
                    "For a subgraph or a batch of graphs, pass n_id."
                )
            return self.embedding
        if n_id.shape != (node_count,):
            raise InvalidArgumentError(
                f"n_id must have one entry for each of the {node_count} nodes of x, got the shape "
                f"{list(n_id.shape)}."
            )
        return nn.functional.embedding(n_id, self.embedding)

    def extra_repr(self) -> str:
        """Return the sizes, for `repr`."""
        return f"{self.in_channels}, {self.out_channels}, num_nodes={self.num_nodes}"

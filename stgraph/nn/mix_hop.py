"""Multi-hop propagation on a weighted graph."""

import torch
from torch import Tensor, nn

from stgraph.nn.lazy import LazyChannels, check_in_channels, make_linear, materialize_linear
from stgraph.nn.message_passing import WeightedSum
from stgraph.nn.ops.edges import append_self_loops, normalize_by_in_degree, to_edge_list
from stgraph.nn.ops.layout import check_channels, from_time_major, to_time_major
from stgraph.nn.ops.products import apply_linear
from stgraph.nn.ops.propagate import Walk
from stgraph.nn.submodules import is_unmodified


class MixHop(LazyChannels, WeightedSum):
    r"""Apply mix-hop propagation: several hops that each retain a fraction of the input.

    From Wu et al., "Connecting the Dots" (KDD 2020):

    $$
    H_0 = X, \qquad H_k = \beta X + (1 - \beta) P H_{k-1}, \qquad
    X' = [H_0 \Vert \dots \Vert H_K] \, \Theta + b,
    $$

    where $P$ is $A + I$, scaled so that the magnitudes of the incoming weights of each node sum to 1.
    Weights may be negative.

    Args:
        in_channels: The size of each input sample, or -1 to infer it from the first input.
        out_channels: The size of each output sample.
        depth: The number of hops $K$.
        retain: The fraction $\beta$ of the input that each hop retains.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`, or a sparse `[target, source]` matrix of the weights
        - edge_weight: `[edge]` or `[..., edge]`, optional
        - output: `[..., node, out_channels]`

    Examples:
        >>> layer = sg.nn.MixHop(3, 8, depth=2)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> layer(torch.randn(16, 12, 4, 3), edge_index).shape
        torch.Size([16, 12, 4, 8])
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int = 2, retain: float = 0.05):
        super().__init__()
        self.in_channels = check_in_channels(in_channels)
        self.out_channels = out_channels
        self.depth = depth
        self.retain = retain
        self.select = make_linear((depth + 1) * in_channels, out_channels)

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        self.select.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Run the forward pass.

        Args:
            x: The node features.
            edge_index: The sources and the targets of the edges.
            edge_weight: The edge weights. They default to 1.

        Returns:
            The new node features.
        """
        edge_index, edge_weight = to_edge_list(x, edge_index, edge_weight)
        self._infer_in_channels(x)
        check_channels(x, self.in_channels)
        num_nodes = x.size(-2)
        edge_index, edge_weight = append_self_loops(edge_index, edge_weight, num_nodes)
        walk = Walk(edge_index, normalize_by_in_degree(edge_index, edge_weight, num_nodes), x)
        if walk.is_fast and self.can_fuse and is_unmodified(self.select, nn.Linear):
            return from_time_major(self._forward_fused(to_time_major(x, self.in_channels), walk), x)
        hops = [x]
        for _ in range(self.depth):
            hops.append(self.retain * x + (1 - self.retain) * self.propagate_hop(hops[-1], walk))
        return self.select(torch.cat(hops, dim=-1))

    def _materialize_parameters(self, in_channels: int) -> None:
        materialize_linear(self.select, (self.depth + 1) * in_channels)
        self.in_channels = in_channels

    def _forward_fused(self, h: Tensor, walk: Walk) -> Tensor:
        """Fold `retain` into the weights, which is possible as each `H_k` is a polynomial in P."""
        blocks = self.select.weight.split(self.in_channels, dim=1)
        weights = []
        for power, block in enumerate(blocks):
            retained = self.retain * sum(blocks[power + 1 :], torch.zeros_like(block))
            weights.append((block + retained) * (1 - self.retain) ** power)
        return walk.add_hops(apply_linear(h, weights[0], self.select.bias), h, weights[1:])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, depth={self.depth})"

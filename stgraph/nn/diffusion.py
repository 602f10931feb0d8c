"""Diffusion convolution on a directed graph."""

from typing import Any

from torch import Tensor, nn

from stgraph.nn.lazy import LazyChannels, check_in_channels, make_linear, materialize_linear
from stgraph.nn.message_passing import WeightedSum
from stgraph.nn.ops.edges import normalize_by_in_degree, to_edge_list
from stgraph.nn.ops.layout import check_channels, from_time_major, to_time_major
from stgraph.nn.ops.products import apply_linear
from stgraph.nn.ops.propagate import Walk
from stgraph.nn.submodules import is_unmodified


def random_walks(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> list[Walk]:
    """Build the forward and the reverse transition matrix for the snapshots of `x`."""
    edge_index, edge_weight = to_edge_list(x, edge_index, edge_weight)
    return [
        Walk(directed_index, normalize_by_in_degree(directed_index, edge_weight, x.size(-2)), x)
        for directed_index in (edge_index, edge_index.flip(0))
    ]


class DiffusionConv(LazyChannels, WeightedSum):
    r"""Apply a diffusion convolution: random walks along the edges and against them.

    From Li et al., "Diffusion Convolutional Recurrent Neural Network" (ICLR 2018):

    $$
    X' = X \Theta_0 + b + \sum_{k=1}^{K} \left( P_f^k X \Theta_{f,k} + P_r^k X \Theta_{r,k} \right),
    $$

    where $P_f$ and $P_r$ are the row-normalized adjacency matrices of the graph and of its reverse.
    Weights may be negative; a row is divided by the sum of its magnitudes.

    Args:
        in_channels: The size of each input sample, or -1 to infer it from the first input.
        out_channels: The size of each output sample.
        depth: The number of diffusion steps $K$ in each direction.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`, or a sparse `[target, source]` matrix of the weights
        - edge_weight: `[edge]` or `[..., edge]`, optional
        - output: `[..., node, out_channels]`

    Examples:
        >>> layer = sg.nn.DiffusionConv(3, 8, depth=2)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> layer(torch.randn(16, 12, 4, 3), edge_index).shape
        torch.Size([16, 12, 4, 8])
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int = 2):
        super().__init__()
        self.in_channels = check_in_channels(in_channels)
        self.out_channels = out_channels
        self.depth = depth
        self.root = make_linear(in_channels, out_channels)
        self.hops = nn.ModuleList(
            make_linear(in_channels, out_channels, bias=False) for _ in range(2 * depth)
        )

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Run the forward pass.

        Args:
            x: The node features.
            edge_index: The sources and the targets of the edges.
            edge_weight: The edge weights. They default to 1.

        Returns:
            The new node features.
        """
        return self.on_walks(x, random_walks(x, edge_index, edge_weight))

    def on_walks(self, x: Tensor, walks: list[Walk]) -> Tensor:
        """Run the forward pass on transition matrices that a recurrence has prepared once.

        Args:
            x: The node features.
            walks: The result of `stgraph.nn.diffusion.random_walks`.

        Returns:
            The new node features.
        """
        self._infer_in_channels(x)
        check_channels(x, self.in_channels)
        hops: list[Any] = list(self.hops)
        directions = zip(walks, (hops[: self.depth], hops[self.depth :]))
        if walks[0].is_fast and self.can_fuse and self._has_plain_linear_maps():
            h = to_time_major(x, self.in_channels)
            out = apply_linear(h, self.root.weight, self.root.bias)
            for walk, linear_maps in directions:
                out = walk.add_hops(out, h, [linear_map.weight for linear_map in linear_maps])
            return from_time_major(out, x)
        out = self.root(x)
        for walk, linear_maps in directions:
            diffused = x
            for linear_map in linear_maps:
                diffused = self.propagate_hop(diffused, walk)
                out = out + linear_map(diffused)
        return out

    def _has_plain_linear_maps(self) -> bool:
        return is_unmodified(self.root, nn.Linear) and all(
            is_unmodified(hop, nn.Linear) and hop.bias is None for hop in self.hops
        )

    def _materialize_parameters(self, in_channels: int) -> None:
        for linear_map in self.root, *self.hops:
            materialize_linear(linear_map, in_channels)
        self.in_channels = in_channels

"""GCN: graph convolutions on each node's window."""

from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from stgraph.nn import Batch, ForecastHead, Spec, TemporalConv
from stgraph.nn.message_passing import WeightedSum
from stgraph.nn.ops.edges import align_edge_weight, append_self_loops
from stgraph.nn.ops.layout import from_time_major, to_time_major
from stgraph.nn.ops.propagate import Walk


class Smoothing(WeightedSum):
    r"""Multiply by the normalized adjacency matrix, $D^{-1/2} (A + I) D^{-1/2}$."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        """Propagate `x`, of shape `[batch, time, node, channel]`, by one hop."""
        num_nodes = x.size(2)
        edge_weight = align_edge_weight(x, edge_index, edge_weight)
        edge_index, edge_weight = append_self_loops(edge_index, edge_weight, num_nodes)
        _, edge_weight = gcn_norm(
            edge_index, edge_weight.movedim(-1, 0), num_nodes, add_self_loops=False
        )
        walk = Walk(edge_index, edge_weight.movedim(0, -1), x)
        if walk.is_fast and self.can_fuse:
            return from_time_major(walk(to_time_major(x, x.size(3))), x)
        return self.propagate_hop(x, walk)


class GCN(nn.Module):
    r"""Apply residual graph convolutions, with each node's window as its features.

    From Kipf and Welling (ICLR 2017). Each layer computes

    $$
    H' = H + \mathrm{ReLU}\big(D^{-1/2} (A + I) D^{-1/2} H W + b\big).
    $$

    Args:
        spec: The sizes of the data.
        hidden: The number of hidden channels.
        layers: The number of graph convolutions.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("gcn", horizon=3, hidden=8)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 64, layers: int = 2):
        super().__init__()
        self.input = TemporalConv(spec.in_channels, hidden, spec.window)
        self.layers = nn.ModuleList(TemporalConv(hidden, hidden) for _ in range(layers))
        self.smoothing = Smoothing()
        self.head = ForecastHead(spec, hidden, hidden)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        h = self.input(batch.x)
        for layer in self.layers:
            h = h + layer(self.smoothing(h, batch.edge_index, batch.edge_weight)).relu()
        return self.head(h)

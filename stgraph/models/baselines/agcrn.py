"""AGCRN: recurrent cells with node-adaptive weights on a learned dense graph."""

import functools

import torch
from torch import Tensor, nn

from stgraph.nn import Batch, GraphGRUCell, NodeAdaptiveLinear, NodeEmbedding, SequenceHead, Spec
from stgraph.nn.recurrent import split_steps


class AdaptiveGraphConv(NodeAdaptiveLinear):
    """A node-adaptive linear map of each node's features and of the mean over its neighbors."""

    def __init__(self, in_channels: int, out_channels: int, num_nodes: int, embedding_dim: int):
        super().__init__(2 * in_channels, out_channels, num_nodes, embedding_dim)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:  # type: ignore[override]
        """Convolve `[batch, node, channel]` with the dense `adjacency`, `[target, source]`."""
        rows = x.transpose(0, 1)
        neighbor_mean = (adjacency @ rows.flatten(1)).view_as(rows)
        return self.on_rows(torch.cat([rows, neighbor_mean], dim=2)).transpose(0, 1)


class AGCRN(nn.Module):
    r"""Run graph GRUs whose graph and node-specific weights both derive from one node embedding.

    From Bai et al., "Adaptive Graph Convolutional Recurrent Network" (NeurIPS 2020). With the
    embedding $E$, each linear map of the GRU is

    $$
    y_i = \big(x_i \,\Vert\, (A x)_i\big) \sum_d E_{id} W_d + \sum_d E_{id} b_d, \qquad
    A = \mathrm{softmax}(\mathrm{ReLU}(E E^\top)).
    $$

    $A$ is a dense N × N matrix. The signal's graph is not used.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of each cell.
        layers: The number of stacked cells.
        embedding_dim: The size of $E$.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("agcrn", horizon=3, hidden=8)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 64, layers: int = 2, embedding_dim: int = 10):
        super().__init__()
        make_conv = functools.partial(
            AdaptiveGraphConv, num_nodes=spec.num_nodes, embedding_dim=embedding_dim
        )
        self.cells = nn.ModuleList(
            GraphGRUCell(make_conv, in_channels, hidden)
            for in_channels in [spec.in_channels] + [hidden] * (layers - 1)
        )
        self.head = SequenceHead(spec, hidden)
        self.node_embedding = NodeEmbedding(spec.num_nodes, embedding_dim)
        convs = [module for module in self.modules() if isinstance(module, AdaptiveGraphConv)]
        self.node_embedding.weight = convs[0].embedding  # initialized to suit the weight pools
        for conv in convs:
            conv.embedding = self.node_embedding.weight

    def adjacency(self) -> Tensor:
        """Return the learned adjacency matrix, `[target node, source node]`."""
        embedding = self.node_embedding()
        return (embedding @ embedding.T).relu().softmax(1)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        batch_size, _, num_nodes, _ = batch.x.shape
        adjacency = self.adjacency()
        states: list[Tensor | None] = [None] * len(self.cells)
        for h in split_steps(batch.x):
            for index, cell in enumerate(self.cells):
                h = cell(h, adjacency, h=states[index])
                states[index] = h
        known = batch.known.permute(2, 0, 1, 3).flatten(0, 1)
        forecast = self.head(h.transpose(0, 1).flatten(0, 1), known)
        return forecast.unflatten(0, (num_nodes, batch_size)).permute(1, 2, 0, 3)

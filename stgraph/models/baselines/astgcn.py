"""ASTGCN: Chebyshev graph convolutions under spatial and temporal attention."""

import torch
from torch import Tensor, nn

from stgraph.nn import Batch, Spec
from stgraph.nn.ops.edges import align_edge_weight
from stgraph.nn.ops.propagate import to_dense_matrix


def chebyshev(edge_index: Tensor, weight: Tensor, nodes: int, order: int) -> Tensor:
    """Compute the Chebyshev polynomials of the symmetric Laplacian, scaled with λ_max = 2.

    Args:
        edge_index: The edges, `[2, edge]`. Their direction is ignored.
        weight: The edge weights, `[..., edge]`.
        nodes: The number of nodes.
        order: The number of polynomials.

    Returns:
        The polynomials of degree 0 to `order - 1`, `[order, ..., node, node]`.
    """
    adjacency = to_dense_matrix(edge_index, weight, nodes)
    adjacency = torch.maximum(adjacency, adjacency.mT)
    scale = adjacency.sum(-1, keepdim=True).clamp_min(1e-12).rsqrt()
    identity = torch.eye(nodes, device=adjacency.device).expand_as(adjacency)
    laplacian = -scale * adjacency * scale.mT
    polynomials = [identity, laplacian]
    while len(polynomials) < order:
        polynomials.append(2 * laplacian @ polynomials[-1] - polynomials[-2])
    return torch.stack(polynomials[:order])


class Attention(nn.Module):
    r"""Compute attention weights among the items of `[batch, item, other, channel]`.

    $$
    \mathrm{softmax}\big(V \, \sigma((x U_1) U_2 (x U_3)^\top + b)\big)
    $$
    """

    def __init__(self, items: int, others: int, channels: int):
        super().__init__()
        self.u1 = nn.Parameter(torch.rand(others) / others)
        self.u3 = nn.Parameter(torch.rand(channels) / channels)
        self.u2 = nn.Linear(channels, others, bias=False)
        self.bias = nn.Parameter(torch.zeros(items, items))
        self.v = nn.Linear(items, items, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the weights, `[batch, item, item]`."""
        scores = self.u2((x * self.u1[:, None]).sum(2)) @ (x * self.u3).sum(3).mT
        return self.v((scores + self.bias).sigmoid()).softmax(2)


class Block(nn.Module):
    """Apply temporal and spatial attention, a Chebyshev convolution and a temporal convolution."""

    def __init__(self, spec: Spec, in_channels: int, channels: int, order: int):
        super().__init__()
        self.temporal = Attention(spec.window, spec.num_nodes, in_channels)
        self.spatial = Attention(spec.num_nodes, spec.window, in_channels)
        self.theta = nn.Linear(order * in_channels, channels, bias=False)
        self.time = nn.Conv2d(channels, channels, (1, 3), padding=(0, 1))
        self.residual = nn.Linear(in_channels, channels)
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor, polynomials: Tensor) -> Tensor:
        """Map `[batch, node, time, in_channels]` to `[batch, node, time, channels]`."""
        attention = self.spatial(self.temporal(x.transpose(1, 2))[:, None] @ x)
        hops = [x * attention.diagonal(dim1=1, dim2=2)[..., None, None]]
        hops += [((term * attention) @ x.flatten(2)).view_as(x) for term in polynomials[1:]]
        h = self.theta(torch.cat(hops, dim=3)).relu()
        h = self.time(h.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.norm((h + self.residual(x)).relu())


class ASTGCN(nn.Module):
    """Stack blocks of spatial-temporal attention and convolution.

    From Guo et al. (AAAI 2019), of which this is the component for the recent past. The spatial
    attention is a dense N × N matrix.

    Args:
        spec: The sizes of the data.
        channels: The number of output channels of each block.
        blocks: The number of blocks.
        order: The number of Chebyshev polynomials.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("astgcn", horizon=3, channels=8)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    def __init__(self, spec: Spec, channels: int = 64, blocks: int = 2, order: int = 3):
        super().__init__()
        self.order = order
        self.horizon = spec.horizon
        self.blocks = nn.ModuleList(
            Block(spec, in_channels, channels, order)
            for in_channels in [spec.in_channels] + [channels] * (blocks - 1)
        )
        self.output = nn.Linear(spec.window * channels, spec.horizon * spec.out_channels)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        h = batch.x.transpose(1, 2).contiguous()
        edge_weight = align_edge_weight(batch.x[:, -1], batch.edge_index, batch.edge_weight)
        polynomials = chebyshev(batch.edge_index, edge_weight, h.size(1), self.order)
        for block in self.blocks:
            h = block(h, polynomials)
        return self.output(h.flatten(2)).unflatten(2, (self.horizon, -1)).transpose(1, 2)

import torch
from torch_geometric.nn import GCNConv

from stgraph.models.baselines.gcn import Smoothing


def test_smoothing_equals_gcnconv():
    conv = GCNConv(2, 2, bias=False)
    x = torch.randn(1, 1, 4, 2)
    edges = torch.tensor([[0, 1, 3], [1, 2, 2]]), torch.tensor([0.5, 2.0, 1.0])
    torch.testing.assert_close(conv.lin(Smoothing()(x, *edges)), conv(x, *edges))

import torch

import stgraph as sg
from tests.helpers import make_batch


def test_nodes_interact_only_through_spatial_encoder():
    network = sg.models.STAEformer(sg.Spec(4, 1, 0, 1, window=3, horizon=2), layers=1).eval()
    x = torch.randn(2, 3, 4, 1, requires_grad=True)

    def find_dependencies():
        """Return which `[sample, node]` the first node of the first sample depends on."""
        (gradient,) = torch.autograd.grad(network(make_batch(x, horizon=2))[0, :, 0].sum(), x)
        return gradient.abs().sum((1, 3)).gt(0).tolist()

    assert find_dependencies() == [[True] * 4, [False] * 4]
    network.spatial_encoder = torch.nn.Identity()
    assert find_dependencies() == [[True, False, False, False], [False] * 4]

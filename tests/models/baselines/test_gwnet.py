import torch

import stgraph as sg
from tests.models.helpers import SPEC, compute_dependency_mask


def test_adaptive_graph_connects_all_nodes():
    network = sg.models.GraphWaveNet(SPEC, channels=4, skip_channels=8, head_channels=8)
    assert compute_dependency_mask(network).all()
    torch.testing.assert_close(network.adjacency().sum(1), torch.ones(4))

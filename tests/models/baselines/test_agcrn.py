import torch

import stgraph as sg
from tests.helpers import make_batch


def test_parameter_count_matches_paper():
    network = sg.models.AGCRN(sg.Spec(307, 1, 0, 1, window=12, horizon=12))
    assert sum(parameter.numel() for parameter in network.parameters()) == 748_810


def test_forward_matches_equations():
    network = sg.models.AGCRN(sg.Spec(4, 2, 0, 1, window=3, horizon=2), hidden=5, layers=1)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    embedding = network.node_embedding()
    adjacency = torch.softmax(torch.relu(embedding @ embedding.T), dim=1)

    def apply_conv(layer, *inputs):
        features = torch.cat(inputs, dim=2)
        features = torch.cat([features, adjacency @ features], dim=2)
        product = torch.einsum("bni,nd,dio->bno", features, embedding, layer.weight_pool)
        return product + embedding @ layer.bias_pool

    cell = network.cells[0]
    x = torch.randn(6, 3, 4, 2)
    h = torch.zeros(6, 4, 5)
    for snapshot in x.unbind(1):
        reset_gate, update_gate = apply_conv(cell.gates, snapshot, h).sigmoid().chunk(2, dim=2)
        candidate = apply_conv(cell.candidate, snapshot, reset_gate * h).tanh()
        h = update_gate * h + (1 - update_gate) * candidate
    expected = network.head.steps(h).transpose(1, 2)[..., None]
    torch.testing.assert_close(network(make_batch(x, horizon=2)), expected)

import torch
from torch.autograd.functional import jacobian

from stgraph.nn import DiffusionConv
from tests.helpers import assert_matches_reference, to_dense_adjacency


def test_messages_flow_in_both_directions():
    layer = DiffusionConv(3, 2)
    derivatives = jacobian(lambda x: layer(x, torch.tensor([[0], [1]])), torch.randn(3, 3))
    assert derivatives[1, :, 0].any()
    assert derivatives[0, :, 1].any()
    assert not derivatives[2, :, :2].any()


def test_output_and_gradients_match_equation():
    layer = DiffusionConv(3, 2, depth=2)
    edge_index = torch.tensor([[0, 1, 2, 3, 1], [1, 2, 0, 1, 3]])

    def run_layer(x, edge_weight):
        return layer.to(x)(x, edge_index, edge_weight)

    def run_reference(x, edge_weight):
        adjacency = to_dense_adjacency(edge_index, edge_weight, 4)
        forward = adjacency / adjacency.sum(1, keepdim=True)
        reverse = adjacency.T / adjacency.T.sum(1, keepdim=True)
        powers = forward, forward @ forward, reverse, reverse @ reverse
        return layer.double().root(x) + sum(
            hop(power @ x) for hop, power in zip(layer.hops, powers)
        )

    assert_matches_reference(run_layer, run_reference, torch.randn(2, 3, 4, 3), 0.1 + torch.rand(5))

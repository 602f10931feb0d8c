import pytest
import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import MixHop
from tests.helpers import assert_matches_reference, to_dense_adjacency

EDGE_INDEX = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 1]])
EDGE_WEIGHT = torch.tensor([0.5, 2.0, 1.0, 0.1])


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_output_and_gradients_match_equation(depth):
    layer = MixHop(3, 2, depth, retain=0.2)

    # The zero terms give the weights a gradient at depth 0.
    def run_layer(x, edge_weight):
        return layer.to(x)(x, EDGE_INDEX, edge_weight) + 0 * edge_weight.sum()

    def run_reference(x, edge_weight):
        adjacency = to_dense_adjacency(EDGE_INDEX, edge_weight, 4) + torch.eye(4)
        transition = adjacency / adjacency.sum(1, keepdim=True)
        hops = [x]
        for _ in range(depth):
            hops.append(0.2 * x + 0.8 * transition @ hops[-1])
        return layer.double().select(torch.cat(hops, -1)) + 0 * edge_weight.sum()

    assert_matches_reference(run_layer, run_reference, torch.randn(2, 3, 4, 3), EDGE_WEIGHT)


def test_node_index_out_of_range_is_rejected():
    with pytest.raises(InvalidArgumentError, match="edge_index contains a node index outside"):
        MixHop(1, 1)(torch.ones(2, 1), torch.tensor([[2], [0]]))

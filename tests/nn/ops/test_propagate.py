import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.nn.message_passing import WeightedSum
from stgraph.nn.ops.layout import from_time_major, to_time_major
from stgraph.nn.ops.propagate import Walk
from tests.helpers import assert_matches_reference, to_dense_adjacency


@given(st.integers(1, 7), st.integers(0, 40), st.integers(1, 19), st.booleans())
def test_propagation_equals_dense_product(num_nodes, edge_count, channels, is_dynamic):
    edge_index = torch.randint(num_nodes, (2, edge_count))

    def run_operator(x, edge_weight):
        walk = Walk(edge_index, edge_weight, x)
        if not walk.is_fast:
            return WeightedSum().propagate_hop(x, walk)
        return from_time_major(walk(to_time_major(x, channels)), x)

    def run_reference(x, edge_weight):
        weights = edge_weight.expand(3, 2, -1).flatten(0, 1)
        matrices = [to_dense_adjacency(edge_index, weight, num_nodes) for weight in weights]
        return torch.stack(matrices).unflatten(0, (3, 2)) @ x

    x = torch.randn(3, 2, num_nodes, channels)
    edge_weight = torch.rand(3, 2, edge_count) if is_dynamic else torch.rand(edge_count)
    assert_matches_reference(run_operator, run_reference, x, edge_weight)

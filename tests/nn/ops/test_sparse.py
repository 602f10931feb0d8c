import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import MixHop
from stgraph.nn.ops.sparse import get_csr_index, sort_edges_with_torch
from stgraph.nn.ops.sparse_matmul import sparse_matmul


@given(st.integers(1, 7), st.integers(0, 30))
def test_device_sort_equals_counting_sort_and_preserves_edges(num_nodes, edge_count):
    edge_index = torch.randint(num_nodes, (2, edge_count))
    index = get_csr_index(edge_index, num_nodes)
    torch.testing.assert_close(sort_edges_with_torch(edge_index, num_nodes), tuple(index))
    assert torch.equal(index.to_edge_index(), edge_index)


def test_device_sort_reads_no_values():
    edge_index = torch.zeros(2, 9, dtype=torch.long, device="meta")
    assert [len(tensor) for tensor in get_csr_index(edge_index, 5)] == [11, 18, 18]


@pytest.mark.parametrize("node", [-1, 3])
@pytest.mark.parametrize("endpoint", [0, 1])
def test_device_sort_checks_bounds(endpoint, node):
    edge_index = torch.zeros(2, 4, dtype=torch.long)
    edge_index[endpoint, 2] = node
    with pytest.raises(RuntimeError, match="out of bounds"):
        sort_edges_with_torch(edge_index, 3)


def test_index_is_cached_by_graph_and_node_count():
    edge_index = torch.randint(5, (2, 9))
    index = get_csr_index(edge_index, 5)
    assert get_csr_index(edge_index.clone(), 5) is index
    assert len(get_csr_index(edge_index, 6).rowptr) == 13


def test_cache_detects_change_through_numpy():
    edge_index = torch.tensor([[0, 1], [1, 2]])
    get_csr_index(edge_index, 3)
    edge_index.numpy()[0, 0] = 2
    assert torch.equal(get_csr_index(edge_index, 3).to_edge_index(), edge_index)


def test_index_cached_in_inference_mode_supports_training():
    layer = MixHop(3, 2)
    x = torch.randn(11, 3, requires_grad=True)
    edge_index = torch.randint(11, (2, 23))
    with torch.inference_mode():
        layer(x, edge_index)
    layer(x, edge_index).sum().backward()
    assert x.grad.any()


def test_operator_rejects_index_of_other_graph():
    index = get_csr_index(torch.randint(5, (2, 9)), 5)
    with pytest.raises(InvalidArgumentError, match="5 nodes and 9 edges.*weights 8 edges"):
        sparse_matmul(torch.ones(1, 5, 1, 2), torch.ones(1, 8, 1), *index, False)

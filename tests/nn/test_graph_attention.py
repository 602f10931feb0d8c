import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, GATv2Conv
from torch_geometric.utils import k_hop_subgraph

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import GraphAttention

# A self-loop at node 2, a duplicate edge 0 -> 1, and the isolated node 4.
EDGE_INDEX = torch.tensor([[0, 1, 2, 2, 3, 0], [1, 2, 0, 2, 1, 1]])
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def compute_flat_gradients(out, inputs):
    return [grad.flatten() for grad in torch.autograd.grad(out.sin().sum(), inputs)]


@DTYPES
@pytest.mark.parametrize("leading_shape", [(), (3,), (2, 3), (2, 1, 3)])
@pytest.mark.parametrize("concat", [True, False])
def test_output_and_gradients_match_gatconv(leading_shape, dtype, concat):
    conv = GATConv(6, 3, heads=4, concat=concat).to(dtype)
    torch.nn.init.normal_(conv.bias)
    layer = GraphAttention.from_pyg(conv)
    x = torch.randn(*leading_shape, 5, 6, dtype=dtype, requires_grad=True)
    actual = layer(x, EDGE_INDEX)
    expected = torch.stack([conv(snapshot, EDGE_INDEX) for snapshot in x.view(-1, 5, 6)])
    torch.testing.assert_close(actual, expected.view_as(actual))
    torch.testing.assert_close(
        compute_flat_gradients(actual, [x, layer.weight, layer.att_src, layer.att_dst, layer.bias]),
        compute_flat_gradients(
            expected, [x, conv.lin.weight, conv.att_src, conv.att_dst, conv.bias]
        ),
        rtol=1e-4,
        atol=1e-4,
    )


@DTYPES
def test_edge_features_match_gatconv(dtype):
    conv = GATConv(3, 2, heads=4, edge_dim=2).to(dtype)
    layer = GraphAttention.from_pyg(conv)
    x = torch.randn(4, 5, 3, dtype=dtype)
    edge_attr = torch.randn(6, 2, dtype=dtype, requires_grad=True)
    actual = layer(x, EDGE_INDEX, edge_attr=edge_attr)
    expected = torch.stack([conv(snapshot, EDGE_INDEX, edge_attr) for snapshot in x])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        compute_flat_gradients(actual, [edge_attr, layer.edge_projection]),
        compute_flat_gradients(expected, [edge_attr, conv.lin_edge.weight]),
    )


@pytest.mark.parametrize(
    ("make_conv", "message"),
    [
        (lambda: GATConv(2, 2, aggr="mean"), "aggr='mean'"),
        (lambda: GATConv(2, 2, add_self_loops=False), "add_self_loops=False"),
        (lambda: GATConv((2, 3), 2), "pair of in_channels"),
        (lambda: GATConv(-1, 2), "in_channels=-1"),
        (lambda: GATv2Conv(2, 2), "got a GATv2Conv"),
    ],
)
def test_from_pyg_rejects_unsupported_option(make_conv, message):
    with pytest.raises(InvalidArgumentError, match=message):
        GraphAttention.from_pyg(make_conv())


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_positional_edge_attr_is_rejected(shape):
    layer = GraphAttention.from_pyg(GATConv(3, 2, edge_dim=1))
    with pytest.raises(InvalidArgumentError, match="edge_attr="):
        layer(torch.randn(5, 3), EDGE_INDEX, torch.rand(shape))


@pytest.mark.parametrize("is_training", [True, False])
def test_dropout_matches_gatconv(is_training):
    conv = GATConv(3, 2, heads=4, dropout=0.5).train(is_training)
    layer = GraphAttention.from_pyg(conv)
    x = torch.randn(5, 3)
    # Without self-loops in the input, both layers draw a mask of the same shape.
    edge_index = EDGE_INDEX[:, EDGE_INDEX[0] != EDGE_INDEX[1]]
    torch.manual_seed(1)
    expected = conv(x, edge_index)
    torch.manual_seed(1)
    torch.testing.assert_close(layer(x, edge_index), expected)


def test_negative_weight_is_rejected():
    with pytest.raises(InvalidArgumentError, match="edge_weight must not be negative, got -0.5"):
        GraphAttention(3, 2)(torch.randn(2, 3), torch.tensor([[0], [1]]), torch.tensor([-0.5]))


def test_unreadable_negative_weight_gives_nan_at_its_target():
    layer = GraphAttention(3, 2)
    x = torch.randn(2, 3)
    run_layer = torch.func.vmap(lambda edge_weight: layer(x, torch.tensor([[0], [1]]), edge_weight))
    out = run_layer(torch.tensor([[-0.5]]))[0]
    assert out[0].isfinite().all()
    assert out[1].isnan().all()


@DTYPES
def test_n_id_gives_full_graph_output_on_subgraph(dtype):
    layer = GraphAttention(3, 2, num_nodes=30, embedding_dim=4).to(dtype)
    x = torch.randn(2, 30, 3, dtype=dtype)
    edge_index = torch.randint(30, (2, 90))
    seeds = torch.tensor([7, 21])
    n_id, local_edge_index, local_seeds, _ = k_hop_subgraph(
        seeds, 1, edge_index, relabel_nodes=True, num_nodes=30
    )
    actual = layer(x[:, n_id], local_edge_index, n_id=n_id)[:, local_seeds]
    assert len(n_id) < 30
    torch.testing.assert_close(actual, layer(x, edge_index)[:, seeds])


def test_n_id_supports_pyg_batch():
    layer = GraphAttention(3, 2, num_nodes=5, embedding_dim=4)
    graphs = [
        Data(torch.randn(5, 3), torch.randint(5, (2, 8)), n_id=torch.arange(5)) for _ in range(3)
    ]
    batch = Batch.from_data_list(graphs)
    expected = torch.cat([layer(graph.x, graph.edge_index) for graph in graphs])
    torch.testing.assert_close(layer(batch.x, batch.edge_index, n_id=batch.n_id), expected)


def test_embedding_dim_requires_num_nodes():
    with pytest.raises(InvalidArgumentError, match="embedding_dim=4 requires num_nodes"):
        GraphAttention(3, 2, embedding_dim=4)


def test_edge_weight_equals_duplicate_edges_and_has_gradient():
    layer = GraphAttention(3, 2)
    x = torch.randn(2, 3, 3)
    edge_weight = torch.tensor([2.0, 0.0], requires_grad=True)
    out = layer(x, torch.tensor([[0, 2], [1, 1]]), edge_weight)
    torch.testing.assert_close(out, layer(x, torch.tensor([[0, 0], [1, 1]])))
    out.square().sum().backward()
    assert edge_weight.grad[0] != 0
    assert edge_weight.grad[1] == 0


def test_features_of_zero_weight_edge_are_ignored():
    layer = GraphAttention(3, 2, edge_dim=2)
    x = torch.randn(5, 3)
    edge_attr = torch.randn(6, 2)
    edge_weight = torch.tensor([0.0, 1, 1, 1, 1, 1])
    expected = layer(x, EDGE_INDEX[:, 1:], edge_attr=edge_attr[1:])
    torch.testing.assert_close(layer(x, EDGE_INDEX, edge_weight, edge_attr), expected)


def test_attention_sums_to_one_at_each_target():
    edge_index, alpha = GraphAttention(3, 2).attention(torch.randn(2, 4, 5, 3), EDGE_INDEX)
    total = torch.zeros(2, 4, 5, 4).index_add(2, edge_index[1], alpha)
    torch.testing.assert_close(total, torch.ones_like(total))


def test_node_adaptive_layer_follows_aggregation():
    layer = GraphAttention(3, 2, num_nodes=5, embedding_dim=4)
    x = torch.randn(2, 6, 5, 3)
    actual = layer(x, EDGE_INDEX)
    adapt = layer.adapt
    layer.adapt = None
    torch.testing.assert_close(actual, adapt(layer(x, EDGE_INDEX)))

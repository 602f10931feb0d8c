import pytest
import torch
from torch_geometric import nn as pyg

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import PerSnapshot
from tests.nn.pyg_temporal import import_recurrent_layers

EDGE_INDEX = torch.tensor([[0, 1, 2, 2, 3, 4], [1, 2, 0, 2, 1, 3]])
# For each convolution, its factory and the shape of its edge argument.
CONVOLUTIONS = {
    "GATv2Conv": (lambda: pyg.GATv2Conv(3, 2, heads=2, edge_dim=2), (6, 2)),
    "SAGEConv": (lambda: pyg.SAGEConv(3, 2), None),
    "GCNConv": (lambda: pyg.GCNConv(3, 2), (6,)),
    "TransformerConv": (lambda: pyg.TransformerConv(3, 2, heads=2, edge_dim=2), (6, 2)),
    "GINEConv": (lambda: pyg.GINEConv(torch.nn.Linear(3, 2), edge_dim=2), (6, 2)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("leading_shape", [(), (6,), (2, 3)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_output_and_gradients_equal_loop_over_snapshots(name, leading_shape, is_dynamic):
    make_conv, edge_shape = CONVOLUTIONS[name]
    conv = make_conv()
    x = torch.randn(*leading_shape, 5, 3, requires_grad=True)
    edge_inputs = []
    snapshot_inputs = [x.view(-1, 5, 3)]
    if edge_shape:
        edge_input = torch.rand(
            *(leading_shape if is_dynamic else ()), *edge_shape, requires_grad=True
        )
        edge_inputs.append(edge_input)
        snapshot_inputs.append(
            edge_input.expand(*leading_shape, *edge_shape).reshape(-1, *edge_shape)
        )
    outputs = [conv(snapshot, EDGE_INDEX, *rest) for snapshot, *rest in zip(*snapshot_inputs)]
    expected = torch.stack(outputs).view(*leading_shape, 5, -1)
    actual = PerSnapshot(conv)(x, EDGE_INDEX, *edge_inputs)
    torch.testing.assert_close(actual, expected)
    leaves = [x, *edge_inputs, *conv.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), leaves),
        torch.autograd.grad(expected.sin().sum(), leaves),
    )


def test_cached_convolution_is_rejected():
    with pytest.raises(InvalidArgumentError, match="cached=False"):
        PerSnapshot(pyg.GCNConv(3, 2, cached=True))


class NormalizedConv(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.conv = pyg.GCNConv(3, 3)
        self.norm = norm

    def forward(self, x, edge_index):
        return self.norm(self.conv(x, edge_index))


class SumConv(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


class CenteredConv(SumConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) - x.mean(0)


class NodeBiasConv(SumConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + torch.arange(5.0)[:, None]


GLOBAL_LAYERS = {
    "GPSConv": lambda: pyg.GPSConv(3, pyg.GCNConv(3, 3)).eval(),
    "GraphNorm": lambda: NormalizedConv(pyg.GraphNorm(3)),
    "LayerNorm": lambda: NormalizedConv(pyg.LayerNorm(3)),
    "BatchNorm": lambda: NormalizedConv(pyg.BatchNorm(3)),
    "GINConv with BatchNorm": lambda: pyg.GINConv(pyg.MLP([3, 4, 2])),
    "mean over nodes": CenteredConv,
    "row for each node": NodeBiasConv,
}


def apply_in_loop(conv, x, *arguments):
    outputs = [conv(snapshot, *arguments) for snapshot in x.flatten(0, 1)]
    return torch.stack(outputs).unflatten(0, x.shape[:2])


@pytest.mark.parametrize("name", GLOBAL_LAYERS)
def test_layer_that_reads_all_nodes_equals_loop(name):
    conv = GLOBAL_LAYERS[name]()
    x = torch.randn(2, 3, 5, 3)
    expected = apply_in_loop(conv, x, EDGE_INDEX)
    torch.testing.assert_close(PerSnapshot(conv)(x, EDGE_INDEX), expected)


def test_layer_without_edges_equals_loop():
    norm = pyg.GraphNorm(3)
    x = torch.randn(2, 3, 5, 3)
    torch.testing.assert_close(PerSnapshot(norm)(x), apply_in_loop(norm, x))


@pytest.mark.parametrize(
    "make_conv",
    [SumConv, lambda: pyg.GATv2Conv(3, 2), lambda: NormalizedConv(torch.nn.Dropout())],
    ids=["custom", "GATv2Conv", "dropout"],
)
def test_local_layer_runs_once_per_call(make_conv):
    layer = PerSnapshot(make_conv())
    x = torch.randn(2, 3, 5, 3)
    layer(x, EDGE_INDEX)
    input_shapes = []
    layer.conv.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape))
    layer(x, EDGE_INDEX)
    assert input_shapes == [(30, 3)]
    assert all(module.training for module in layer.modules())


def test_weights_of_each_snapshot_can_be_edge_attr():
    conv = pyg.GATv2Conv(3, 2, edge_dim=1)
    x = torch.randn(2, 4, 5, 3)
    edge_weight = torch.rand(2, 4, 6)
    actual = PerSnapshot(conv)(x, EDGE_INDEX, edge_weight)
    torch.testing.assert_close(actual[1, 2], conv(x[1, 2], EDGE_INDEX, edge_weight[1, 2]))


def test_recurrent_cell_takes_and_returns_states():
    cell = import_recurrent_layers().GConvLSTM(3, 4, K=2)
    x = torch.randn(2, 5, 3)
    hidden_state, cell_state = torch.randn(2, 2, 5, 4)
    actual = PerSnapshot(cell)(x, EDGE_INDEX, H=hidden_state, C=cell_state)
    expected = cell(x[1], EDGE_INDEX, H=hidden_state[1], C=cell_state[1])
    torch.testing.assert_close((actual[0][1], actual[1][1]), expected)


def test_attention_weights_have_leading_axes():
    conv = pyg.GATConv(3, 2)
    x = torch.randn(2, 3, 5, 3)
    _, (_, alpha) = PerSnapshot(conv)(x, EDGE_INDEX, return_attention_weights=True)
    _, (_, expected) = conv(x[1, 2], EDGE_INDEX, return_attention_weights=True)
    torch.testing.assert_close(alpha[1, 2], expected)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_adjacency_equals_edge_list():
    layer = PerSnapshot(pyg.SAGEConv(3, 2))
    x = torch.randn(2, 3, 5, 3)
    adj_t = torch.zeros(5, 5).index_put(tuple(EDGE_INDEX.flip(0)), torch.ones(6)).to_sparse_csr()
    torch.testing.assert_close(layer(x, adj_t), layer(x, EDGE_INDEX))


def test_bipartite_input_is_rejected():
    with pytest.raises(InvalidArgumentError, match="x must be one tensor"):
        PerSnapshot(pyg.SAGEConv(3, 2))((torch.randn(5, 3),) * 2, EDGE_INDEX)

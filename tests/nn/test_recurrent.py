import functools

import pytest
import torch
from torch_geometric import nn as pyg

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import GraphGRUCell, GraphLSTMCell, GraphRNN
from tests.nn.pyg_temporal import import_recurrent_layers

EDGE_INDEX = torch.tensor([[0, 1, 2, 2, 3, 4], [1, 2, 0, 2, 1, 3]])
EDGE_WEIGHT = torch.linspace(0.5, 2, 6)
CONVOLUTIONS = {
    "DiffusionConv": sg.nn.DiffusionConv,
    "MixHop": sg.nn.MixHop,
    "GraphAttention": functools.partial(sg.nn.GraphAttention, heads=1),
    "GCNConv": pyg.GCNConv,
    "ChebConv": functools.partial(pyg.ChebConv, K=2),
    "SAGEConv": pyg.SAGEConv,
    "GATv2Conv": functools.partial(pyg.GATv2Conv, edge_dim=1),
}


def randomize_parameters(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


@torch.no_grad()
def test_gru_cell_matches_gconvgru():
    reference = randomize_parameters(import_recurrent_layers().GConvGRU(3, 4, K=3))
    cell = GraphGRUCell(functools.partial(pyg.ChebConv, K=3), 3, 4)
    for conv, gate_names in (cell.gates, "rz"), (cell.candidate, "h"):
        pairs = [
            [getattr(reference, f"conv_{part}_{gate}") for part in "xh"] for gate in gate_names
        ]
        conv.bias.copy_(torch.cat([x_conv.bias + h_conv.bias for x_conv, h_conv in pairs]))
        for degree, linear in enumerate(conv.lins):
            blocks = [torch.cat([item.lins[degree].weight for item in pair], 1) for pair in pairs]
            linear.weight.copy_(torch.cat(blocks))
    x = torch.randn(2, 6, 5, 3)
    actual = GraphRNN(cell)(x, EDGE_INDEX, EDGE_WEIGHT)
    for sample, states in zip(x, actual):
        h = None
        for snapshot, state in zip(sample, states):
            h = reference(snapshot, EDGE_INDEX, EDGE_WEIGHT, h)
            torch.testing.assert_close(state, h)


class InputGCNConv(torch.nn.Module):
    """`TGCN2` convolves only the input, whereas the T-GCN paper convolves the state too."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = sg.nn.PerSnapshot(pyg.GCNConv(3, out_channels))
        self.linear = torch.nn.Linear(in_channels - 3, out_channels, bias=False)

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x[..., :3], edge_index, edge_weight) + self.linear(x[..., 3:])


@torch.no_grad()
def test_gru_cell_matches_tgcn2():
    reference = randomize_parameters(import_recurrent_layers().TGCN2(3, 4, batch_size=2))
    cell = GraphGRUCell(InputGCNConv, 3, 4)
    for layer, gate_names in (cell.gates, "rz"), (cell.candidate, "h"):
        blocks = []
        for gate in gate_names:
            conv = getattr(reference, f"conv_{gate}")
            linear = getattr(reference, f"linear_{gate}")
            input_weight, state_weight = linear.weight.chunk(2, dim=1)
            bias = input_weight @ conv.bias + linear.bias
            blocks.append((input_weight @ conv.lin.weight, bias, state_weight))
        parameters = layer.conv.conv.lin.weight, layer.conv.conv.bias, layer.linear.weight
        for parameter, values in zip(parameters, zip(*blocks)):
            parameter.copy_(torch.cat(values))
    x = torch.randn(2, 6, 5, 3)
    h = None
    for snapshot, state in zip(x.unbind(1), GraphRNN(cell)(x, EDGE_INDEX, EDGE_WEIGHT).unbind(1)):
        h = reference(snapshot, EDGE_INDEX, EDGE_WEIGHT, h)
        torch.testing.assert_close(state, h)


@torch.no_grad()
def test_lstm_cell_without_propagation_matches_torch():
    reference = torch.nn.LSTM(3, 4, batch_first=True)
    cell = GraphLSTMCell(functools.partial(pyg.ChebConv, K=1), 3, 4)
    cell.gates.lins[0].weight.copy_(torch.cat([reference.weight_ih_l0, reference.weight_hh_l0], 1))
    cell.gates.bias.copy_(reference.bias_ih_l0 + reference.bias_hh_l0)
    x = torch.randn(2, 6, 5, 3)
    torch.testing.assert_close(GraphRNN(cell)(x, EDGE_INDEX)[:, :, 0], reference(x[:, :, 0])[0])


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("cell_class", [GraphGRUCell, GraphLSTMCell])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_rnn_equals_loop_over_samples_and_steps(name, cell_class, is_dynamic):
    cell = cell_class(CONVOLUTIONS[name], 3, 4)
    x = torch.randn(2, 3, 5, 3)
    edge_weight = 0.5 + torch.rand(2, 3, 6) if is_dynamic else EDGE_WEIGHT
    outputs = []
    for sample, weights in zip(x, edge_weight.expand(2, 3, 6)):
        state = None
        for snapshot, weight in zip(sample, weights):
            state = cell(snapshot, EDGE_INDEX, weight, state)
            outputs.append(state[0] if cell_class is GraphLSTMCell else state)
    expected = torch.stack(outputs).view(2, 3, 5, 4)
    actual = GraphRNN(cell)(x, EDGE_INDEX, edge_weight)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), list(cell.parameters())),
        torch.autograd.grad(expected.sin().sum(), list(cell.parameters())),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("name", [name for name in CONVOLUTIONS if name != "SAGEConv"])
def test_edge_weights_reach_convolution(name):
    cell = GraphGRUCell(CONVOLUTIONS[name], 3, 4)
    x = torch.randn(2, 5, 3)
    assert not torch.allclose(cell(x, EDGE_INDEX, EDGE_WEIGHT), cell(x, EDGE_INDEX, torch.ones(6)))


def test_subclass_of_cell_receives_tensors():
    class ReversedCell(GraphGRUCell):
        def forward(self, x, edge_index, edge_weight=None, h=None):
            return super().forward(x, edge_index.flip(0), edge_weight, h)

    rnn = GraphRNN(ReversedCell(pyg.GCNConv, 3, 4))
    reference = GraphRNN(GraphGRUCell(pyg.GCNConv, 3, 4))
    reference.load_state_dict(rnn.state_dict())
    x = torch.randn(2, 3, 5, 3)
    torch.testing.assert_close(rnn(x, EDGE_INDEX), reference(x, EDGE_INDEX.flip(0)))


def test_invalid_shapes_name_argument():
    x = torch.randn(2, 5, 3)
    with pytest.raises(InvalidArgumentError, match=r"h of shape \[2, 5, 4\], got \[5, 4\]"):
        GraphGRUCell(pyg.GCNConv, 3, 4)(x, EDGE_INDEX, h=torch.zeros(5, 4))
    with pytest.raises(InvalidArgumentError, match=r"make_conv\(7, 8\) .* 32 output channels"):
        GraphGRUCell(sg.nn.GraphAttention, 3, 4)(x, EDGE_INDEX)
    with pytest.raises(InvalidArgumentError, match="batch, time, node, channel"):
        GraphRNN(GraphGRUCell(pyg.GCNConv, 3, 4))(x, EDGE_INDEX)

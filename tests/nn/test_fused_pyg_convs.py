import pytest
import torch
from torch_geometric.nn import ChebConv, GCNConv

from stgraph.nn import PerSnapshot
from stgraph.nn.fused_pyg_convs import bind_fused_conv

# It has a self-loop, a duplicate edge and an isolated node.
EDGE_INDEX = torch.tensor([[0, 1, 2, 2, 3, 3], [1, 2, 0, 2, 1, 1]])
CONVOLUTIONS = {
    "GCNConv": lambda: GCNConv(3, 4),
    "GCNConv, fewer channels": lambda: GCNConv(3, 2, improved=True),
    "GCNConv, no normalization": lambda: GCNConv(3, 2, normalize=False, bias=False),
    "GCNConv, no self-loops": lambda: GCNConv(3, 2, add_self_loops=False),
    "ChebConv, K=1": lambda: ChebConv(3, 2, K=1),
    "ChebConv, K=4": lambda: ChebConv(3, 2, K=4),
    "ChebConv, random walk": lambda: ChebConv(3, 2, K=3, normalization="rw"),
    "ChebConv, no normalization": lambda: ChebConv(3, 2, K=3, normalization=None),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_output_and_gradients_match_pyg(name, is_weighted):
    conv = CONVOLUTIONS[name]()
    for parameter in conv.parameters():
        torch.nn.init.normal_(parameter)
    x = torch.randn(2, 3, 5, 3, requires_grad=True)
    edge_weight = (0.5 + torch.rand(6)).requires_grad_() if is_weighted else None
    actual = bind_fused_conv(conv, x, EDGE_INDEX, edge_weight)(x)
    expected = conv(x, EDGE_INDEX, edge_weight)
    torch.testing.assert_close(actual, expected)
    leaves = [x, *conv.parameters()] + ([edge_weight] if is_weighted and "K=1" not in name else [])
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), leaves),
        torch.autograd.grad(expected.sin().sum(), leaves),
        rtol=1e-4,
        atol=1e-4,
        equal_nan=True,
    )


@pytest.mark.parametrize(
    "modify",
    [
        lambda conv: conv.register_message_forward_hook(lambda _, __, out: 2 * out),
        lambda conv: conv.register_forward_hook(lambda _, __, out: 2 * out),
        lambda conv: conv.lin.register_forward_hook(lambda _, __, out: 2 * out),
    ],
    ids=["message", "forward", "submodule"],
)
def test_hooks_take_effect(modify):
    layer = PerSnapshot(GCNConv(3, 2))
    x = torch.randn(2, 5, 3)
    expected = 2 * layer(x, EDGE_INDEX)
    modify(layer.conv)
    torch.testing.assert_close(layer(x, EDGE_INDEX), expected)


@pytest.mark.parametrize(
    "options", [{"aggr": "max"}, {"flow": "target_to_source"}, {"in_channels": -1}]
)
def test_other_options_match_pyg(options):
    conv = GCNConv(**{"in_channels": 3, "out_channels": 2} | options)
    x = torch.randn(2, 5, 3)
    torch.testing.assert_close(PerSnapshot(conv)(x, EDGE_INDEX), conv(x, EDGE_INDEX))

import copy

import pytest
import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import DiffusionConv, GraphAttention, MixHop, NodeAdaptiveLinear

EDGE_INDEX = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]])
FACTORIES = {
    "DiffusionConv": lambda in_channels: DiffusionConv(in_channels, 2),
    "GraphAttention": lambda in_channels: GraphAttention(in_channels, 2),
    "MixHop": lambda in_channels: MixHop(in_channels, 2),
    "NodeAdaptiveLinear": lambda in_channels: NodeAdaptiveLinear(in_channels, 2, 5, 4),
}


@pytest.fixture(params=FACTORIES)
def make_layer(request):
    return FACTORIES[request.param]


def run_layer(layer, x):
    return layer(x) if isinstance(layer, NodeAdaptiveLinear) else layer(x, EDGE_INDEX)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_first_input_fixes_size(make_layer, dtype):
    layer = copy.deepcopy(make_layer(-1)).to(dtype)
    layer.reset_parameters()
    x = torch.randn(2, 5, 3, dtype=dtype)
    out = run_layer(layer, x)
    fixed_layer = make_layer(3).to(dtype)
    fixed_layer.load_state_dict(layer.state_dict())
    assert torch.equal(run_layer(fixed_layer, x), out)
    assert repr(layer) == repr(fixed_layer)
    with pytest.raises(InvalidArgumentError, match=r"node, 3\]"):
        run_layer(layer, torch.randn(5, 4, dtype=dtype))


def test_lazy_layer_loads_state_dict(make_layer):
    fixed_layer = make_layer(3)
    layer = make_layer(-1)
    layer.load_state_dict(make_layer(-1).state_dict())
    layer.load_state_dict(fixed_layer.state_dict())
    x = torch.randn(5, 3)
    assert torch.equal(run_layer(layer, x), run_layer(fixed_layer, x))


def test_layer_trains_after_first_call_in_inference_mode(make_layer):
    layer = make_layer(-1)
    parameters = list(layer.parameters())  # as an optimizer would hold them
    x = torch.randn(5, 3)
    with torch.inference_mode():
        run_layer(layer, x)
    run_layer(layer, x).square().sum().backward()
    assert all(parameter.grad is not None for parameter in parameters)


@pytest.mark.parametrize("in_channels", [(3, 4), -2])
def test_invalid_in_channels_is_rejected(make_layer, in_channels):
    with pytest.raises(InvalidArgumentError, match="in_channels must be one size"):
        make_layer(in_channels)

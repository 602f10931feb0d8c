"""The options `spatial_layer` and `temporal_layer` of ATGraph and MTGNN."""

import functools

import pandas as pd
import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError, UnsupportedOperationError
from tests.helpers import fit_forecaster, make_batch
from tests.models.helpers import PATH_EDGES, SPEC

NETWORKS = {
    "atgraph": sg.models.ATGraph,
    "atgraph, bottleneck": functools.partial(
        sg.models.ATGraph, learned_edges=2, attention_channels=8, hubs=2, context=True
    ),
    "atgraph, whole window": functools.partial(sg.models.ATGraph, whole_window=True),
    "mtgnn": functools.partial(sg.models.MTGNN, given_edges=True, context=True),
}
LAYER_OPTIONS = {
    "MixHop": {"spatial_layer": sg.nn.MixHop},
    "GCNConv": {"spatial_layer": pyg.GCNConv},
    "GATv2Conv": {"spatial_layer": functools.partial(pyg.GATv2Conv, edge_dim=1)},
    "TransformerConv": {"spatial_layer": pyg.TransformerConv},
    "GatedInception": {"temporal_layer": sg.nn.GatedInception},
    "TemporalConv": {"temporal_layer": functools.partial(sg.nn.TemporalConv, kernel_size=3)},
    "Linear": {"temporal_layer": torch.nn.Linear},
}


@pytest.mark.parametrize("network_name", NETWORKS)
@pytest.mark.parametrize("layer_name", LAYER_OPTIONS)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_custom_layer_trains_and_keeps_samples_apart(network_name, layer_name, is_dynamic):
    options = LAYER_OPTIONS[layer_name]
    network = NETWORKS[network_name](SPEC, layers=2, **options).eval()
    layer = network.layers[0]
    if "temporal_layer" in options:
        custom_layer = layer.time
    else:
        custom_layer = layer.inflow if network_name == "mtgnn" else layer.space
    assert type(custom_layer).__name__ == layer_name

    x = torch.randn(2, 12, 4, 2)
    weight = 0.5 + torch.rand((2, 12, 2) if is_dynamic else 2)
    forecast = network(make_batch(x, 4, edges=PATH_EDGES, weight=weight))
    assert forecast.shape == (2, 4, 4, 1)
    second_sample = make_batch(
        x[1:], 4, edges=PATH_EDGES, weight=weight[1:] if is_dynamic else weight
    )
    torch.testing.assert_close(network(second_sample), forecast[1:])
    forecast.sum().backward()
    assert any(parameter.grad.any() for parameter in custom_layer.parameters())


@pytest.mark.parametrize("name", NETWORKS)
def test_hook_on_first_temporal_layer_receives_hidden_state(name):
    network = NETWORKS[name](SPEC).eval()
    batch = make_batch(torch.randn(2, 12, 4, 2), 4, edges=PATH_EDGES)
    expected = network(batch)
    input_sizes = []
    network.layers[0].time.register_forward_pre_hook(
        lambda _, inputs: input_sizes.append(inputs[0].size(-1))
    )
    torch.testing.assert_close(network(batch), expected)
    assert input_sizes == [32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spatial_layer": sg.nn.MixHop(32, 32)}, "spatial_layer must be a class or a function"),
        ({"temporal_layer": "gru"}, "temporal_layer must be a class or a function"),
        ({"temporal_layer": functools.partial(sg.nn.GatedInception, stride=2)}, "for a fixed k"),
    ],
)
@pytest.mark.parametrize("name", ["atgraph", "mtgnn"])
def test_invalid_factory_is_rejected(name, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        NETWORKS[name](SPEC, **options)


class MixHopATGraph(sg.models.ATGraph):
    def __init__(self, spec, **options):
        super().__init__(spec, spatial_layer=sg.nn.MixHop, **options)


def test_factory_is_saved_through_subclass(traffic, tmp_path):
    fit_options = {"validation": 0}
    model = fit_forecaster("atgraph", traffic, fit=fit_options, spatial_layer=sg.nn.MixHop)
    with pytest.raises(ValueError, match="spatial_layer=.*constructor"):
        model.save(tmp_path / "model")
    with pytest.raises(UnsupportedOperationError, match="spatial_layer is a MixHop"):
        model.attention(traffic)
    model = fit_forecaster(MixHopATGraph, traffic, fit=fit_options)
    model.save(tmp_path / "model")
    loaded_model = sg.Forecaster.load(tmp_path / "model", network=MixHopATGraph)
    pd.testing.assert_frame_equal(loaded_model.predict(traffic), model.predict(traffic))


@pytest.mark.parametrize("uses_signal_edges", [False, True])
def test_explainer_mask_applies_only_to_signal_edges(uses_signal_edges):
    network = sg.models.MTGNN(SPEC, given_edges=uses_signal_edges).eval()
    batch = make_batch(torch.randn(2, 12, 4, 2), 4, edges=[[0, 1, 2, 3] * 2, [1, 2, 3, 0] * 2])
    expected = network(batch)
    set_masks(network, torch.zeros(8), batch.edge_index, apply_sigmoid=False)
    assert torch.allclose(network(batch), expected, atol=1e-5) != uses_signal_edges

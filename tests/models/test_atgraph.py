import dataclasses

import numpy as np
import pytest
import torch
from torch_geometric.explain import Explainer, GNNExplainer

import stgraph as sg
from tests.helpers import fit_forecaster
from tests.models.helpers import SPEC, compute_dependency_mask


@pytest.mark.parametrize("window", [3, 12, 50])
def test_receptive_field_covers_window_and_follows_edges(window):
    network = sg.models.ATGraph(dataclasses.replace(SPEC, window=window))
    dependency_mask = compute_dependency_mask(network, window)
    assert dependency_mask[2, :, :3].all()
    assert not dependency_mask[0, :, 1:].any()
    assert not dependency_mask[3, :, :3].any()


@pytest.mark.parametrize(("preset", "is_weighted"), [("paper", False), ("default", True)])
def test_only_default_preset_reads_edge_weights(preset, is_weighted, traffic):
    model = fit_forecaster("atgraph", traffic, preset=preset)
    batch = model.batch(traffic)

    def forecast_with_scale(scale):
        return model.network(batch._replace(edge_weight=scale * batch.edge_weight))

    assert torch.equal(forecast_with_scale(0.5), forecast_with_scale(1)) != is_weighted
    assert not torch.equal(forecast_with_scale(0), forecast_with_scale(1))


def test_channels_must_be_multiple_of_heads():
    with pytest.raises(sg.exceptions.InvalidArgumentError, match="channels=30 .* heads=4"):
        sg.models.ATGraph(SPEC, channels=30)


class NodeLevelModel(torch.nn.Module):
    """A network with the signature that PyG's explainer calls."""

    def __init__(self, network, batch):
        super().__init__()
        self.network = network
        self.batch = batch

    def forward(self, x, edge_index):
        window = x.unflatten(1, (12, -1)).transpose(0, 1)[None]
        return self.network(self.batch._replace(x=window, edge_index=edge_index))[0, 0]


@pytest.mark.slow
def test_explainer_ranks_edges_from_congested_sources_highest():
    signal = sg.simulate(sensors=16, days=14, outages=0)
    model = sg.Forecaster(horizon=1)
    model.fit(signal[:1100], max_steps=150, batch_size=32, device="cpu", progress=False)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    hits = []
    for end_step in range(1150, 1340, 10):
        batch = model.batch(signal[:end_step])
        module = NodeLevelModel(model.network, batch)
        x = batch.x[0].transpose(0, 1).flatten(1)
        lowest_forecast, node = module(x, batch.edge_index)[:, 0].min(0)
        if lowest_forecast < -2:
            algorithm = GNNExplainer(30, lr=0.1, edge_ent=0.0, edge_size=0.05)
            explainer = Explainer(module, algorithm, "model", config, edge_mask_type="object")
            edge_mask = explainer(x, batch.edge_index, index=int(node)).edge_mask
            source, target = batch.edge_index[:, edge_mask.topk(2).indices]
            hits.append(((target == node) & (batch.x[0, -1, source, 0] < -1)).any())
    assert len(hits) >= 5
    assert np.mean(hits) >= 0.8

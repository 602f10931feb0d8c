"""Node sampling, by which the transforms train on a large graph."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg


@pytest.fixture(scope="module")
def objective():
    table = sg.simulate(sensors=60, days=3.2 * 365, freq="D").to_frame(long=True)
    table["price"] = np.random.default_rng(0).normal(size=len(table))
    table["value"] += 5 * table.price + 50 * (pd.DatetimeIndex(table.time).day_of_year == 100)
    signal = sg.read(table, sensor="sensor", known="price")
    return sg.Forecaster(window=4, horizon=2).prepare(signal, validation=0, device="cpu").module


def test_node_subset_gets_same_baseline_as_full_graph(objective):
    pipeline = objective.eval().model.pipeline
    origins = torch.arange(455, 470)
    nodes = slice(1, None, 4)
    torch.nn.init.zeros_(pipeline[6].attention.node_mean_projection.weight)  # it mixes the nodes
    zeros = torch.zeros(15, 2, 60, 1)
    _, full_change = pipeline(objective.dataset.get_windows(origins))
    _, subset_change = pipeline(objective.dataset.select_nodes(nodes).get_windows(origins), nodes)
    expected = full_change.invert(zeros)[:, :, nodes]
    torch.testing.assert_close(subset_change.invert(zeros[:, :, nodes]), expected)


def test_transforms_learn_from_sampled_origins(objective):
    model = objective.train().model

    def compute_gradients(first_origin):
        origins = torch.arange(first_origin, first_origin + 50)
        objective.node_sampler = objective.node_sampler._replace(origins=origins)
        torch.manual_seed(0)
        parameters = model.pipeline[6].attention.score_bias, model.networks[0].input.weight
        return torch.autograd.grad(objective.loss(torch.arange(300, 304)), parameters)

    first = compute_gradients(100)
    second = compute_gradients(500)
    assert not torch.allclose(first[0], second[0])
    assert torch.allclose(first[1], second[1])


def test_transform_without_node_axes_disables_sampling():
    class Undeclared(sg.transforms.DampOutliers):
        node_axes = None

    model = sg.Forecaster(transforms=[Undeclared(), *sg.Forecaster().transforms[1:]])
    assert model.prepare(sg.simulate(sensors=60, days=3, freq="h")).module.node_sampler is None

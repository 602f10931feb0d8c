"""The effect of the graph layers and the learned edges on a forecast, on simulated data."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame

UNTRAINED = {"max_steps": 1, "lr": 1e-30}
NO_BASELINE = {"profile": False, "anchor": False}  # white noise needs neither, and fits are faster

for_each_graph_learner = pytest.mark.parametrize("name", ["atgraph", "mtgnn"])


@pytest.fixture(scope="module")
def signal():
    return sg.simulate(sensors=25, days=10)


def learn_edges(name, signal, **fit_options):
    """Fit without the graph, and return the learned edges with a column `is_road`."""
    fit_options = {"validation": 0} | fit_options
    model = fit_forecaster(name, signal.with_graph(None), lookback=6, fit=fit_options)
    roads = signal.graph.to_frame()[["source", "target"]].assign(is_road=1)
    return model.learned_graph().merge(roads, how="left").fillna({"is_road": 0})


@for_each_graph_learner
def test_correlations_find_withheld_roads_before_training(name, signal):
    assert learn_edges(name, signal, **UNTRAINED).is_road.sum() > 0.9 * signal.graph.num_edges


@pytest.mark.slow
@for_each_graph_learner
def test_training_moves_weight_to_withheld_roads(name, signal):
    def compute_road_fraction(**fit_options):
        edges = learn_edges(name, signal, **fit_options)
        return np.average(edges.is_road, weights=edges.weight)

    assert compute_road_fraction(max_steps=80) > 1.2 * compute_road_fraction(**UNTRAINED)


def test_update_with_new_sensor_extends_prior(traffic):
    fit_options = {"validation": 0}
    model = fit_forecaster("atgraph", traffic[:100].select(traffic.sensors[:5]), 1, fit_options)
    old_prior = model.network.graph_learner.prior
    model.update(traffic[:120], max_steps=1, validation=0, progress=False)
    prior = model.network.graph_learner.prior
    assert torch.equal(prior[:5], old_prior)
    assert len(prior[5].unique()) > 1  # its own leading nodes, not the mean of the other rows
    assert not torch.equal(prior[5], old_prior.double().mean(0).long())


def compute_lagged_sensor_error(name, graph, **options):
    """Return the MAE of sensor b, which repeats a's noise one step later. Without a it is near 4."""
    values = np.random.default_rng(0).normal(50, 5, (1000, 4))
    values[1:, 1] = values[:-1, 0]
    signal = sg.read(make_wide_frame(values), graph=graph)
    model = fit_forecaster(
        name, signal[:800], 80, {"validation": 0}, horizon=1, **NO_BASELINE | options
    )
    return model.evaluate(signal, by="sensor").mae["b"]


def test_graph_attention_propagates_reading_along_signal_edge():
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    assert compute_lagged_sensor_error("atgraph", edges, learned_edges=0, hubs=0) < 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("atgraph", {"hubs": 0}), ("mtgnn", {})])
def test_learned_edge_propagates_reading_without_graph(name, options):
    assert compute_lagged_sensor_error(name, None, **options) < 2

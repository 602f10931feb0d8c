"""Static features, edge features and dynamic graphs, from the table to the forecast."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataError, SchemaMismatchError
from tests.helpers import assert_forecasts_close, fit_forecaster


@pytest.fixture(scope="module")
def static(traffic):
    columns = {
        "sensor": traffic.sensors,
        "name": list("uvwxyz"),
        "lanes": [1, 2, 3, 4, 5, np.nan],
        "road": ["ring", "town", "town", "ring", None, "town"],
    }
    return pd.DataFrame(columns)[::-1]


@pytest.fixture(scope="module")
def edges(traffic):
    table = traffic.graph.to_frame()
    return table.assign(lanes=np.arange(len(table)) % 3)


def close_edges(signal, edges, step):
    """Give `signal` a dynamic graph whose first two edges close at `step`."""
    states = edges.assign(time=signal.times[0]), edges[2:].assign(time=signal.times[step])
    return signal.with_graph(pd.concat(states))


def test_features_reach_batch_by_id_and_scaled(traffic, static, edges):
    signal = sg.read(traffic.to_frame().iloc[:, ::-1], graph=edges[::-1], static=static)
    batch = fit_forecaster("atgraph", signal, steps=1).batch(signal)
    lanes = (np.arange(1, 6) - 3) / np.sqrt(2)
    expected = np.c_[[*lanes, 0], [1, 0, 0, 1, 0, 0], [0, 1, 1, 0, 0, 1]]
    np.testing.assert_allclose(batch.static.cpu(), expected, atol=1e-6)
    assert torch.equal(batch.edge_index.cpu(), traffic.graph.edge_index)
    z_scores = (edges.lanes - edges.lanes.mean()) / edges.lanes.std(ddof=0)
    np.testing.assert_allclose(batch.edge_attr[:, 0].cpu(), z_scores, atol=1e-6)


@pytest.mark.parametrize("name", ["atgraph", "mtgnn"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_features_are_used_and_saved(name, preset, traffic, static, edges, tmp_path):
    frame = traffic.to_frame()
    signal = close_edges(sg.read(frame, static=static), edges, 200)
    fit_forecaster(name, signal, preset=preset).save(tmp_path / "model")
    model = sg.Forecaster.load(tmp_path / "model")
    expected = model.predict(signal)
    assert_forecasts_close(model.predict(frame), expected, 1e-6)
    without_features = close_edges(signal, edges.drop(columns="lanes"), 200)
    assert_forecasts_close(model.predict(without_features), expected, 1e-6)
    assert not model.predict(frame, static=static.assign(lanes=2)).equals(expected)
    with_other_features = close_edges(signal, edges.assign(lanes=-edges.lanes), 200)
    assert model.predict(with_other_features).equals(expected) == (name == "mtgnn")


def test_graph_and_features_require_fit_with_them(traffic, static, edges):
    frame = traffic.to_frame()
    model = fit_forecaster("atgraph", frame, steps=1)
    for name, value in ("graph", edges), ("static", static):
        with pytest.raises(SchemaMismatchError, match=f"fitted without {name}="):
            model.predict(frame, **{name: value})
    with pytest.raises(DataError, match="static= has no row for the sensors 's5'"):
        sg.read(frame, static=static[1:])


def test_explicit_graph_replaces_fitted_graph_and_implied_graph_does_not(
    fitted_model, traffic, edges
):
    frame = traffic.to_frame()
    new_edges = edges[2:].drop(columns="lanes")
    original = fitted_model.predict(frame)
    changed = fitted_model.predict(frame, graph=new_edges)
    assert not changed.equals(original)
    assert_forecasts_close(fitted_model.predict(traffic.with_graph(new_edges)), changed, 1e-6)
    assert_forecasts_close(fitted_model.predict(traffic, graph=new_edges), changed, 1e-6)
    coordinates = pd.DataFrame(traffic.coordinates, traffic.sensors, ["lat", "lon"])
    assert_forecasts_close(
        fitted_model.predict(sg.read(frame, coordinates=coordinates)), original, 1e-6
    )


@pytest.mark.parametrize("name", sg.list_models().query("graph").index)
def test_graph_change_affects_only_later_forecasts(name, traffic, edges):
    signal = close_edges(traffic, edges, 100)
    model = fit_forecaster(name, signal[:300], fit={"validation": 0})
    reversed_edges = edges.assign(source=edges.target, target=edges.source, time=traffic.times[350])
    changed_signal = traffic.with_graph(pd.concat([signal.graph.to_frame(), reversed_edges]))
    rows = model.backtest(signal)
    changed_rows = model.backtest(changed_signal)
    is_before = rows.origin < traffic.times[350]
    is_first = rows.origin == traffic.times[350]
    assert_forecasts_close(rows[is_before], changed_rows[is_before], 1e-4)
    assert not np.allclose(rows.forecast[is_first], changed_rows.forecast[is_first], 1e-7, 0)
    assert_forecasts_close(model.predict(changed_signal[:351]), changed_rows[is_first], 1e-3)


@pytest.mark.slow
def test_dynamic_graph_selects_leading_sensor():
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=1500, freq="h")
    leaders = rng.normal(50, 5, (1500, 2))
    active_leader = rng.integers(2, size=300).repeat(5)
    follower = np.roll(leaders[np.arange(1500), active_leader], 1)
    frame = pd.DataFrame(np.c_[leaders, follower], times, list("abc"))
    edges = pd.DataFrame(
        {"time": times, "source": np.array(["a", "b"])[active_leader], "target": "c"}
    )

    def compute_follower_mae(graph):
        signal = sg.read(frame, graph=graph)
        model = sg.Forecaster(horizon=1).fit(signal[:1200], max_steps=150, progress=False)
        return model.evaluate(signal, by="sensor").mae["c"]

    assert compute_follower_mae(edges) < compute_follower_mae(edges.drop(columns="time")) / 2


def test_numeric_feature_accepts_missing_marker_and_rejects_text(traffic):
    def read_lanes(*values):
        static = pd.DataFrame({"sensor": traffic.sensors, "lanes": [*values, "2", "3", "4", "5"]})
        return sg.read(traffic.to_frame(), static=static).static.lanes

    np.testing.assert_array_equal(read_lanes("n/a", "1"), [np.nan, 1, 2, 3, 4, 5])
    with pytest.raises(DataError, match="about 2"):
        read_lanes("about 2", "1")

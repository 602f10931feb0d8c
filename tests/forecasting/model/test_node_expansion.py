import copy

import numpy as np
import pandas as pd
import pytest
import torch

from stgraph.exceptions import DataWarning, SchemaMismatchError
from tests.helpers import MyNet, assert_forecasts_close, fit_forecaster


def test_unseen_sensor_is_as_accurate_as_fitted_sensor(city, city_model):
    mae = city_model.evaluate(city.assign(new=300 * city.b), stride=7, by="sensor").mae
    assert mae["new"] / 300 < 1.15 * mae["b"]
    expected = city_model.evaluate(city, stride=7, by="sensor").mae
    np.testing.assert_allclose(mae[:8], expected, rtol=0.03)


def test_unseen_sensor_reads_nothing_after_origin(city, city_model):
    frame = city.assign(new=city.b + city.c)
    rows = city_model.backtest(frame, start=500, stride=10_000, level=90)
    assert_forecasts_close(rows, city_model.predict(frame[:500], level=90))


def test_other_sensors_change_neither_model_nor_random_state(city, city_model):
    expected = city_model.predict(city)
    random_state = torch.get_rng_state()
    with pytest.warns(DataWarning, match="lacks the fitted sensors 'a'.*'A'.*misspelled"):
        assert "A" in set(city_model.predict(city.rename(columns={"a": "A"})).sensor)
    assert torch.equal(random_state, torch.get_rng_state())
    assert city_model.input_sensors == list(city)
    assert city_model.predict(city).equals(expected)


@pytest.mark.parametrize("name", ["atgraph", "linear", "lstm-aed"])
def test_absent_sensor_equals_empty_column_without_rows(city, name):
    model = fit_forecaster(name, city[:400])
    with pytest.warns(DataWarning, match="'c' are stale"):
        expected = model.predict(city.assign(c=np.nan), level=80).query("sensor != 'c'")
    assert_forecasts_close(model.predict(city.drop(columns="c"), level=80), expected)
    assert "c" not in model.evaluate(city.drop(columns="c"), stride=50, by="sensor").index


def test_wide_table_may_lack_named_target(city):
    model = fit_forecaster("last", city[:400], fit={"targets": ["a", "b"]})
    assert set(model.predict(city.drop(columns="a")).sensor) == {"b"}


def test_edges_of_unseen_sensor_are_used(traffic):
    model = fit_forecaster(MyNet, traffic.select(traffic.sensors[1:]), 20)
    edges = traffic.graph.to_frame()
    assert "s0" in set(edges.target)
    forecasts = [
        model.predict(traffic.to_frame(), graph=graph).query("sensor == 's0'").forecast
        for graph in (edges, edges.query("target != 's0'"))
    ]
    assert not np.allclose(*forecasts)


def test_unseen_sensor_is_linked_by_coordinates(city):
    coordinates = pd.DataFrame({"sensor": list(city), "x": np.arange(8) * 100.0, "y": 0.0})
    frame = city[:400].drop(columns="h")
    model = fit_forecaster("atgraph", frame, fit={"coordinates": coordinates[:7]})
    edges = model.attention(city, coordinates=coordinates).query("target == 'h'")
    weights = edges.set_index("source").weight
    assert weights["g"] > 10 * weights.get("a", 0)


@pytest.mark.parametrize(
    "options",
    [{"model": name} for name in ("ha", "linear", "astgcn", "lstm-aed", "hcp")]
    + [{"model": "atgraph", "preset": "paper"}],
)
def test_model_with_node_parameters_needs_update_for_unseen_sensor(traffic, options):
    frame = traffic.to_frame()
    model = fit_forecaster(signal=frame[:300].drop(columns="s2"), **options)
    with pytest.raises(SchemaMismatchError, match="'s2'.*update"):
        model.predict(frame)
    forecast = model.update(frame, max_steps=3, progress=False).predict(frame, level=90)
    assert set(forecast.sensor) == set(frame)
    assert forecast.notna().all(axis=None)


def test_target_sensors_ignore_unseen_sensors(city):
    model = fit_forecaster("gru", city[:400], target_sensors="a")
    assert_forecasts_close(model.predict(city.assign(new=1.0)), model.predict(city))
    with pytest.raises(SchemaMismatchError, match="forecasts 'a'.*only 'b'"):
        model.predict(city[["b"]])


@pytest.mark.parametrize("hour_count", [8, pytest.param(30, marks=pytest.mark.slow)])
def test_new_sensor_borrows_daily_shape_before_and_after_update(city, city_model, hour_count):
    frame = city.assign(new=city.d.where(city.index >= city.index[1200 - hour_count]))
    for model in city_model, copy.copy(city_model).update(frame[:1200], progress=False):
        scores = model.evaluate(frame[:1224], start=1200, level=90, by="sensor").loc["new"]
        assert scores.mape < 35
        assert scores.coverage_90 > 60

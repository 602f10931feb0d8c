import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import FitWarning, InsufficientDataError
from stgraph.training.trainer import Trainer
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

FITTED_STEPS = 42 * 24


def update_copy(model, data, **options):
    return copy.copy(model).update(data, progress=False, **options)


def test_update_starts_from_present_parameters(city, city_model):
    model = update_copy(city_model, city, lr=1e-12, max_steps=4)
    torch.testing.assert_close(model.network.state_dict(), city_model.network.state_dict())
    assert str(city.index[-1]) in repr(model)
    assert str(city.index[-1]) not in repr(city_model)


@pytest.mark.slow
def test_update_learns_new_relation():
    values = np.random.default_rng(0).normal(size=(1500, 2))
    values[500:, 1] = values[499:-1, 0]
    frame = make_wide_frame(values)
    model = fit_forecaster("lstnet", frame[:500], 20, horizon=1)
    old_mae = model.evaluate(frame, start=1300, by="sensor").mae["b"]
    model.update(frame[:1300], max_steps=300, progress=False)
    assert model.evaluate(frame, start=1300, by="sensor").mae["b"] < 0.7 * old_mae


@pytest.mark.slow
def test_update_recalibrates_intervals(city, city_model):
    noisy = city.copy()
    factors = np.random.default_rng(1).choice([1, 1, 1, 1, 1, 3], noisy[FITTED_STEPS:].shape)
    noisy[FITTED_STEPS:] *= factors

    def compute_coverage(model):
        return model.evaluate(noisy, start=60 * 24, stride=5, level=99).coverage_99[0]

    assert compute_coverage(city_model) < 97
    assert compute_coverage(update_copy(city_model, noisy[: 60 * 24], lr=1e-12)) > 97


def test_short_update_keeps_earlier_statistics(city, city_model):
    model = update_copy(city_model, city[FITTED_STEPS - 30 : FITTED_STEPS + 48].drop(columns="a"))
    expected = city_model.predict(city[-12:]).forecast
    np.testing.assert_allclose(model.predict(city[-12:]).forecast, expected, rtol=0.15)


@pytest.mark.slow
def test_default_budget_is_fixed_fraction_of_first_fit(city, tmp_path):
    model = fit_forecaster("mlp", city[:500], 240)
    for step_count in 600, 700:
        model.update(city[:step_count], progress=False).save(tmp_path / "model")
        model = sg.Forecaster.load(tmp_path / "model")
        assert model.history.steps.max() == 30


def test_options_of_one_call_are_not_saved(city, tmp_path):
    options = {"lr": 0.5, "optimizer": "sgd", "batch_size": 3, "validation": 0}
    model = fit_forecaster("mlp", city[:200], 1, options, preset="paper")
    model.update(city[:300], max_steps=1, progress=False, **options).save(tmp_path / "model")
    expected = sg.Forecaster("mlp", preset="paper").settings.training
    assert sg.Forecaster.load(tmp_path / "model").settings.training == expected


def test_new_sensors_with_edges_and_features_are_saved(traffic, tmp_path):
    frame = traffic.to_frame()
    edges = traffic.graph.to_frame().assign(lanes=np.arange(7.0))
    static = frame.mean().rename("size").rename_axis("sensor").reset_index()
    signal = sg.read(frame, graph=edges, static=static)
    model = fit_forecaster("atgraph", signal[:300].select(signal.sensors[1:]))
    model.update(signal, progress=False).save(tmp_path / "model")
    loaded = sg.Forecaster.load(tmp_path / "model")
    assert_forecasts_close(loaded.predict(frame), model.predict(signal))
    assert "s0" in model.input_sensors


def test_failed_update_leaves_model_unchanged(city, city_model, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    model = copy.copy(city_model)
    expected = city_model.predict(city, level=90)
    with pytest.raises(InsufficientDataError, match="has learned up to"):
        model.update(city[:500])
    monkeypatch.setattr(Trainer, "run_refit", raise_memory_error)
    with pytest.raises(MemoryError):
        model.update(city.assign(new=city.a), progress=False)
    assert model.predict(city, level=90).equals(expected)
    assert model.input_sensors == list(city)


def test_closed_form_model_is_solved_again_on_full_history(city):
    model = fit_forecaster("ha", city[:500])
    with pytest.raises(InsufficientDataError, match="earlier rows too"):
        model.update(city[-200:])
    assert_forecasts_close(
        model.update(city).predict(city), fit_forecaster("ha", city).predict(city)
    )


def test_legacy_model_is_fitted_from_scratch():
    directory = Path(__file__).parents[2] / "fixtures"
    model = sg.Forecaster.load(directory / "format1-atgraph.stgraph")
    frame = sg.read(directory / "simulated-readings.csv").to_frame()
    assert len(model.sample(frame.iloc[:, 1:], 3)) == 3 * len(model.predict(frame.iloc[:, 1:]))
    with pytest.warns(FitWarning, match="fitted from scratch"):
        model.update(frame.assign(new=1.0), max_steps=2, progress=False)
    assert "new" in model.input_sensors


def test_update_keeps_positions_and_edges_of_absent_sensors(traffic):
    edges = traffic.graph.to_frame().assign(lanes=np.arange(7.0))
    model = fit_forecaster("convlstm", traffic[:300].with_graph(edges))
    model.update(traffic[:340].to_frame(), max_steps=1, progress=False)
    model.update(traffic.select(traffic.sensors[1:]), max_steps=1, progress=False)
    schema = model._model.schema
    assert schema.graph.to_frame().equals(edges.astype({"weight": "f4"}))
    np.testing.assert_array_equal(schema.coordinates, traffic.coordinates)


def test_absent_sensor_keeps_edges_of_dynamic_graph(traffic):
    edges = traffic.graph.to_frame()
    states = pd.concat(
        [edges.assign(time=traffic.times[0]), edges[1:].assign(time=traffic.times[50])]
    )
    model = fit_forecaster("gcn", traffic[:100].with_graph(states), 1, {"validation": 0})
    signal = traffic[:120].with_graph(states).select(traffic.sensors[:-1])
    model.update(signal, max_steps=1, validation=0, progress=False)
    assert len(model._model.schema.graph.to_frame()) == len(states)


@pytest.mark.parametrize("name", ["ha", "linear", pytest.param("arima", marks=pytest.mark.slow)])
def test_closed_form_model_keeps_absent_sensor(city, name):
    frame = city.iloc[:260, :7]  # as many sensors as weekdays, the first axis of ha's table
    model = fit_forecaster(name, frame[:200])
    old_rows = model.predict(frame[:200])
    rows = model.update(frame.drop(columns="c")).predict(frame[:200])
    is_absent = rows.sensor == "c"
    assert_forecasts_close(rows[is_absent], old_rows[is_absent])
    assert not np.allclose(rows.forecast[~is_absent], old_rows.forecast[~is_absent])


def test_harmful_training_is_undone(city, city_model):
    frame = city[: FITTED_STEPS + 24]
    model = update_copy(city_model, frame, lr=3, optimizer="adam", max_steps=7)
    torch.testing.assert_close(model.network.state_dict(), city_model.network.state_dict())


@pytest.mark.parametrize("method_name", ["_finish_epoch", "run_refit"])
def test_interrupted_update_leaves_model_unchanged(traffic, fitted_model, monkeypatch, method_name):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = copy.copy(fitted_model)
    monkeypatch.setattr(Trainer, method_name, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.update(traffic, max_steps=2, progress=False)
    assert model.predict(traffic).equals(fitted_model.predict(traffic))


def test_update_adds_newly_possible_periods(city, tmp_path):
    def get_season(model):
        return next(item for item in model.transforms if isinstance(item, sg.transforms.Season))

    options = {"validation": 0, "lr": 1e-12}
    model = fit_forecaster("mlp", city.iloc[:120, :5], 1, options)
    old_embedding = get_season(model).attention.period_embedding
    new_model = fit_forecaster("mlp", city[:800], 1, options)
    model.update(city[:800], max_steps=1, progress=False, **options).save(tmp_path / "model")
    season = get_season(sg.Forecaster.load(tmp_path / "model"))
    assert "28 days" in season.findings()
    assert season.findings() == get_season(new_model).findings()
    # The summaries of weeks precede the single days, so the old periods have moved.
    old_indices = [0, 1, 2, 5, 6, 7, 8]
    torch.testing.assert_close(season.attention.period_embedding[old_indices], old_embedding)
    expected_bias = get_season(new_model).attention.score_bias
    torch.testing.assert_close(
        season.attention.score_bias[9:], expected_bias[9:], atol=0.01, rtol=0
    )

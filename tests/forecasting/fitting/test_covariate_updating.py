"""An update takes in new categories, and keeps what the model knows of the others."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataWarning, InsufficientDataError
from tests.helpers import MyNet, fit_forecaster, make_wide_frame

EFFECTS = {"plain": 0, "market": 40, "concert": 100}
MODELS = sg.list_models()
NETWORK_NAMES = MODELS.index[MODELS.known].drop(["linear", "hcp", "lightgbm", "chronos-2"])
GRID = pd.DataFrame({"sensor": list("abcd"), "row": [0, 0, 1, 1], "col": [0, 1, 0, 1]})


def simulate_sales(labels, sensor_count=2):
    """Return daily readings that depend on `labels`, and the table of those."""
    noise = np.random.default_rng(0).normal(0, 2, (len(labels), sensor_count))
    sales = make_wide_frame(100 + pd.Series(labels).map(EFFECTS).to_numpy()[:, None] + noise, "D")
    return sales, pd.DataFrame({"event": labels}, sales.index)


def draw_labels(*spans):
    rng = np.random.default_rng(1)
    return np.concatenate([rng.choice(labels, count) for count, labels in spans])


LABELS = draw_labels((150, ["plain", "market"]), (100, list(EFFECTS)))


def measure_effects(model, sales):
    """Return the forecast minus 100 for each label of `EFFECTS`."""
    future_days = pd.date_range(sales.index[-1], periods=4)[1:]
    forecast = model.predict(sales, covariates=pd.DataFrame({"event": list(EFFECTS)}, future_days))
    return forecast.groupby("step").forecast.mean().to_numpy() - 100


@pytest.mark.parametrize("name", ["linear", pytest.param("mlp", marks=pytest.mark.slow)])
def test_new_category_is_learned(name, tmp_path):
    sales, inputs = simulate_sales(LABELS)
    model = fit_forecaster(name, sales[:150], fit={"covariates": inputs, "known": "event"})
    with pytest.warns(DataWarning, match="'concert'"):
        measure_effects(model, sales[:150])
    model.update(sales, max_steps=3, progress=False).save(tmp_path / "model")
    effects = measure_effects(sg.Forecaster.load(tmp_path / "model"), sales)
    np.testing.assert_allclose(effects, list(EFFECTS.values()), atol=8)


@pytest.mark.slow
@pytest.mark.parametrize("frequent_label", ["plain", "market", "concert"])
def test_category_that_new_table_lacks_keeps_its_effect(frequent_label):
    common_label = "market" if frequent_label == "market" else "plain"
    new_labels = [frequent_label, common_label, "concert"]
    sales, inputs = simulate_sales(
        draw_labels((150, ["plain", "plain", "market"]), (100, new_labels))
    )
    model = fit_forecaster("mlp", sales[:150], fit={"covariates": inputs[:150], "known": "event"})
    model.update(sales[150:], covariates=inputs[150:], max_steps=3, progress=False)
    np.testing.assert_allclose(measure_effects(model, sales[150:]), list(EFFECTS.values()), atol=10)


def test_backtest_learns_new_event_in_its_updates():
    sales, inputs = simulate_sales(LABELS)
    events = inputs[(inputs.event != "plain") & (np.arange(250) % 2 == 0)]
    sales = sales.where(sales.index.to_series().isin(events.index), 100 + sales % 1, axis=0)
    options = {"covariates": events[:"2024-05-29"], "known": "event"}
    model = fit_forecaster("linear", sales[:150], fit=options)
    with pytest.warns(DataWarning, match="'concert'"):
        rows = model.backtest(sales, covariates=events, update_every=70)
    last_rows = rows[rows.origin >= sales.index[219]]
    assert last_rows.actual.max() > 190
    assert (last_rows.forecast - last_rows.actual).abs().max() < 15


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NETWORK_NAMES, MyNet])
def test_network_keeps_its_function_of_old_categories(name):
    sales, inputs = simulate_sales(LABELS, sensor_count=4)
    inputs["price"] = np.random.default_rng(2).normal(size=len(inputs))
    signal = sg.read(sales, covariates=inputs, known=["event", "price"], grid=GRID)
    model = fit_forecaster(name, signal[:150], fit={"validation": 0}, window=12)
    old_batch = model.batch(signal[:150], count=4)
    with torch.no_grad():
        expected = model.network.eval()(old_batch)
    old_buffers = dict(model.network.named_buffers())
    model.update(signal, max_steps=1, lr=1e-12, validation=0, progress=False)
    running_statistics = {key: value for key, value in old_buffers.items() if "running" in key}
    model.network.load_state_dict(running_statistics, strict=False)  # they ignore lr

    def insert_concert(values):
        """It follows the other categories, and precedes the price and the calendar."""
        index = channels.index("event=concert") - len(channels) + values.size(3) + 1
        return torch.cat([values[..., :index], 0 * values[..., :1], values[..., index:]], dim=3)

    channels = model._model.spec.channels
    batch = old_batch._replace(x=insert_concert(old_batch.x), known=insert_concert(old_batch.known))
    with torch.no_grad():
        torch.testing.assert_close(model.network.eval()(batch), expected, rtol=1e-3, atol=1e-4)


def test_update_without_new_input_values_is_rejected():
    sales, inputs = simulate_sales(LABELS)
    model = fit_forecaster(
        "linear", sales[:150], fit={"covariates": inputs[:150], "known": "event"}
    )
    with pytest.raises(InsufficientDataError, match="'event' has no value.*from 2024-05-30"):
        model.update(sales, covariates=inputs[:150], progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("last", {}),
        ("hcp", {}),
        ("lightgbm", {}),
        ("gru", {"strategy": "hybrid"}),
        ("atgraph", {"preset": "paper"}),
    ],
)
def test_category_by_sensor_is_added_together_with_sensor(name, options):
    if name == "lightgbm":
        pytest.importorskip("lightgbm")
    sales, _ = simulate_sales(LABELS, sensor_count=4)
    table = sg.read(sales).to_frame(long=True).assign(event=LABELS.repeat(4))
    fit_options = {"sensor": "sensor", "known": "event", "grid": GRID}
    model = fit_forecaster(name, table[:600].query("sensor != 'd'"), fit=fit_options, **options)
    model.update(table, grid=GRID, max_steps=1, progress=False)
    assert "event=concert" in str(model)
    assert np.isfinite(model.backtest(table, start=240, grid=GRID).forecast).all()


@pytest.mark.slow
@pytest.mark.parametrize("value", [1, "market"])
def test_event_keeps_its_effect_through_updates_without_it(value):
    sales, inputs = simulate_sales(draw_labels((100, ["plain"] * 4 + ["market"]), (120, ["plain"])))
    events = inputs[inputs.event == "market"].assign(event=value)
    model = fit_forecaster("mlp", sales[:100], fit={"covariates": events, "known": "event"})
    for start in 100, 140, 180:
        model.update(sales[start : start + 40], covariates=events, max_steps=1, progress=False)
    upcoming = pd.DataFrame({"event": value}, sales.index[-1:] + pd.Timedelta(days=2))
    forecast = model.predict(sales, covariates=upcoming).groupby("step").forecast.mean()
    np.testing.assert_allclose(forecast, [100, 140, 100], atol=6)


@pytest.mark.slow
def test_sensor_keeps_effect_of_event_that_only_others_have():
    sales, _ = simulate_sales(["plain"] * 200)
    table = sg.read(sales).to_frame(long=True)
    has_event = np.random.default_rng(3).random(400) < 0.2
    has_event &= (table.sensor == "a") | (table.index < 200)
    table["value"] += 40 * has_event
    events = table.loc[has_event, ["time", "sensor"]].assign(event=1)
    options = {"covariates": events, "known": "event", "sensor": "sensor"}
    model = fit_forecaster("mlp", table[:200], fit=options)
    model.update(table[200:], covariates=events, max_steps=1, progress=False)
    upcoming = pd.DataFrame({"time": sales.index[-1] + pd.Timedelta(days=2), "sensor": ["b"]})
    forecast = model.predict(table, covariates=upcoming.assign(event=1))
    np.testing.assert_allclose(forecast.forecast, [100, 100, 100, 140, 100, 100], atol=6)

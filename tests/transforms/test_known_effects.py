import numpy as np
import pandas as pd
import pytest
import torch
from numpy.random import default_rng

import stgraph as sg
from stgraph.transforms import KnownEffects, ScaleInputs
from tests.helpers import fit_forecaster, make_wide_frame
from tests.transforms.helpers import transform_last_window


def make_inputs(freq="D", **columns):
    table = pd.DataFrame(columns)
    return table.set_axis(pd.date_range("2024-01-01", periods=len(table), freq=freq))


def fit_model(values, inputs, name="linear", horizon=7, **fit_options):
    """Return the model and its readings, which end one horizon before `inputs`."""
    frame = make_wide_frame(values, inputs.index.freq)[:-horizon]
    options = {"covariates": inputs, "known": list(inputs)} | fit_options
    return fit_forecaster(name, frame, 2, options, window=14, horizon=horizon), frame


def test_well_supported_effect_extrapolates_with_wider_interval():
    rng = default_rng(0)
    inputs = make_inputs(price=rng.uniform(9, 11, 407))
    model, frame = fit_model(300 - 10 * inputs.price + rng.normal(0, 2, 407), inputs)
    inputs.iloc[-7:, 0] = [10, 13, 20, 10, 10, 10, 10]
    table = model.predict(frame, covariates=inputs, level=90)
    np.testing.assert_allclose(table.forecast[:3], [200, 170, 100], atol=5)
    widths = table.upper_90 - table.lower_90
    assert widths[0] < 10
    assert 1.2 * widths[0] < widths[1] < 0.7 * widths[2]


@pytest.mark.parametrize("freq", ["D", "h"])
def test_effect_seen_on_three_days_does_not_extrapolate(freq):
    steps_per_day = {"D": 1, "h": 24}[freq]
    price = np.full(100, 49.9)
    price[[20, 45, 70]] = 49.8
    inputs = make_inputs(freq, price=price.repeat(steps_per_day))
    noise = default_rng(0).normal(0, 2, len(inputs))
    model, frame = fit_model(np.where(inputs.price < 49.85, 20, 100) + noise, inputs)
    inputs.iloc[-7:, 0] = 65.9
    table = model.predict(frame, covariates=inputs, level=90)
    assert table.forecast.between(90, 125).all()
    assert (table.upper_90 - table.lower_90 > 40).all()


@pytest.mark.parametrize("labels", [(0, 1), ("open", "festival")])
def test_rare_peak_keeps_its_size_and_leaves_next_days_alone(labels):
    is_festival = np.isin(np.arange(407), [50, 220, 398, 403])
    inputs = make_inputs(event=np.array(labels)[is_festival * 1])
    values = 100 + 1500 * is_festival + default_rng(0).normal(0, 5, 407)
    model, frame = fit_model(values, inputs, "mlp", validation=0)
    np.testing.assert_allclose(model.predict(frame).forecast, values[-7:], atol=25)


def test_rare_peak_is_found_outside_even_sample_of_steps():
    is_event = np.isin(np.arange(20_007), [3001, 11_003, 20_003])
    values = 100 + 500 * is_event + default_rng(0).normal(0, 5, len(is_event))
    model, frame = fit_model(values, make_inputs("h", event=is_event * 1), validation=0)
    np.testing.assert_allclose(model.predict(frame).forecast, values[-7:], atol=25)


@pytest.mark.parametrize(("freq", "lag"), [("D", 1), ("D", 2), ("D", 14), ("h", 5), ("h", 24)])
def test_lagged_effect_is_forecast_at_every_step(freq, lag):
    rng = default_rng(0)
    inputs = make_inputs(freq, promotion=(rng.random(607) < 0.15) * 1)
    values = 100 + 50 * np.roll(inputs.promotion, lag) + rng.normal(0, 2, 607)
    model, frame = fit_model(values, inputs, validation=0)
    rows = model.backtest(frame, start=500)
    assert (rows.forecast - rows.actual).abs().groupby(rows.step).mean().max() < 2.2


def test_each_sensor_has_own_lagged_effect_of_own_categories():
    rng = default_rng(0)
    index = pd.MultiIndex.from_product(
        [pd.date_range("2024-01-01", periods=300), ["a", "b"]], names=["time", "sensor"]
    )
    table = pd.DataFrame({"offer": rng.choice(list("xxxxyz"), len(index))}, index)
    effect = table.offer.map({"x": 0, "y": 30, "z": -20}).groupby("sensor").shift(1, fill_value=0)
    table["sales"] = 100 + effect * np.tile([1, 2], 300) + rng.normal(0, 1, len(index))
    signal = sg.read(table.reset_index(), sensor="sensor", known="offer")
    rows = fit_forecaster("linear", signal, fit={"validation": 0}).backtest(signal, start=250)
    assert (rows.forecast - rows.actual).abs().mean() < 1.1


def test_unrelated_inputs_have_no_significant_effect():
    rng = default_rng(0)
    inputs = make_inputs(walk=rng.normal(size=507).cumsum(), flag=(rng.random(507) < 0.1) * 1)
    values = 100 + rng.normal(size=(507, 10)).cumsum(0) + rng.standard_t(3, (507, 10))
    model, _ = fit_model(values, inputs, validation=0)
    assert not model.transforms[1].significant_weight.any()


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes")])
def test_effect_is_removed_from_earlier_periods(labels):
    rng = default_rng(0)
    is_market = rng.random(407) < 0.4
    inputs = make_inputs(market=np.array(labels)[is_market * 1])
    frame = make_wide_frame(100 + 40 * is_market + rng.normal(0, 1, 407), "D")[:400]
    signal = sg.read(frame, covariates=inputs, known="market")
    window = transform_last_window([ScaleInputs(), KnownEffects()], signal, 7, 400)
    earlier = window.earlier[window.earlier.isfinite()]
    torch.testing.assert_close(earlier, torch.full_like(earlier, 100), rtol=0, atol=5)

"""Inputs on which a forecast could be silently wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame, replace_values


def make_daily_wave(day_shapes):
    """Simulate an hourly wave with noise, plus a `[day, hour, sensor]` shape for each day."""
    wave = 10 + 5 * np.sin(np.arange(24) * np.pi / 12)[:, None]
    values = wave + day_shapes + default_rng(0).normal(0, 0.1, day_shapes.shape)
    return make_wide_frame(values.reshape(-1, day_shapes.shape[2]))


@pytest.fixture(scope="module")
def wave():
    return make_daily_wave(np.zeros((40, 24, 3)))


@pytest.fixture(scope="module")
def wave_model(wave):
    return fit_forecaster("atgraph", wave[:720], window=12, horizon=12)


def test_missing_value_applies_to_later_data(traffic, tmp_path):
    frame = traffic.to_frame()
    fit_forecaster("atgraph", frame.fillna(0), fit={"missing_value": 0}).save(tmp_path / "model")
    model = sg.Forecaster.load(tmp_path / "model")
    frame.iloc[-4:, 2] = np.nan
    frame.fillna(0).to_csv(tmp_path / "outage.csv")
    for data in tmp_path / "outage.csv", sg.Signal.from_frame(frame.fillna(0)):
        assert_forecasts_close(model.predict(data), model.predict(frame))


@pytest.mark.slow
def test_sensors_of_very_different_sizes_are_both_accurate():
    values = 2 + np.sin(np.arange(500) * np.pi / 12) + default_rng(0).normal(0, 0.02, (2, 500))
    frame = make_wide_frame(values.T * [0.01, 1e6])
    scores = fit_forecaster("atgraph", frame[:400], steps=20).evaluate(frame, by="sensor")
    assert (scores.mape < 3).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["atgraph", "mtgnn", "linear", "bilstm"])
@pytest.mark.parametrize("is_random_walk", [True, False])
def test_forecast_follows_price_beyond_training_range(name, is_random_walk):
    noise = default_rng(1).normal(size=(400, 3))
    trend = 0.5 * (np.arange(400) - 300).clip(0)[:, None]
    frame = make_wide_frame(100 + (noise.cumsum(0) if is_random_walk else noise) + trend, "D")
    mae = fit_forecaster(name, frame[:300], steps=30).evaluate(frame).mae[0]
    assert mae < 1.15 * fit_forecaster("last", frame[:300]).evaluate(frame).mae[0]


@pytest.mark.parametrize("name", ["atgraph", "linear", "bilstm"])
def test_multiple_of_known_input_is_forecast_exactly(name):
    plan = default_rng(0).uniform(1, 9, 403)
    frame = make_wide_frame(3 * plan[:400])
    covariates = make_wide_frame(plan).set_axis(["plan"], axis=1)
    model = fit_forecaster(name, frame, fit={"covariates": covariates, "known": "plan"})
    np.testing.assert_allclose(model.predict(frame).forecast, 3 * plan[400:], atol=0.02)


@pytest.mark.slow
def test_order_of_sensors_and_edges_does_not_matter(traffic, fitted_model):
    frame = traffic.to_frame().iloc[:, ::-1]
    assert_forecasts_close(fitted_model.predict(frame), fitted_model.predict(traffic), 0)
    refitted = fit_forecaster("atgraph", frame[:300], 30, {"graph": traffic.graph.to_frame()[::-1]})
    forecasts = [
        model.predict(frame).sort_values(["sensor", "step"]) for model in (refitted, fitted_model)
    ]
    assert_forecasts_close(*forecasts, 0)


def test_lower_bound_applies_only_to_nonnegative_series():
    counts = default_rng(0).poisson(0.3, 400)
    frame = make_wide_frame(np.c_[counts, counts - 0.5])
    model = fit_forecaster("mlp", frame[:300])
    minimum = model.backtest(frame, level=99).groupby("sensor")[["forecast", "lower_99"]].min()
    assert (minimum.loc["a"] >= 0).all()
    assert (minimum.loc["b"] < 0).all()
    assert (model.predict(frame - 20).forecast < 0).all()


def test_long_outage_is_filled_alike_in_backtest_and_predict():
    signal = replace_values(sg.simulate(4, 70, "h"), np.s_[900:, 1], np.nan)
    model = fit_forecaster("linear", signal[:800], profile=True)
    rows = model.backtest(signal)
    assert_forecasts_close(rows[rows.origin == signal.times[1599]], model.predict(signal[:1600]))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["multi-output", "recursive"])
def test_earlier_days_carry_daily_shape_forward(strategy):
    frame = make_daily_wave(default_rng(1).normal(0, 0.2, (120, 24, 3)).cumsum(0))

    def compute_mae(lookback):
        model = fit_forecaster("mlp", frame[: 24 * 100], lookback=lookback, strategy=strategy)
        return model.evaluate(frame).mae[0]

    assert compute_mae(None) < 0.4 * compute_mae(6)


@pytest.mark.parametrize(("factor", "offset"), [(0.5, 0), (2, 0), (1, 20)])
def test_level_shift_after_fit_is_followed(wave, wave_model, factor, offset):
    shifted_mae = wave_model.evaluate(factor * wave + offset).mae[0]
    assert shifted_mae < 1.6 * max(factor, 1) * wave_model.evaluate(wave).mae[0]


@pytest.mark.parametrize("age", [1, 5, 12])
def test_predict_is_stable_after_single_outlier(age):
    frame = make_daily_wave(np.zeros((30, 24, 3)))
    model = fit_forecaster("atgraph", frame, window=12)
    with_outlier = frame.copy()
    with_outlier.iloc[-age, 0] = 9999
    assert (model.predict(with_outlier).forecast - model.predict(frame).forecast).abs().max() < 2


def test_sensor_stuck_at_zero_is_forecast_at_zero():
    frame = make_daily_wave(np.zeros((30, 24, 3)))
    model = fit_forecaster("atgraph", frame)
    frame.iloc[-6:, 0] = 0
    assert model.predict(frame).query("sensor == 'a'").forecast.between(0, 0.5).all()


def test_predict_is_stable_after_low_night_counts():
    hour = np.arange(24 * 30 + 6) % 24
    frame = make_wide_frame(default_rng(0).poisson(500 * (hour >= 6)[:, None], (len(hour), 3)))
    model = fit_forecaster("atgraph", frame)
    frame.iloc[-6:, 0] = [30, 1, 25, 1, 2, 1]
    assert model.predict(frame).forecast.between(450, 550).all()


@pytest.mark.slow
def test_known_flag_with_zero_factor_gives_near_zero():
    days = pd.date_range("2022-01-03", periods=900)
    is_open = ((days.day_of_week != 6) & (default_rng(3).random(900) > 0.04)).astype(int)
    noise = default_rng(0).normal(0, 300, (900, 3))
    sales = 4000 + 300 * days.day_of_week.to_numpy()[:, None] + noise
    frame = make_wide_frame(is_open[:, None] * sales, "D", "2022-01-03")
    signal = sg.read(frame, covariates=pd.DataFrame({"open": is_open}, days), known="open")
    model = fit_forecaster("atgraph", signal[:700], 20, window=12, horizon=12)
    rows = model.backtest(signal, stride=5)
    assert rows[(rows.actual == 0) & (rows.time.dt.day_of_week != 6)].forecast.mean() < 250
    assert (rows.forecast - rows.actual)[rows.actual > 0].abs().mean() < 300


@pytest.mark.parametrize("rare_price", [49.9, 49.8])
def test_input_far_beyond_training_range_has_bounded_effect(rare_price):
    price = np.full(312, 49.9)
    price[[40, 120, 200]] = rare_price
    price[300:] = 65.9
    sales = default_rng(0).normal(100, 10, 300)
    sales[[40, 120, 200]] = 70
    covariates = make_wide_frame(price, "D").set_axis(["price"], axis=1)
    signal = sg.read(make_wide_frame(sales, "D"), covariates=covariates, known="price")
    model = fit_forecaster("atgraph", signal, 20, window=12, horizon=12)
    assert model.predict(signal).forecast.between(80, 125).all()

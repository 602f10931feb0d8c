"""Simulated data whose level, pattern or noise changes during or after the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame

WEEK = 168


def simulate_demand(week_count):
    """Simulate three hourly series with a morning peak on working days and 5% noise."""
    steps = np.arange(week_count * WEEK)
    hour = steps % 24
    is_working_day = steps // 24 % 7 < 5
    profile = (
        0.1 + is_working_day * np.exp(-((hour - 8) ** 2) / 6) + np.exp(-((hour - 17) ** 2) / 8)
    )
    noise = default_rng(0).normal(size=(len(steps), 3))
    return make_wide_frame(200 * profile[:, None] * (1 + 0.05 * noise))


def fit_model(frame, name="atgraph", steps=20, **options):
    return fit_forecaster(name, frame, steps, **{"window": 12, "horizon": 12} | options)


def compute_mae(model, frame, start):
    return model.evaluate(frame, start=start, stride=5, by="sensor").mae["a"]


@pytest.fixture(scope="module")
def steady_model():
    return fit_model(simulate_demand(6))


@pytest.fixture(scope="module")
def steady_mae(steady_model):
    return compute_mae(steady_model, simulate_demand(9), 6 * WEEK)


@pytest.mark.slow
def test_halved_demand_is_followed_within_two_days(steady_model, steady_mae):
    frame = simulate_demand(9)
    frame.iloc[6 * WEEK :] *= 0.5
    assert compute_mae(steady_model, frame, 6 * WEEK + 48) < 0.75 * steady_mae
    assert steady_model.evaluate(frame, start=6 * WEEK + 48, level=90).coverage_90[0] > 85


def test_shifted_daily_pattern_is_followed(steady_model):
    frame = simulate_demand(9)
    frame.iloc[6 * WEEK :] = np.roll(frame[6 * WEEK :], 3, axis=0)
    naive_error = frame.a.diff(WEEK).abs()
    assert compute_mae(steady_model, frame, 6 * WEEK + 48) < naive_error[6 * WEEK + 48 :].mean()
    assert compute_mae(steady_model, frame, 8 * WEEK) < 1.5 * naive_error[8 * WEEK :].mean()


@pytest.mark.slow
@pytest.mark.parametrize("earlier_value", [np.nan, 0])
def test_small_late_sensor_gets_own_scale_and_pattern(earlier_value, steady_mae):
    frame = simulate_demand(9)
    frame["a"] = np.roll(frame.a, 5) / 100
    frame.iloc[: 6 * WEEK - 48, 0] = earlier_value
    assert compute_mae(fit_model(frame[: 6 * WEEK]), frame, 8 * WEEK) < 2 * steady_mae / 100


@pytest.mark.parametrize("sentinel", [4294967295, -1e20])
@pytest.mark.parametrize("name", [pytest.param("atgraph", marks=pytest.mark.slow), "linear"])
def test_sentinel_in_training_data_has_little_effect(name, sentinel):
    frame = simulate_demand(8)
    clean_mae = compute_mae(fit_model(frame[: 6 * WEEK], name), frame, 6 * WEEK)
    frame.iloc[[400, 900], 0] = sentinel
    assert compute_mae(fit_model(frame[: 6 * WEEK], name), frame, 6 * WEEK) < 1.1 * clean_mae


@pytest.mark.parametrize("window", [12, pytest.param(WEEK, marks=pytest.mark.slow)])
def test_past_week_of_zeros_does_not_lower_forecast(window):
    frame = simulate_demand(9)
    origin = 8 * WEEK + 48
    model = fit_model(frame[: 6 * WEEK], window=window, horizon=24)
    faulty_frame = frame[:origin].copy()
    faulty_frame.iloc[-9 * 24 : -2 * 24, 0] = 0
    total = model.predict(faulty_frame).query("sensor == 'a'").forecast.sum()
    assert total == pytest.approx(frame.a[origin : origin + 24].sum(), rel=0.1)


def test_short_history_falls_back_on_fitted_profile(steady_model, steady_mae):
    frame = simulate_demand(8)
    rows = steady_model.predict(frame[7 * WEEK - 8 : 7 * WEEK + 4]).query("sensor == 'a'")
    error = rows.forecast.to_numpy() - frame.a[7 * WEEK + 4 : 7 * WEEK + 16]
    assert error.abs().mean() < 3 * steady_mae


@pytest.mark.slow
def test_yearly_peak_is_forecast_from_earlier_years():
    days = pd.date_range("2020-01-01", periods=1500)
    peak = 100 * np.exp(-(((days.day_of_year - 200) / 15) ** 2))
    values = 100 + peak.to_numpy()[:, None] + default_rng(0).normal(0, 2, (1500, 3))
    frame = make_wide_frame(values, "D", "2020-01-01")
    history = frame[:"2023-06-01"]
    forecast = fit_model(history, horizon=90).predict(history).query("sensor == 'a'").forecast
    assert np.abs(forecast.to_numpy() - frame.a["2023-06-02":][:90]).mean() < 6


@pytest.mark.slow
def test_holiday_is_forecast_as_day_off():
    frame = simulate_demand(20)
    frame.loc["2024-05-06"] = frame.loc["2024-05-05"].to_numpy()
    history = sg.read(frame[:"2024-05-05"]["2024-04-02":], country="GB")
    morning = fit_model(history).predict(history).query("step == 9").forecast
    assert (morning < 60).all()  # 220 on a working day


@pytest.mark.slow
@pytest.mark.parametrize("name", ["atgraph", "linear"])
def test_refit_learns_level_of_validation_span(name):
    frame = simulate_demand(8)
    frame.iloc[7 * WEEK :, 0] += 400

    def predict_without_readings(training_frame):
        model = fit_model(training_frame, name, lookback=12)
        return model.predict(frame[-12:] * np.nan).query("sensor == 'a'").forecast

    change = predict_without_readings(frame) - predict_without_readings(simulate_demand(8))
    assert change.mean() > 1


@pytest.mark.slow
def test_intervals_grow_with_age_of_last_reading():
    walk = make_wide_frame(1000 + default_rng(0).normal(size=(1500, 6)).cumsum(0), "D")
    model = fit_model(walk[:1000])
    coverages = []
    for origin in range(1100, 1480, 20):
        stale_frame = walk[:origin].copy()
        stale_frame.iloc[-40:] = np.nan
        rows = model.predict(stale_frame, level=90)
        actual = walk[origin : origin + 12].to_numpy().ravel()
        coverages.append(((rows.lower_90 <= actual) & (actual <= rows.upper_90)).mean())
    assert np.mean(coverages) > 0.75


def test_intervals_widen_with_recent_errors(steady_model):
    def compute_mean_width(frame):
        rows = steady_model.backtest(frame, start=7 * WEEK + 24, level=90)
        return rows.eval("upper_90 - lower_90").mean()

    noisy_frame = simulate_demand(8)
    noisy_frame.iloc[7 * WEEK :] *= 1 + 0.2 * default_rng(1).normal(size=(WEEK, 3))
    assert compute_mean_width(noisy_frame) > 1.5 * compute_mean_width(simulate_demand(8))


def test_price_does_not_revert_to_training_mean():
    cycle = 10 * np.sin(np.arange(400) / 30)[:, None]
    frame = make_wide_frame(100 + cycle + default_rng(0).normal(0, 0.5, (400, 3)).cumsum(0), "D")
    model = fit_model(frame, "linear")
    low, high = ((model.predict(frame[-12:] * 0 + x).forecast - x).mean() for x in (92, 108))
    assert low == pytest.approx(high, abs=0.01)

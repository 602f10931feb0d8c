import numpy as np
import pytest
from numpy.random import default_rng

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

FITTED_STEPS = 60 * 24
STEPS = {"level": 90}
TOTALS = {"level": 90, "every": "D"}
parametrize_options = pytest.mark.parametrize("options", [STEPS, TOTALS], ids=["steps", "totals"])


@pytest.fixture(scope="module")
def frame():
    """Independent noise, to which each day adds an offset from 10 days after the fitted steps."""
    rng = default_rng(0)
    values = 100 + rng.normal(size=(100 * 24, 8))
    values[70 * 24 :] += 0.7 * rng.normal(size=(30, 8)).repeat(24, axis=0)
    return make_wide_frame(values)


@pytest.fixture(scope="module")
def model(frame):
    return fit_forecaster("ha", frame[:FITTED_STEPS], horizon=24)


def compute_coverage(rows):
    return rows.actual.between(rows.lower_90, rows.upper_90).mean()


def compute_width(rows):
    return (rows.upper_90 - rows.lower_90).mean()


def test_totals_recover_within_week_of_new_error_correlation(model, frame):
    rows = model.backtest(frame, start=77 * 24, stride=24, **TOTALS)
    assert compute_coverage(rows[: 7 * 8]) > 0.85
    assert 0.85 < compute_coverage(rows) < 0.95


def test_totals_keep_following_errors_through_update(frame):
    model = fit_forecaster("ha", frame[: 80 * 24], horizon=24)
    rows = model.backtest(frame[: 86 * 24], stride=24, update_every="2D", **TOTALS)
    assert compute_coverage(rows) > 0.8


def test_steps_follow_errors_outside_window(model, frame):
    history = frame[: 68 * 24]
    noisy = history.copy()
    noisy.iloc[-60:-12, 0] += 3 * default_rng(1).normal(size=48)
    widths = [
        model.predict(data, **STEPS).groupby("sensor").apply(compute_width)
        for data in (history, noisy)
    ]
    ratios = widths[1] / widths[0]
    assert ratios["a"] > 1.15
    assert 1 < ratios["b"] < 1.1


@parametrize_options
@pytest.mark.parametrize("stride", [7, 24])
def test_backtest_equals_predict_without_later_steps(model, frame, options, stride):
    rows = model.backtest(frame[: 74 * 24], start=58 * 24, stride=stride, **options)
    for origin in rows.origin.unique()[[0, 3, -1]]:
        expected = model.predict(frame[:origin], **options)
        assert_forecasts_close(rows.loc[rows.origin == origin, expected.columns], expected)


@parametrize_options
def test_first_row_does_not_change_intervals(model, frame, options):
    expected = model.predict(frame[:-5], **options)
    for first_step in 7, FITTED_STEPS + 13:
        assert_forecasts_close(model.predict(frame[first_step:-5], **options), expected)


@pytest.mark.parametrize("freq", ["B", "MS"])
def test_first_row_does_not_change_intervals_of_calendar_steps(freq):
    frame = make_wide_frame(default_rng(0).normal(size=(200, 2)), freq)
    model = fit_forecaster("last", frame[:120])
    expected = model.predict(frame, **STEPS)
    for first_step in 7, 150, 151:
        assert_forecasts_close(model.predict(frame[first_step:], **STEPS), expected)


def test_computed_paths_agree_between_backtest_and_predict(frame):
    model = fit_forecaster("last", frame[:200], fit={"validation": 0}, horizon=24)
    rows = model.backtest(frame[:480], start=240, stride=24, every="D")
    expected = model.predict(frame[:456], every="D")
    assert_forecasts_close(rows.loc[rows.index[-8:], expected.columns], expected)


@parametrize_options
def test_adaptation_survives_file(model, frame, options, tmp_path):
    model.save(tmp_path / "model")
    history = frame[: FITTED_STEPS + 48]
    loaded = sg.Forecaster.load(tmp_path / "model")
    assert loaded.predict(history, **options).equals(model.predict(history, **options))


@pytest.mark.slow
def test_solar_totals_cover_independent_cloudy_days():
    rng = default_rng(1)
    clear_sky = np.sin(np.pi * (np.arange(160 * 24) % 24 - 6) / 12).clip(0).round(6)
    output = clear_sky * rng.uniform(0.2, 1, 160).repeat(24)
    frame = make_wide_frame(1000 * output[:, None] * rng.uniform(0.85, 1, (len(output), 4)))
    model = fit_forecaster("linear", frame[:FITTED_STEPS], 30, horizon=24)
    assert 0.85 < compute_coverage(model.backtest(frame, stride=24, **TOTALS)) < 0.95

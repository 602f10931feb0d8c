import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataWarning
from stgraph.forecasting.evaluation.metrics import MetricAccumulator
from stgraph.forecasting.inference import prediction_input
from stgraph.forecasting.model import forecast_model
from tests.helpers import fit_forecaster, make_wide_frame


def compute_metrics(actual, forecast):
    accumulator = MetricAccumulator([1], ["a"], ["value"], [])
    accumulator.add_batch(
        np.reshape(forecast, (-1, 1, 1, 1, 1)).astype("f4"),
        np.reshape(actual, (-1, 1, 1, 1)).astype("f4"),
    )
    return accumulator.to_frame().iloc[0]


def test_zero_is_scored_and_gap_is_not():
    assert compute_metrics([0, np.nan, 2], [1, 9, 2]).mae == 0.5
    assert compute_metrics([0, 10, 20], [1, 11, 22]).mape == pytest.approx(10)


@pytest.mark.parametrize("scaler", ["zscore", "minmax", "none"])
def test_mae_by_step_and_pooled(scaler):
    frame = make_wide_frame(np.arange(100))
    model = fit_forecaster("last", frame[:80], scaler=scaler)
    assert list(model.evaluate(frame, by="step").mae) == pytest.approx([1, 2, 3], abs=1e-4)
    assert model.evaluate(frame).mae[0] == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_metrics_equal_numpy_for_any_batch_size(traffic, fitted_model, monkeypatch, batch_size):
    rows = fitted_model.backtest(traffic, level=80).dropna()
    rows = rows[rows.time.dt.hour.between(4, 20)]
    y = rows.actual.to_numpy("f8")
    error = (rows.forecast - rows.actual).to_numpy("f8")
    mse = np.mean(error**2)
    distance = np.maximum(rows.lower_80 - y, y - rows.upper_80).clip(0)
    expected = {
        "mae": np.abs(error).mean(),
        "mse": mse,
        "rmse": mse**0.5,
        "mape": 100 * np.abs(error / y).mean(),
        "r2": 1 - mse / y.var(),
        "rmsre": 100 * mse**0.5 / y.mean(),
        "n": len(y),
        "coverage_80": 100 * np.mean(distance == 0),
        "interval_score_80": np.mean(rows.upper_80 - rows.lower_80 + 10 * distance),
    }
    monkeypatch.setattr(forecast_model, "_CPU_BATCH_ELEMENTS", batch_size * 6 * 8)
    scores = fitted_model.evaluate(traffic, level=80, hours=(4, 21)).iloc[0]
    assert scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_metrics_by_month_equal_pandas(city, city_model):
    scores = city_model.evaluate(city, stride=9, by="month")
    rows = city_model.backtest(city, stride=9)
    expected = (rows.forecast - rows.actual).abs().groupby(rows.time.dt.to_period("M")).mean()
    assert list(scores.index) == [pd.Period("2024-02"), pd.Period("2024-03")]
    np.testing.assert_allclose(scores.mae, expected, rtol=1e-4)


@pytest.mark.slow
def test_memory_does_not_grow_with_origin_count(monkeypatch):
    signal = sg.simulate(50, 200, outages=0)
    model = fit_forecaster("last", signal[:100])
    monkeypatch.setattr(prediction_input, "_MAX_SPAN_ELEMENTS", 20_000)

    def measure_peak_bytes(step_count, start=None):
        tracemalloc.start()
        model.evaluate(signal[:step_count], start=start)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    model.evaluate(signal[:200])  # imports and compiles
    peak_bytes = measure_peak_bytes(19_000)
    # An origin may take its index and its time, where its forecasts would take 600 bytes.
    assert peak_bytes - measure_peak_bytes(19_000, start=17_000) < 16 * 17_000
    assert peak_bytes - measure_peak_bytes(2000) < signal.values[2000:19_000].nbytes


@pytest.mark.parametrize("options", [{}, {"groups": {"all": ["a", "b"]}}, {"every": "3h"}])
def test_nan_forecast_has_infinite_error(options):
    frame = make_wide_frame(np.random.default_rng(0).normal(100, [1, 30], (200, 2)))
    model = fit_forecaster("mlp", frame[:150], preset="paper")
    expected = model.evaluate(frame, level=90, **options)
    model.network.register_forward_hook(
        lambda _module, _inputs, output: output.index_fill(2, torch.tensor(1), torch.nan)
    )
    with pytest.warns(DataWarning, match="NaN or infinite"):
        scores = model.evaluate(frame, level=90, **options)
    assert scores.n[0] == expected.n[0]
    assert np.isposinf(scores[["mae", "rmse", "mape", "interval_score_90"]]).all(axis=None)
    assert scores.coverage_90[0] < expected.coverage_90[0]


def test_target_before_first_reading_is_not_scored():
    frame = make_wide_frame(np.random.default_rng(0).normal(100, 1, (200, 2)))
    frame.iloc[:170, 1] = np.nan
    with pytest.warns(DataWarning, match="no reading"):
        model = fit_forecaster("last", frame[:150])
    rows = model.backtest(frame).dropna()
    assert model.evaluate(frame).mae[0] == pytest.approx((rows.forecast - rows.actual).abs().mean())


@pytest.mark.parametrize("options", [{}, {"every": "3h"}])
def test_in_sample_targets_are_marked(options):
    frame = make_wide_frame(np.random.default_rng(0).normal(100, 1, 200))
    model = fit_forecaster("last", frame[:120]).update(frame[:150])
    with pytest.warns(DataWarning, match="in sample"):
        rows = model.backtest(frame, start=120, **options)
    with pytest.warns(DataWarning, match="in sample"):
        scores = model.evaluate(frame, start=120, **options)
    assert rows.in_sample.equals(rows.time < frame.index[150])
    assert scores.n_in_sample[0] == rows.in_sample.sum()
    with warnings.catch_warnings(action="error"):
        assert model.evaluate(frame, start=150, **options).n_in_sample[0] == 0

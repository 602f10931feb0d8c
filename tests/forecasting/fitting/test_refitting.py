import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import InsufficientDataError, InvalidArgumentError
from tests.forecasting.fitting.test_memory_mapped_fit import use_small_blocks
from tests.helpers import fit_forecaster, make_wide_frame, replace_values

SPLIT = 336  # the first validation step of `traffic`
NO_REFIT = {"refit": False}


def perturb_validation_span(signal):
    noise = np.random.default_rng(0).uniform(2, 4, signal.values[SPLIT:].shape)
    return replace_values(signal, np.s_[SPLIT:], signal.values[SPLIT:] * noise)


def assert_models_equal(models, signal):
    """Compare the transforms, the networks, and the forecasts from the training span."""
    assert models[0].input_sensors == models[1].input_sensors
    states = [
        [module.state_dict() for module in (*model.transforms, model.network)] for model in models
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0, equal_nan=True)
    pd.testing.assert_frame_equal(*(model.predict(signal[:SPLIT]) for model in models))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("atgraph", {}),
        ("lstm-aed", {"target_sensors": "s2", "input_sensors": 3}),
        ("ha", {}),
        ("linear", {}),
        ("seasonal", {}),
        pytest.param("mtgnn", {}, marks=pytest.mark.slow),
        pytest.param("arima", {}, marks=pytest.mark.slow),
        pytest.param("hcp", {}, marks=pytest.mark.slow),
        pytest.param("lightgbm", {}, marks=pytest.mark.slow),
    ],
)
def test_refit_false_ignores_validation_readings(traffic, name, options):
    if name == "lightgbm":
        pytest.importorskip("lightgbm")
    signals = traffic, perturb_validation_span(traffic)
    models = [fit_forecaster(name, signal, fit=NO_REFIT, **options) for signal in signals]
    assert_models_equal(models, traffic)
    assert "lower_90" in models[0].predict(traffic, level=90)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["atgraph", "linear"])
def test_memory_mapped_refit_false_ignores_validation_readings(traffic, name, monkeypatch):
    use_small_blocks(monkeypatch)
    signals = traffic, perturb_validation_span(traffic)
    assert_models_equal([fit_forecaster(name, item, fit=NO_REFIT) for item in signals], traffic)


@pytest.mark.slow
def test_refit_false_ignores_validation_covariates(traffic):
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    frame = traffic.to_frame() + 5 * inputs[: len(traffic), :1]

    def read_signal(factor):
        covariates = make_wide_frame(inputs).set_axis(["price", "rain"], axis=1)
        covariates.iloc[SPLIT:] *= factor
        return sg.read(frame, covariates=covariates, known="price", past="rain")

    models = [fit_forecaster("atgraph", read_signal(factor), fit=NO_REFIT) for factor in (1, 5)]
    assert_models_equal(models, read_signal(1))


def test_refit_false_keeps_stuck_run_that_only_validation_span_reveals(traffic):
    stuck_signal = replace_values(traffic, np.s_[SPLIT - 2 : SPLIT, 0], 20.0)
    signals = stuck_signal, replace_values(stuck_signal, np.s_[SPLIT:, 0], 20.0)
    signals = [sg.read(signal.to_frame(), stuck="missing") for signal in signals]
    assert np.isnan(signals[1].values[SPLIT - 1, 0])
    models = [fit_forecaster("linear", signal, fit=NO_REFIT) for signal in signals]
    assert_models_equal(models, signals[0])


def test_refit_false_masks_overflow_that_only_validation_span_refutes(traffic):
    spiked_signal = replace_values(traffic, np.s_[300, 0], 5000.0)
    recurring_spikes = replace_values(spiked_signal, np.s_[[340, 350, 360], 0, 0], [4e3, 6e3, 7e3])
    signals = spiked_signal, recurring_spikes
    assert_models_equal([fit_forecaster("linear", item, fit=NO_REFIT) for item in signals], traffic)


@pytest.mark.parametrize(("refit", "expected"), [(None, 0), (False, 0), (True, 1)])
def test_refit_overrides_paper_preset(refit, expected):
    frame = make_wide_frame(np.r_[np.zeros(168), np.full(168, 2)])
    model = fit_forecaster("ha", frame, fit={"validation": 0.5, "refit": refit}, preset="paper")
    assert model.predict(frame).forecast.tolist() == pytest.approx([expected] * 3)


def test_compare_passes_refit_to_every_model():
    frame = make_wide_frame(np.r_[np.zeros(168), np.full(192, 2)])
    options = {"test": 24, "validation": 0.5, "progress": False}
    assert sg.compare(frame, [], refit=True, **options).mae["ha"] == pytest.approx(1)
    assert sg.compare(frame, [], refit=False, **options).mae["ha"] == pytest.approx(2)


def test_refit_false_never_trains_on_validation_span_of_short_signal(traffic):
    with pytest.raises(InsufficientDataError, match="validation=0.5"):
        fit_forecaster("linear", traffic[:12], fit={"validation": 0.5, "refit": False})


def test_refit_rejects_other_types(traffic):
    with pytest.raises(InvalidArgumentError, match="refit must be"):
        fit_forecaster("last", traffic, fit={"refit": "no"})


def test_refit_false_takes_lower_bound_from_training_span():
    noise = np.random.default_rng(0).exponential(size=336)
    frame = make_wide_frame(np.r_[noise, noise[:48] - 3])
    forecast = fit_forecaster("last", frame, fit=NO_REFIT).predict(frame[:336], level=90)
    assert (forecast.lower_90 == 0).all()

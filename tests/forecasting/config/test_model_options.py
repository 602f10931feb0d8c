import numpy as np
import pytest

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.config.registry import MODELS
from tests.helpers import fit_forecaster, make_wide_frame

UNTRAINED_MODELS = [name for name, entry in MODELS.items() if not entry.is_trained]


@pytest.mark.parametrize("name", ["linear", "lightgbm"])
def test_loss_selects_median_or_mean_of_closed_form_model(name):
    if name == "lightgbm":
        pytest.importorskip("lightgbm")
    frame = make_wide_frame(10 + np.random.default_rng(0).exponential(10, (1500, 2)))

    def compute_mean_forecast(**options):
        model = fit_forecaster(name, frame, fit={"validation": 0}, horizon=1, **options)
        return model.backtest(frame, start=1000).forecast.mean()

    assert compute_mean_forecast(loss="mse") == pytest.approx(20, abs=0.7)
    assert compute_mean_forecast() < 18.3  # the median is 16.9


@pytest.mark.parametrize(
    ("name", "loss"),
    [("ha", "mae"), ("arima", "huber"), ("chronos-2", "mse"), ("linear", max), ("deepar", "mse")],
)
def test_loss_that_model_cannot_minimize_is_refused(name, loss):
    with pytest.raises(InvalidArgumentError, match=f"{name} .* takes no loss="):
        sg.Forecaster(name, loss=loss)


@pytest.mark.parametrize("name", UNTRAINED_MODELS)
def test_untrained_model_refuses_strategy(name):
    assert sg.Forecaster(name, strategy="multi-output").settings.strategy == "multi-output"
    with pytest.raises(InvalidArgumentError, match="takes no strategy='recursive'"):
        sg.Forecaster(name, strategy="recursive")


@pytest.mark.parametrize("options", [{"lr": 0.1}, {"optimizer": "adam"}, {"scheduler": print}])
def test_untrained_model_refuses_optimizer_options(options, traffic):
    with pytest.raises(InvalidArgumentError, match=f"takes no {next(iter(options))}="):
        sg.Forecaster("linear").fit(traffic, **options)


def test_trainable_transform_takes_optimizer_options(traffic):
    fit_options = {"lr": 0.01, "validation": 0}
    transforms = sg.Forecaster().transforms
    model = fit_forecaster("linear", traffic, 2, fit_options, transforms=transforms, loss="huber")
    assert model.history.steps.iloc[-1] == 2


def test_compare_passes_shared_options_to_models_that_use_them(traffic):
    options = {"lr": 0.01, "max_steps": 1}
    table = sg.compare(
        traffic, ["mlp"], preset="paper", horizon=2, validation=0, progress=False, **options
    )
    assert set(table.index) == {"mlp", "last", "ha"}

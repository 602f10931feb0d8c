import itertools

import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DivergenceError, FitWarning
from stgraph.training.training_step import TrainingStep
from tests.helpers import MyNet, fit_forecaster, use_fake_clock
from tests.training.subprocess_fits import make_failing_step


class DivergingNetwork(MyNet):
    def __init__(self, spec, always=False):
        super().__init__(spec)
        self.always = always
        self.call_count = 0

    def forward(self, batch):
        self.call_count += self.training
        return super().forward(batch) * (torch.nan if self.always or self.call_count == 16 else 1)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def assert_has_best_parameters(model, traffic):
    expected = model.history.validation.min()
    assert model.evaluate(traffic, start=336).mae[0] == pytest.approx(expected, rel=1e-3)


def test_interrupt_during_training_keeps_best_model(traffic, monkeypatch):
    monkeypatch.setattr(TrainingStep, "__call__", make_failing_step(25, raise_interrupt))
    with pytest.warns(FitWarning, match="interrupted"):
        model = fit_forecaster(MyNet, traffic, 1000, {"device": "cpu"})
    assert_has_best_parameters(model, traffic)


@pytest.mark.parametrize(
    "target",
    [
        "stgraph.forecasting.fitting.procedure.calibrate_intervals",
        "stgraph.training.trainer.Trainer.run_refit",
    ],
)
def test_interrupt_after_training_keeps_best_model(traffic, monkeypatch, target):
    monkeypatch.setattr(target, raise_interrupt)
    with pytest.warns(FitWarning, match="interrupted"):
        model = fit_forecaster(MyNet, traffic, 20)
    assert_has_best_parameters(model, traffic)


@pytest.mark.slow
def test_fit_without_budget_stops_early(traffic, capsys):
    history = sg.Forecaster("mlp", window=6, horizon=3).fit(traffic).history
    assert history.validation.argmin() < len(history) - 1 < 299
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.slow
def test_time_limit_ends_fit(traffic, monkeypatch):
    use_fake_clock(monkeypatch, itertools.count(step=0.25).__next__)
    history = fit_forecaster("mlp", traffic, None, {"time_limit": 40}).history
    assert 20 < history.seconds.max() <= 40
    assert history.steps.max() < 160


@pytest.mark.slow
def test_divergence_is_recovered_from_or_raised(traffic):
    model = fit_forecaster(DivergingNetwork, traffic, 60, {"device": "cpu"})
    assert model.history.loss.isna().any()
    assert np.isfinite(model.predict(traffic).forecast).all()
    with pytest.raises(DivergenceError, match="NaN"):
        fit_forecaster(DivergingNetwork, traffic, always=True)

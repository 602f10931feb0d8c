"""The options of `fit`."""

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError, UnsupportedOperationError
from tests.helpers import fit_forecaster


def fit_mlp(signal, **options):
    model = sg.Forecaster("mlp", window=6, horizon=3, preset="paper")
    return model.fit(signal, **{"progress": False, "device": "cpu"} | options)


def record_scheduler(schedulers, scheduler_class, **options):
    """Return a scheduler factory that appends its result to `schedulers`."""

    def make_scheduler(optimizer):
        schedulers.append(scheduler_class(optimizer, **options))
        return schedulers[-1]

    return make_scheduler


def test_custom_optimizer_keeps_own_lr(traffic):
    options = {"epochs": 3, "optimizer": lambda parameters: torch.optim.SGD(parameters, lr=0.0)}
    assert fit_forecaster("mlp", traffic, None, options).history.validation.nunique() == 1
    assert fit_forecaster("mlp", traffic, None, {"epochs": 3}).history.validation.nunique() == 3


@pytest.mark.parametrize("optimizer", [None, "soap", lambda p: torch.optim.Adam(p, lr=1e-3)])
def test_scheduler_steps_after_each_epoch(traffic, optimizer):
    schedulers = []
    rates = []
    fit_mlp(
        traffic,
        epochs=3,
        optimizer=optimizer,
        scheduler=record_scheduler(schedulers, lr_scheduler.StepLR, step_size=1, gamma=0.5),
        callbacks=[lambda row: rates.append(schedulers[0].optimizer.param_groups[0]["lr"])],
    )
    np.testing.assert_allclose(rates, [5e-4, 2.5e-4, 1.25e-4])


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_one_cycle_steps_after_each_batch(traffic, optimizer):
    schedulers = []
    factory = record_scheduler(schedulers, lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=10)
    fit_mlp(traffic, max_steps=14, optimizer=optimizer, scheduler=factory)
    assert schedulers[0].last_epoch == 9


def test_plateau_scheduler_reads_validation_error(traffic):
    schedulers = []
    factory = record_scheduler(schedulers, lr_scheduler.ReduceLROnPlateau)
    model = fit_mlp(traffic, epochs=2, scheduler=factory)
    assert schedulers[0].best == model.history.validation.min()


def test_callback_receives_history_and_stops_fit(traffic):
    rows = []
    model = fit_mlp(traffic, epochs=9, callbacks=[lambda row: row["epoch"] == 2, rows.append])
    assert rows == model.history.to_dict("records")
    assert len(rows) == 2
    assert "lower_90" in model.predict(traffic, level=90)


def test_patience_ends_fit_with_budget(traffic):
    assert len(fit_mlp(traffic, epochs=50, lr=1e-12, patience=2).history) == 3


def test_weight_decay_shrinks_parameters(traffic):
    def compute_squared_norm(weight_decay):
        model = fit_mlp(traffic, epochs=3, validation=0, weight_decay=weight_decay)
        return sum(float(x.detach().square().sum()) for x in model.network.parameters())

    assert compute_squared_norm(100) < 0.9 * compute_squared_norm(0)


def test_validation_starts_at_time(traffic):
    model = fit_mlp(traffic, epochs=1, validation=str(traffic.times[250]))
    assert model.history.validation[0] == pytest.approx(model.evaluate(traffic, start=250).mae[0])


@pytest.mark.parametrize("optimizer", [None, lambda p: torch.optim.RMSprop(p, lr=1e-3)])
def test_resume_with_optimizer_and_scheduler_is_exact(traffic, tmp_path, optimizer):
    def raise_in_second_epoch(row):
        if row["epoch"] == 2:
            raise RuntimeError("Simulated crash.")

    options = {
        "epochs": 4,
        "optimizer": optimizer,
        "scheduler": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.3),
    }
    with pytest.raises(RuntimeError, match="Simulated crash"):
        fit_mlp(traffic, checkpoint=tmp_path / "fit", callbacks=[raise_in_second_epoch], **options)
    rows = []
    resumed = fit_mlp(traffic, checkpoint=tmp_path / "fit", callbacks=[rows.append], **options)
    assert len(rows) == 2
    expected = fit_mlp(traffic, **options).network.state_dict()
    torch.testing.assert_close(resumed.network.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer": torch.optim.Adam, "lr": 0.1}, "lr and weight_decay to the optimizer"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "takes a function"),
        ({"optimizer": lambda parameters: None}, "must return a torch optimizer"),
        ({"callbacks": print}, "a list of functions"),
        ({"weight_decay": -1}, "0 or more"),
        ({"precision": "bfloat16"}, "requires a GPU"),
        ({"device": "mps"}, "'cpu' or 'cuda'"),
    ],
)
def test_invalid_options_are_named(traffic, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        fit_mlp(traffic, max_steps=1, **options)


def test_more_processes_than_gpus_is_rejected(traffic, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    with pytest.raises(InvalidArgumentError, match="'cuda:1' does not exist.*one process per GPU"):
        fit_mlp(traffic, max_steps=1, device="auto")


def test_loss_function_trains_and_validates_but_is_not_saved(traffic, tmp_path):
    def compute_pinball(forecast, actual):
        return torch.maximum(0.1 * (actual - forecast), -0.9 * (actual - forecast))

    options = {"preset": "paper", "loss": compute_pinball}
    model = fit_forecaster("mlp", traffic[:340], 150, {"lr": 0.01}, **options)
    rows = model.backtest(traffic[:340], start=298).dropna()
    assert 0.03 < (rows.actual < rows.forecast).mean() < 0.25
    assert "compute_pinball" in model.label
    expected = compute_pinball(*torch.tensor(rows[["forecast", "actual"]].to_numpy()).T).mean()
    assert model.history.validation.min() == pytest.approx(expected.item(), rel=1e-4)
    model.save(tmp_path / "model")
    loaded = sg.Forecaster.load(tmp_path / "model")
    assert loaded.predict(traffic).equals(model.predict(traffic))
    with pytest.raises(UnsupportedOperationError, match="new Forecaster with loss="):
        loaded.fit(traffic)

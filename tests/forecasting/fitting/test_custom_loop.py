"""`prepare`, with a plain loop and with Lightning."""

import copy

import numpy as np
import pytest
import torch

import stgraph as sg
from tests.helpers import make_wide_frame

EPOCH_COUNT = 6


@pytest.fixture(scope="module")
def town():
    return sg.simulate(sensors=9, days=40, freq="h")


def make_optimizer(parameters):
    return torch.optim.Adam(parameters, lr=3e-3)


def make_scheduler(optimizer):
    return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCH_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_plain_loop_reaches_accuracy_of_fit(town, preset, tmp_path):
    reference = sg.Forecaster("mlp", window=6, horizon=3, preset=preset)
    options = {"optimizer": make_optimizer, "scheduler": make_scheduler, "progress": False}
    reference.fit(town[:700], epochs=EPOCH_COUNT, **options)
    model = sg.Forecaster("mlp", window=6, horizon=3, preset=preset)
    setup = model.prepare(town[:700])
    module = setup.module
    optimizer = make_optimizer(module.parameters())
    scheduler = make_scheduler(optimizer)
    states_by_error = {}
    for _ in range(EPOCH_COUNT):
        for item in setup.train_loader:
            optimizer.zero_grad()
            module.train().loss(item).backward()
            optimizer.step()
        scheduler.step()
        with torch.no_grad():
            error = np.mean([module.eval().loss(item).item() for item in setup.validation_loader])
        states_by_error[error] = copy.deepcopy(module.state_dict())
    module.load_state_dict(states_by_error[min(states_by_error)])
    assert setup.finish() is model
    model.save(tmp_path / "model")
    scores = sg.Forecaster.load(tmp_path / "model").evaluate(town, level=90)
    assert scores.mae[0] == pytest.approx(reference.evaluate(town).mae[0], rel=0.02)
    assert 80 < scores.coverage_90[0] < 97
    assert "mlp" in str(model)


def test_module_forecast_equals_backtest():
    counts = make_wide_frame(
        np.random.default_rng(0).poisson(0.01, (960, 3))
    )  # near the lower bound
    model = sg.Forecaster("mlp", window=6, horizon=3, preset="paper", scaler="none")
    setup = model.prepare(counts, validation=str(counts.index[900]), batch_size=100)
    with torch.no_grad():
        forecast, actual = setup.module.eval().forecast(next(iter(setup.validation_loader)))
    rows = setup.finish().backtest(counts, start=900)
    assert (rows.forecast == 0).any()
    np.testing.assert_allclose(forecast.cpu().flatten(), rows.forecast, atol=1e-5)
    np.testing.assert_array_equal(actual.cpu().flatten(), rows.actual)


def test_prepare_leaves_process_group_to_launcher(town, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")  # as Lightning sets it, without RANK
    sg.Forecaster("mlp", preset="paper").prepare(town)
    assert not torch.distributed.is_initialized()


@pytest.mark.slow
def test_lightning_trains_module(town):
    lightning = pytest.importorskip("lightning")
    setup = sg.Forecaster(window=6, horizon=3).prepare(town[:700])

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.module = setup.module

        def training_step(self, item):
            return self.module.loss(item)

        def validation_step(self, item):
            self.log("loss", self.module.loss(item), batch_size=len(item))

        def configure_optimizers(self):
            return setup.optimizer()

    options = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(max_epochs=3, devices=1, **options)
    task = Task()
    initial_loss = trainer.validate(task, setup.validation_loader, verbose=False)[0]["loss"]
    trainer.fit(task, setup.train_loader, setup.validation_loader)
    assert trainer.callback_metrics["loss"] < 0.98 * initial_loss
    assert np.isfinite(setup.finish().predict(town, level=90).lower_90).all()


def test_prepare_rejects_model_without_parameters(town):
    with pytest.raises(sg.exceptions.UnsupportedOperationError, match="no weights to train"):
        sg.Forecaster("last").prepare(town)


@pytest.mark.parametrize("kind", ["parameters", "buffers"])
def test_finish_refuses_non_finite_state(kind, traffic):
    setup = sg.Forecaster("gwnet", preset="paper").prepare(traffic, batch_size=2)
    for tensor in getattr(setup.module.model.networks[0], kind)():
        if tensor.is_floating_point():
            tensor.data.fill_(torch.nan)
    with pytest.raises(sg.exceptions.DivergenceError, match="is NaN or infinite"):
        setup.finish()

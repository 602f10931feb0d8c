import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.forecasting.fitting import network_training
from tests.helpers import (
    MyNet,
    assert_forecasts_close,
    fit_forecaster,
    make_transforms_without_dropout,
)
from tests.training import subprocess_fits


class HostReadingNetwork(MyNet):
    def forward(self, batch):
        return super().forward(batch) * (batch.x.sum().item() < float("inf"))


@pytest.mark.slow
def test_two_processes_train_like_one(tmp_path):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = ["--nproc-per-node=2", "-m", subprocess_fits.__name__, "distributed", tmp_path]
    subprocess.run([sys.executable, "-m", *launcher, *script], check=True, timeout=480)
    assert [path.name for path in tmp_path.glob("*.stgraph")] == ["rank0.stgraph"]
    calls = (tmp_path / "calls0.txt").read_text()
    assert calls == (tmp_path / "calls1.txt").read_text()
    assert "broadcast" in calls
    assert "all_reduce" in calls
    traffic, expected = subprocess_fits.fit_with_uneven_gaps()
    model = sg.Forecaster.load(tmp_path / "rank0.stgraph", device="cpu")
    torch.testing.assert_close(
        model.network.state_dict(), expected.network.state_dict(), atol=1e-4, rtol=1e-3
    )
    np.testing.assert_allclose(model.history.validation, expected.history.validation, rtol=1e-4)
    for rank in 0, 1:
        scores = pd.read_csv(tmp_path / f"scores{rank}.csv")
        pd.testing.assert_frame_equal(scores, expected.evaluate(traffic), rtol=1e-3)


@pytest.mark.parametrize("micro_batch_size", [1, 5, 64])
def test_rmse_step_follows_gradient_of_whole_batch(traffic, monkeypatch, micro_batch_size):
    def make_forecaster():
        return sg.Forecaster(MyNet, horizon=2, loss="rmse", preset="paper")

    options = {"batch_size": 64, "validation": 0, "device": "cpu"}
    setup = make_forecaster().prepare(traffic[:60], **options)
    (origins,) = setup.train_loader
    expected_loss = setup.module.loss(origins)
    expected_loss.backward()
    torch.optim.SGD(setup.module.parameters(), lr=0.1).step()
    monkeypatch.setattr(network_training, "choose_micro_batch_size", lambda *_: micro_batch_size)
    model = make_forecaster().fit(
        traffic[:60], max_steps=1, optimizer="sgd", lr=0.1, progress=False, **options
    )
    assert model.history.loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    expected_state = setup.module.model.networks[0].state_dict()
    torch.testing.assert_close(model.network.state_dict(), expected_state)


def test_micro_batches_add_up_to_full_batch(traffic, monkeypatch):
    def fit_and_predict():
        options = {"dropout": 0.0, "transforms": make_transforms_without_dropout()}
        return fit_forecaster("mtgnn", traffic, fit={"device": "cpu"}, **options).predict(traffic)

    expected = fit_and_predict()
    monkeypatch.setattr(network_training, "choose_micro_batch_size", lambda *_: 5)
    assert_forecasts_close(fit_and_predict(), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "network", [*sg.list_models().query("needs in ('', 'grid')").index, HostReadingNetwork]
)
def test_model_trained_on_gpu_forecasts_same_on_cpu(network, traffic, tmp_path):
    model = fit_forecaster(network, traffic, 12, {"device": "cuda"})
    model.save(tmp_path / "model")
    cpu_model = sg.Forecaster.load(tmp_path / "model", device="cpu", network=HostReadingNetwork)
    assert_forecasts_close(
        cpu_model.predict(traffic, level=90), model.predict(traffic, level=90), 2e-3
    )

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stgraph as sg
from stgraph.forecasting.config.registry import MODELS
from tests.forecasting.test_distribution_shift import WEEK, simulate_demand
from tests.helpers import MyNet, fit_forecaster, make_wide_frame, replace_values


class MixedDeviceRecorder(TorchDispatchMode):
    """Records operators that mix `meta` and CPU tensors. Reading a `meta` value fails by itself."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(x.is_meta for x in tensors) and any(x.is_cpu and x.dim() for x in tensors):
            self.operators.add(str(function))
        return function(*args, **kwargs or {})


class QuantileNetwork(MyNet):
    def loss(self, batch, y, mask):
        error = y - self(batch)
        return sg.nn.masked_mean(torch.maximum(0.2 * error, -0.8 * error), mask)


class DataUnitNetwork(MyNet):
    def compute_data_loss(self, batch, y, mask, to_data_units):
        self.loss_arguments = to_data_units(self(batch)), y.masked_fill(~mask, torch.nan)
        return sg.nn.masked_mean((self.loss_arguments[0] - y).abs(), mask)


@pytest.mark.parametrize(
    ("strategy", "submodel_index", "step_indices"),
    [("multi-output", 0, [0, 1]), ("direct", 1, [1]), ("hybrid", 2, [1]), ("recursive", 0, [0])],
)
def test_data_loss_receives_readings_and_map_to_forecast(
    traffic, strategy, submodel_index, step_indices
):
    signal = replace_values(traffic, np.s_[203, 0], np.nan)
    module = (
        sg.Forecaster(DataUnitNetwork, horizon=[1, 3], strategy=strategy).prepare(signal).module
    )
    origins = torch.tensor([200, 230])
    module.eval().loss(origins).backward()
    network = module.model.networks[submodel_index]
    forecast, y = network.loss_arguments
    expected_forecast, expected_y = module.forecast(origins)
    torch.testing.assert_close(forecast.clamp_min(0), expected_forecast[:, step_indices])
    torch.testing.assert_close(y, expected_y[:, step_indices], equal_nan=True)
    assert all(parameter.grad is not None for parameter in network.parameters())


class DataUnitSequenceModule(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.linear = torch.nn.Linear(spec.in_channels, spec.out_channels)
        self.horizon = spec.horizon

    def forward(self, x):
        return self.linear(x[:, -self.horizon :])

    def compute_data_loss(self, x, y, mask, to_data_units):
        return sg.nn.masked_mean((to_data_units(self(x)) - y) ** 4, mask)


@pytest.mark.parametrize("adapter", [sg.nn.PerSensor, sg.nn.Joint])
def test_adapter_forwards_data_loss(traffic, adapter):
    signal = replace_values(traffic, np.s_[100], -1)  # so that no forecast is clipped
    network_class = adapter.of(DataUnitSequenceModule)
    module = sg.Forecaster(network_class, horizon=3).prepare(signal).module.eval()
    origins = torch.tensor([200, 230])
    forecast, y = module.forecast(origins)
    torch.testing.assert_close(module.loss(origins), ((forecast - y) ** 4).nanmean())


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if entry.is_trained])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_training_step_needs_nothing_from_host(name, preset, traffic):
    setup = sg.Forecaster(name, window=3, horizon=2, preset=preset).prepare(traffic[:100])
    module = setup.module.to("meta")
    module.dataset = module.dataset.to("meta")
    origins = next(iter(setup.train_loader)).to("meta")
    with MixedDeviceRecorder() as recorder:
        module.loss(origins).backward()
    assert not recorder.operators


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("loss", ["mae", "rmse", torch.nn.HuberLoss()])
def test_batch_without_targets_has_zero_loss_and_gradients(traffic, preset, loss):
    signal = replace_values(traffic, np.s_[50:200], np.nan)
    module = sg.Forecaster(MyNet, horizon=3, preset=preset, loss=loss).prepare(signal).module
    value = module.loss(torch.tensor([60, 150]))
    value.backward()
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    assert value.item() == pytest.approx(0, abs=1e-5)
    assert gradients
    assert all((gradient == 0).all() for gradient in gradients)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "expected"), [(None, 69), ("mse", 100)])
def test_default_loss_gives_median_and_mse_gives_mean(loss, expected):
    frame = make_wide_frame(np.random.default_rng(0).exponential(100, (1500, 4)), "D")
    model = fit_forecaster("mlp", frame[:1200], 150, window=12, horizon=12, loss=loss)
    assert model.backtest(frame).forecast.mean() == pytest.approx(expected, abs=8)


@pytest.mark.slow
def test_network_loss_determines_quantile():
    frame = simulate_demand(8)
    rows = fit_forecaster(QuantileNetwork, frame[: 6 * WEEK], 150, {"lr": 0.01}).backtest(frame)
    assert 0.12 < (rows.actual < rows.forecast).mean() < 0.28

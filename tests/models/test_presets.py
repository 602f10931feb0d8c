"""The presets of the built-in networks, and how subclasses inherit them."""

import pandas as pd
import pytest
import torch

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster


@pytest.mark.parametrize(
    ("name", "preset", "is_clipped"),
    [("atgraph", "paper", False), ("mtgnn", "paper", True), ("atgraph", "default", True)],
)
def test_paper_preset_clips_gradients_only_if_its_authors_do(name, preset, is_clipped, traffic):
    gradient_norms = []

    def make_optimizer(parameters):
        def record_norm(*_):
            gradients = [item.grad.flatten() for item in parameters if item.grad is not None]
            gradient_norms.append(torch.cat(gradients).norm())

        optimizer = torch.optim.SGD(parameters, lr=0.0)
        optimizer.register_step_pre_hook(record_norm)
        return optimizer

    def compute_scaled_loss(forecast, y):
        return 1e6 * (forecast - y).abs()

    fit_options = {"optimizer": make_optimizer, "validation": 0}
    fit_forecaster(name, traffic, 1, fit_options, preset=preset, loss=compute_scaled_loss)
    assert (gradient_norms[0] < 5.01) == is_clipped


@pytest.mark.parametrize(
    ("name", "base_class"), [("atgraph", sg.models.ATGraph), ("bilstm", sg.models.BiLSTM)]
)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_empty_subclass_equals_base_class(name, base_class, preset, traffic, tmp_path):
    class Subclass(base_class):
        pass

    signal = traffic.select(sorted(traffic.sensors))
    model = fit_forecaster(Subclass, signal, fit={"validation": 0}, preset=preset)
    base_model = fit_forecaster(name, signal, fit={"validation": 0}, preset=preset)
    assert_forecasts_close(model.predict(signal), base_model.predict(signal))
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="network=Subclass"):
        sg.Forecaster.load(tmp_path / "model")
    loaded_model = sg.Forecaster.load(tmp_path / "model", network=Subclass)
    assert type(loaded_model.network) is Subclass
    pd.testing.assert_frame_equal(loaded_model.predict(signal), model.predict(signal))


def test_subclass_receives_only_options_in_its_signature(traffic):
    class FixedSignature(sg.models.ATGraph):
        def __init__(self, spec, layers=4, custom_option=1):
            super().__init__(spec, layers=layers)
            self.options = {"layers": layers, "custom_option": custom_option}

    network = fit_forecaster(FixedSignature, traffic).network
    assert network.options == {"layers": 2, "custom_option": 1}


def test_subclass_default_overrides_preset(traffic):
    class WiderNetwork(sg.models.ATGraph):
        def __init__(self, spec, channels=64, **options):
            super().__init__(spec, channels, **options)
            self.options = options | {"channels": channels}

    network = fit_forecaster(WiderNetwork, traffic).network
    assert network.options["channels"] == 64
    assert network.options["hubs"] == 32

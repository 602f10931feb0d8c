import os
from pathlib import Path

import hypothesis
import matplotlib
import pytest
import torch

import stgraph as sg

matplotlib.use("agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real data. Tests that need it skip without it, except in CI."""
    directory = os.environ.get("STGRAPH_DATA")
    if not (directory and (Path(directory) / "england-flow").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("STGRAPH_DATA holds no real data")
    return Path(directory)


@pytest.fixture(scope="session")
def traffic():
    """Simulated hourly traffic of 6 sensors over 16 days, with outages."""
    return sg.simulate(sensors=6, days=16, freq="h", outages=0.03)


@pytest.fixture(scope="session")
def fitted_model(traffic):
    return sg.Forecaster(window=6, horizon=3).fit(traffic[:300], max_steps=30, progress=False)


@pytest.fixture(scope="session")
def tiny_chronos(tmp_path_factory):
    """A directory with a small Chronos-2 of random weights, whose quantiles do not cross."""
    chronos = pytest.importorskip("chronos")
    quantiles = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    forecasting = {"context_length": 2048, "max_output_patches": 4, "use_reg_token": True}
    config = chronos.chronos2.Chronos2CoreConfig(
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        initializer_factor=0.5,
        architectures=["Chronos2Model"],
        chronos_pipeline_class="Chronos2Pipeline",
        chronos_config=forecasting | patches | {"quantiles": quantiles},
    )
    torch.manual_seed(0)
    model = chronos.Chronos2Model(config)
    directory = tmp_path_factory.mktemp("chronos")
    head = model.output_patch_embedding
    with torch.no_grad():
        for layer in head.output_layer, head.residual_layer:
            layer.weight.copy_(0.4 * layer.weight[:16].repeat(len(quantiles), 1))
            layer.bias.copy_(torch.tensor(quantiles).repeat_interleave(16) - 0.5)
    model.save_pretrained(directory)
    return directory

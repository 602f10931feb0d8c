import subprocess
import sys

import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import FitWarning, ModelFileError
from stgraph.training import checkpoint
from tests.helpers import fit_forecaster, replace_values
from tests.training import subprocess_fits


@pytest.mark.slow
def test_killed_fit_resumes_to_same_model(tmp_path):
    subprocess_fits.fit_with_checkpoint(
        None
    )  # a process that compiles kernels may round differently
    path = tmp_path / "fit.checkpoint"
    command = [sys.executable, "-m", subprocess_fits.__name__]
    assert subprocess.run([*command, "kill", path]).returncode == -9
    assert path.exists()
    result = subprocess.run([*command, "resume", path], check=True, capture_output=True, text=True)
    assert result.stdout.split() == ["3", "4"]
    resumed, expected = (
        sg.Forecaster.load(tmp_path / name)._model.state_dict()
        for name in ("resumed", "uninterrupted")
    )
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0, equal_nan=True)


def test_checkpoint_of_other_fit_is_rejected(traffic, tmp_path):
    def fit_model(signal=traffic, seed=0, **arguments):
        options = {"checkpoint": tmp_path / "fit", "seed": seed, "validation": 0}
        return fit_forecaster("mlp", signal, 1, options, preset="paper", **arguments)

    assert fit_model().predict(traffic).equals(fit_model().predict(traffic))
    changes = [
        {"signal": replace_values(traffic, np.s_[5, 0], 1.0)},
        {"signal": traffic.with_graph(traffic.graph.to_frame()[1:])},
        {"seed": 1},
        {"hidden": 8},
        {"scaler": "minmax"},
        {"loss": "mse"},
    ]
    for change in changes:
        with pytest.raises(ModelFileError, match="other data or with other settings"):
            fit_model(**change)


def test_write_error_does_not_end_fit(traffic, tmp_path, monkeypatch):
    def write_to_full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "write_tensor_file", write_to_full_disk)
    with pytest.warns(FitWarning, match="No space"):
        model = fit_forecaster("mlp", traffic, 20, {"checkpoint": tmp_path / "fit"})
    assert model.history.steps.max() == 20

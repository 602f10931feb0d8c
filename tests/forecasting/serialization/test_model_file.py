import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import stgraph as sg
from stgraph.exceptions import ModelFileError
from stgraph.utils import tensor_file
from tests.fixtures.user_classes import AllLayersNetwork, Center
from tests.helpers import MyNet, fit_forecaster, make_wide_frame

FIXTURES = Path(__file__).parents[2] / "fixtures"


def parametrize_paths(pattern):
    paths = sorted(FIXTURES.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=[f"{x.parent.name}/{x.stem}" for x in paths])


def load_model(path):
    return sg.Forecaster.load(path, network=AllLayersNetwork, transforms=[Center])


def load_and_resave(path, directory):
    """Return the model in `path`, and that model after it was saved and loaded again."""
    model = load_model(path)
    model.save(directory / "resaved")
    return model, load_model(directory / "resaved")


@parametrize_paths("*.stgraph")
def test_legacy_file_forecasts_as_recorded(path, tmp_path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    for model in load_and_resave(path, tmp_path):
        forecast = model.predict(FIXTURES / "simulated-readings.csv", level=90)
        np.testing.assert_allclose(
            forecast.drop(columns="status").iloc[:, 4:], expected.iloc[:, 4:], rtol=1e-4
        )
        assert list(forecast.time.astype(str)) == list(expected.time)
        assert len(model.history)


@pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")
@parametrize_paths("*/*.stgraph")
def test_file_forecasts_faulty_data_as_recorded(path, tmp_path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    covariates = FIXTURES / "simulated-inputs.csv"
    for model in load_and_resave(path, tmp_path):
        forecast = model.predict(FIXTURES / "simulated-faults.csv", covariates=covariates, level=90)
        np.testing.assert_allclose(
            forecast.drop(columns="status").iloc[:, 4:], expected.iloc[:, 4:], rtol=1e-4, atol=1e-3
        )


@parametrize_paths("format4/*.stgraph")
def test_resaved_file_has_same_keys_and_values(path, tmp_path):
    load_model(path).save(tmp_path / "resaved")
    metadata, tensors = tensor_file.read_tensor_file(tmp_path / "resaved", "model")
    expected_metadata, expected_tensors = tensor_file.read_tensor_file(path, "model")
    assert metadata | {"version": None} == expected_metadata | {"version": None}
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0, equal_nan=True)


@parametrize_paths("**/*atgraph.stgraph")
def test_migration_leaves_no_option_to_constructor_defaults(path):
    config = load_model(path).settings
    assert config.network_options.keys() >= {"weighted", "hubs", "whole_window"}
    assert config.network_options.keys() <= inspect.signature(sg.models.ATGraph).parameters.keys()


@pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")
def test_format3_residual_paths_give_recorded_totals():
    model = load_model(FIXTURES / "format3/atgraph-default-updated.stgraph")
    totals = model.predict(
        FIXTURES / "simulated-faults.csv",
        covariates=FIXTURES / "simulated-inputs.csv",
        level=90,
        groups={"all": model.input_sensors},
    )
    expected = pd.read_csv(FIXTURES / "format3/atgraph-default-updated-totals.csv")
    totals = totals.drop(columns="status")
    np.testing.assert_allclose(totals.iloc[:, 4:], expected.iloc[:, 4:], rtol=1e-4)


def test_format1_file_forecasts_level_shift_as_recorded():
    model = sg.Forecaster.load(FIXTURES / "format1-long-window.stgraph")
    forecast = model.predict(FIXTURES / "simulated-shift.csv")
    expected = pd.read_csv(FIXTURES / "format1-long-window-shift.csv")
    np.testing.assert_allclose(forecast.forecast, expected.forecast, rtol=1e-4)


@pytest.mark.slow
def test_user_network_beats_last_value_and_survives_file(traffic, tmp_path):
    model = fit_forecaster(MyNet, traffic[:300], 150, hidden=16)
    last_value_mae = fit_forecaster("last", traffic[:300]).evaluate(traffic).mae[0]
    assert model.evaluate(traffic).mae[0] < last_value_mae
    model.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="network=MyNet"):
        sg.Forecaster.load(tmp_path / "model")
    loaded = sg.Forecaster.load(tmp_path / "model", network=MyNet)
    pd.testing.assert_frame_equal(
        loaded.predict(traffic, level=80), model.predict(traffic, level=80)
    )


@pytest.mark.parametrize("change", [{"channels": 2**14}, {"layers": 10**6}])
def test_small_file_that_describes_huge_network_is_rejected(fitted_model, tmp_path, change):
    path = tmp_path / "model"
    fitted_model.save(path)
    metadata, tensors = tensor_file.read_tensor_file(path, "model")
    metadata["config"]["network_options"] |= change
    tensor_file.write_tensor_file(path, "model", metadata, tensors)
    with pytest.raises(ModelFileError, match="Cannot load.*more parameters"):
        sg.Forecaster.load(path)


def test_invalid_files_are_rejected_with_cause(fitted_model, tmp_path, monkeypatch):
    fitted_model.save(tmp_path / "valid")
    content = (tmp_path / "valid").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", 99)
        fitted_model.save(tmp_path / "newer")
    cases = [
        (content[:-9], "truncated"),
        (content[:200], "truncated"),
        (b"", "truncated"),
        (content[:-1] + bytes([content[-1] ^ 1]), "altered"),
        (content.replace(b"atgraph", b"atgrapH"), "altered"),
        (pickle.dumps(json.dumps), "not a stgraph model"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a stgraph model"),
        ((tmp_path / "newer").read_bytes(), "newer format 99"),
    ]
    for invalid_content, message in cases:
        (tmp_path / "invalid.stgraph").write_bytes(invalid_content)
        with pytest.raises(ModelFileError, match=f"invalid.stgraph.*{message}"):
            sg.Forecaster.load(tmp_path / "invalid.stgraph")


def test_failed_save_keeps_existing_file(fitted_model, tmp_path, monkeypatch):
    path = tmp_path / "model"
    fitted_model.save(path)
    expected = path.read_bytes()
    write_bytes = Path.write_bytes

    def write_to_full_disk(self, data):
        write_bytes(self, data[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted_model.save(path)
    assert path.read_bytes() == expected
    assert list(tmp_path.iterdir()) == [path]


def test_load_keeps_random_state(fitted_model, tmp_path):
    fitted_model.save(tmp_path / "model")
    random_state = torch.get_rng_state()
    sg.Forecaster.load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("freq", "step_count"), [("D", 11), ("D", 60), ("W", 40), ("3h", 30), ("h", 25)]
)
def test_file_holds_no_readings(freq, step_count, tmp_path):
    frame = make_wide_frame(np.random.default_rng(0).uniform(500, 900, (step_count, 2)), freq)
    model = fit_forecaster("linear", frame[:-1], fit={"validation": 0})
    model.update(frame, validation=0).save(tmp_path / "model")
    tensors = safetensors.torch.load_file(tmp_path / "model")
    numbers = torch.cat([tensor.flatten().double() for tensor in tensors.values()])
    assert not np.isclose(numbers[:, None], frame.to_numpy().ravel(), rtol=2e-7).any()


def test_record_of_bin_means_is_not_saved_again(city, tmp_path):
    path = tmp_path / "model"
    fit_forecaster("ha", city[:480], fit={"validation": 0}).save(path)
    metadata, tensors = tensor_file.read_tensor_file(path, "model")
    spans = tensors["data_record.spans"]
    tensors = {key: value for key, value in tensors.items() if "data_record" not in key}
    tensors |= {"data_record.spans": spans, "data_record.bin_means": torch.ones(280, 8, 1)}
    tensor_file.write_tensor_file(path, "model", metadata, tensors)
    _, model = load_and_resave(path, tmp_path)
    assert "data_record.bin_means" not in safetensors.torch.load_file(tmp_path / "resaved")
    with pytest.warns(sg.exceptions.DataWarning, match="leaves them out"):
        model.update(pd.concat([city[:480], 100 * city[480:504]]), validation=0)

import dataclasses

import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.data.windows import memmap_dataset
from stgraph.forecasting.fitting import planning
from stgraph.forecasting.fitting.augmentation import make_history_dropout
from tests.helpers import fit_forecaster, make_wide_frame, replace_values


def use_small_blocks(monkeypatch):
    """Treat every signal as too large for memory, with two sensors per block."""
    monkeypatch.setattr(planning, "MAX_IN_MEMORY_ELEMENTS", 1000)
    monkeypatch.setattr(memmap_dataset, "BLOCK_ELEMENTS", 800)
    monkeypatch.setattr(memmap_dataset.MemmapWindowDataset.get_prefix, "__defaults__", (800,))


def collect_tensors(dataset, origins):
    window = dataset.get_windows(origins, make_history_dropout(dataset, origins))
    fields = {name: value for name, value in vars(window).items() if value is not None}
    return fields | {
        "rows": None,
        "inputs": [(group.past, group.future) for group in window.inputs],
        "topology": window.topology and window.topology.fields,
        "targets": dataset.get_targets(origins),
    }


def test_windows_equal_those_of_in_memory_dataset(traffic, monkeypatch):
    covariates = make_wide_frame(np.arange(400.0)).set_axis(["price"], axis=1)
    signal = sg.read(traffic.to_frame(), graph=traffic.graph, covariates=covariates, known="price")
    signal = replace_values(signal, np.s_[[3, 200], 1], 4294967295)
    in_memory = sg.Forecaster(window=6, horizon=3).prepare(signal).module.dataset
    use_small_blocks(monkeypatch)
    mapped = sg.Forecaster(window=6, horizon=3).prepare(signal).module.dataset
    assert isinstance(mapped, memmap_dataset.MemmapWindowDataset)
    nodes = slice(1, None, 5)
    for datasets in (
        (in_memory, mapped),
        (in_memory.select_nodes(nodes), mapped.select_nodes(nodes)),
    ):
        results = [collect_tensors(dataset, torch.arange(2, 380, 3)) for dataset in datasets]
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_statistics_cover_all_plausible_readings(traffic, monkeypatch):
    signal = replace_values(replace_values(traffic, np.s_[10, 3], 1e12), np.s_[20, 1], -5)

    def fit_statistics():
        model = fit_forecaster("mlp", signal, fit={"validation": 0}, scaler="zscore")
        (scaler,) = (item for item in model.transforms if isinstance(item, sg.transforms.ZScore))
        return scaler.state_dict(), model._model.lower_bound

    expected = fit_statistics()
    use_small_blocks(monkeypatch)
    torch.testing.assert_close(fit_statistics(), expected)


@pytest.mark.slow
def test_profile_includes_validation_span(traffic, monkeypatch):
    signal = replace_values(traffic.select(["s0", "s1"]), np.s_[-30:], 2 * traffic.values[-30:, :2])

    def fit_profile():
        transforms = [sg.transforms.Profile(), sg.transforms.FillGaps()]
        return fit_forecaster("mlp", signal, transforms=transforms).transforms[0].table

    expected = fit_profile()
    use_small_blocks(monkeypatch)
    monkeypatch.setattr(planning, "MAX_IN_MEMORY_ELEMENTS", 100)
    torch.testing.assert_close(fit_profile(), expected)


@pytest.mark.slow
def test_memory_map_is_fitted_and_updated_as_accurately_as_array(traffic, tmp_path, monkeypatch):
    np.save(tmp_path / "values.npy", traffic.values)
    signal = dataclasses.replace(traffic, values=np.load(tmp_path / "values.npy", mmap_mode="r"))
    expected_mae = fit_forecaster("atgraph", signal[:300], 15).evaluate(signal).mae[0]
    use_small_blocks(monkeypatch)
    model = fit_forecaster("atgraph", signal[:300], 15, {"checkpoint": tmp_path / "checkpoint"})
    scores = model.evaluate(signal, level=90).iloc[0]
    assert scores.mae == pytest.approx(expected_mae, rel=0.08)
    assert scores.coverage_90 > 80
    assert model.update(signal, max_steps=2, progress=False).predict(signal).forecast.notna().all()

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stgraph as sg

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """A function that runs an example with `--quick`, and with `tmp_path` as output directory."""

    def run_script(name):
        monkeypatch.syspath_prepend(EXAMPLES_DIRECTORY)
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path)])
        runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"))

    return run_script


def read_output_table(output_directory):
    return pd.read_csv(next(output_directory.glob("*.csv")))


@pytest.mark.slow
def test_pipeline_example_writes_figure(run_example, tmp_path):
    run_example("pipeline")
    assert (tmp_path / "pipeline.png").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("name", ["atgraph", "mtgnn", "lstm_aed", "bilstm", "rgst"])
def test_paper_example_writes_table_and_figure(run_example, tmp_path, name):
    run_example(name)
    assert len(read_output_table(tmp_path)) > 5
    assert list(tmp_path.glob("*.png"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pedestrians", "rgst_readings", "training_gain"])
def test_small_example_writes_table(run_example, tmp_path, name):
    run_example(name)
    assert len(read_output_table(tmp_path)) > 1


@pytest.mark.slow
def test_paper_table_example_reads_pems_files(tmp_path, monkeypatch):
    flow = sg.simulate(sensors=4, days=2, freq="5min", outages=0).values
    # PeMS04 has three channels: flow, occupancy and speed.
    np.savez(tmp_path / "pems.npz", data=np.concatenate([flow, flow / 900, 70 - flow / 50], axis=2))
    (tmp_path / "distance.csv").write_text("from,to,cost\n0,1,352.6\n1,2,347.2\n2,3,392.9\n")
    original_benchmark = sg.run_benchmark
    fit_keys = []

    def benchmark_with_one_step(signal, *arguments, **options):
        assert signal.graph.num_edges == 3
        assert signal.values.shape == flow.shape
        overrides = {"max_steps": 1, "stride": 3, "progress": False}
        comparison = original_benchmark(signal, *arguments, **options | overrides)
        fit_keys.extend(comparison.fits)
        return comparison

    monkeypatch.setattr(sg, "run_benchmark", benchmark_with_one_step)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["paper_table", "pems.npz", "distance.csv", "2018-01-01"])
    runpy.run_path(str(EXAMPLES_DIRECTORY / "paper_table.py"))

    table = pd.read_csv("table.csv", index_col="model")
    assert {"mae_3", "rmse_6", "mape_12"} <= set(table.columns)
    assert table.mae_std["MyNet"] > 0
    assert table.p_value.notna().sum() == len(table) - 1
    assert table.mae.notna().all()
    assert {seed for label, seed, _ in fit_keys if label == "MyNet"} == set(range(5))

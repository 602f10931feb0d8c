import sys
from pathlib import Path

import pandas as pd
import pytest

SETTINGS = """
datasets = ["../readings.csv"]
graph = "../edges.csv"
horizon = 4
lookback = "all"
baselines = false
out = "results"

[models.short]
model = "seasonal"
season = 2

[models.custom]
model = "benchmark_network:Repeat"
preset = "paper"
"""
NETWORK_SOURCE = """
import torch

class Repeat(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.horizon = spec.horizon

    def forward(self, batch):
        assert batch.edge_index.numel()
        return batch.x[:, -self.horizon :, :, :1]
"""


@pytest.fixture(autouse=True)
def restore_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_benchmark_prints_scores(run_cli):
    result = run_cli("benchmark readings.csv --models last --no-baselines --fractions 0.6 0.2")
    assert result.exit_code == 0
    assert "mape_12" in result.stdout
    assert "fractions=(0.6, 0.2)" in result.stdout


@pytest.mark.slow
def test_benchmark_reads_toml_file_and_options_override_it(run_cli):
    Path("study").mkdir()
    Path("study/settings.toml").write_text(SETTINGS)
    Path("study/benchmark_network.py").write_text(NETWORK_SOURCE)
    assert run_cli("benchmark study/settings.toml --horizon 2").exit_code == 0
    runs = pd.read_csv("study/results/runs.csv", index_col="model")
    assert list(runs.index) == ["short", "custom"]
    assert (runs.protocol == "horizon=2, lookback=None").all()
    assert runs.settings["short"] == "seasonal(season=2)"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("datasets = [", "not valid TOML"),
        ("seeds = 2", "names no data"),
        ('datasets = "readings.csv"\ntime_limt = 5', "Did you mean 'time_limit'"),
        ('datasets = "readings.csv"\nlookback = "none"', "or 'all'"),
        ('datasets = "readings.csv"\nmodels = ["absent:Net"]', "Cannot import"),
        ('datasets = "readings.csv"\nmodels = "seasonal"\nbaselines = false', "lookback=12"),
    ],
)
def test_benchmark_reports_invalid_settings(run_cli, settings, message):
    Path("settings.toml").write_text(settings)
    assert message in run_cli("benchmark settings.toml").exit_code

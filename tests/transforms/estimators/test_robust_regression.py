import subprocess
import sys

import pytest
import torch

from stgraph.transforms.estimators.robust_regression import RobustRegression


@pytest.mark.parametrize(
    ("sample_count", "weight_std", "max_error"), [(2000, 1.0, 0.02), (12, 0.0, 0.03)]
)
def test_fit_separates_long_series_and_pools_short_series(sample_count, weight_std, max_error):
    expected = 1 + weight_std * torch.randn(50, 4, 1)
    x = torch.randn(sample_count, 50, 4)
    y = torch.einsum("rsf,sfo->rso", x, expected) + 0.3 * torch.randn(sample_count, 50, 1)
    regression = RobustRegression(50, 4, 1)
    regression.fit(x, y, torch.ones(sample_count, 50), torch.zeros(4, 1))
    assert (regression.weight - expected).abs().mean() < max_error


@pytest.mark.slow
def test_fit_solves_wide_systems_on_several_threads():
    """It runs in a subprocess, because `torch.set_num_threads` cannot be undone."""
    code = """
import torch
from stgraph.transforms.estimators.robust_regression import RobustRegression
torch.set_num_threads(2)
x = torch.randn(1000, 6, 210)
regression = RobustRegression(6, 210, 1)
regression.fit(x, x.sum(2, keepdim=True), torch.ones(1000, 6), torch.zeros(210, 1))
assert (regression.weight - 1).abs().max() < 0.01
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)

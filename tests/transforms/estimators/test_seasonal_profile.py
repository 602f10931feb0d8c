import numpy as np
import pandas as pd
import torch

from stgraph.data.calendar import Calendar, compute_calendar
from stgraph.transforms.estimators.seasonal_profile import fit_profile

TIMES = pd.date_range("2024-01-01", periods=24 * 56, freq="h")
CALENDAR = Calendar(*map(torch.tensor, compute_calendar(TIMES, TIMES.freq, None)))


def test_profile_recovers_weekly_pattern_despite_outliers():
    pattern = np.sin(TIMES.hour / 4) * np.where(TIMES.day_of_week < 5, 1, -1)
    expected = torch.tensor(pattern).float()[:, None]
    values = expected + 0.1 * torch.randn(len(TIMES), 3) + 5 * (torch.rand(len(TIMES), 3) < 0.02)
    table, _ = fit_profile(values, CALENDAR, 24)
    assert (table[:7].flatten(0, 1) - expected[:168]).abs().mean() < 0.06


def test_leave_one_out_profile_is_uncorrelated_with_noise():
    noise = torch.randn(len(TIMES), 20)
    pattern = torch.randn(168, 20).repeat(8, 1)
    _, profile = fit_profile(pattern + noise, CALENDAR, 24)
    assert abs(np.corrcoef((profile - pattern).flatten(), noise.flatten())[0, 1]) < 0.05

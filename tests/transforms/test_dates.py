import numpy as np
import pandas as pd
import torch

from stgraph.transforms import RecurringDates
from stgraph.transforms.dates import compute_daily_excess
from tests.helpers import fit_forecaster, make_wide_frame
from tests.transforms.helpers import transform_last_window


def simulate_low_days(low_mask):
    level = np.where(low_mask, 40, 100)[:, None]
    noise = np.random.default_rng(0).normal(size=(len(low_mask), 2))
    return make_wide_frame(level + noise, "D", "2015-01-01")


def test_date_effect_covers_fixed_dates_and_weekday_rules():
    days = pd.date_range("2015-01-01", "2020-11-20")
    christmas = (days.month == 12) & (days.day == 25)
    fourth_thursday = (days.month == 11) & (days.day_of_week == 3) & ((days.day - 1) // 7 == 3)
    frame = simulate_low_days(christmas | fourth_thursday)
    window = transform_last_window([RecurringDates()], frame, 40, len(frame))
    effect = pd.Series(window.date_effect[0, -40:, 0, 0], pd.date_range("2020-11-21", periods=40))
    assert effect[["2020-11-26", "2020-12-25"]].between(-0.65, -0.55).all()
    assert effect[["2020-12-02", "2020-12-10"]].abs().max() < 0.02


def test_default_pipeline_forecasts_recurring_low_date():
    days = pd.date_range("2015-01-01", "2020-12-20")
    frame = simulate_low_days((days.month == 12) & (days.day == 25))
    table = fit_forecaster("mlp", frame, 60, horizon=7).predict(frame)
    christmas = table.time == "2020-12-25"
    assert (table.forecast[christmas] < 60).all()
    assert (table.forecast[~christmas] > 85).all()


def test_daily_excess_does_not_wrap_around():
    trend = torch.linspace(100, 300, 1200)[:, None, None]
    assert compute_daily_excess(trend, torch.arange(1200)).abs().max() < 0.03

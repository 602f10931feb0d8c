import holidays
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.random import default_rng

import stgraph as sg
from stgraph.transforms import CalendarEffects, FillGaps, Profile
from tests.helpers import fit_forecaster
from tests.transforms.helpers import transform_last_window

DAYS = pd.date_range("2021-01-01", "2024-12-31")
OFFICE_WEEK = np.array([100, 100, 100, 100, 100, 60, 50])[DAYS.day_of_week]
SHOP_WEEK = np.array([100, 100, 100, 100, 120, 160, 160])[DAYS.day_of_week]
IS_THANKSGIVING = (DAYS.month == 11) & (DAYS.day_of_week == 3) & ((DAYS.day - 1) // 7 == 3)
IS_CLOSED = IS_THANKSGIVING | (DAYS.strftime("%m-%d") == "12-25")


def add_noise(expected, times=DAYS):
    return pd.DataFrame({"a": expected * default_rng(0).normal(1, 0.02, len(times))}, times)


def fit_model(frame, country=None):
    """Fit a model whose forecast is the profile with the effects."""
    transforms = [CalendarEffects(), Profile(), FillGaps()]
    options = {"country": country, "validation": 0}
    return fit_forecaster("linear", frame, fit=options, transforms=transforms, horizon=1)


def compute_errors(expected, times=DAYS, country=None):
    """Return the absolute error at each step of 2024, after a fit on the earlier years."""
    frame = add_noise(expected, times)
    rows = fit_model(frame[:"2023"], country).backtest(frame).set_index("time")
    return (rows.forecast - pd.Series(expected, times)[rows.index]).abs()


@pytest.mark.parametrize("country", [None, "US"])
def test_shop_is_closed_on_two_holidays_and_open_on_others(country):
    errors = compute_errors(SHOP_WEEK * ~IS_CLOSED, country=country)
    assert errors.max() < 8
    assert errors[["2024-11-28", "2024-12-25"]].max() < 1


def test_moving_holiday_is_identified_by_name():
    is_closed = DAYS.isin(pd.to_datetime(["2021-04-02", "2022-04-15", "2023-04-07", "2024-03-29"]))
    assert compute_errors(SHOP_WEEK * ~is_closed, country="GB").max() < 8


@pytest.mark.parametrize(
    "is_peak",
    [
        pytest.param(DAYS.day == 1, id="first"),
        pytest.param(DAYS.day == 15, id="fifteenth"),
        pytest.param(DAYS.is_month_end, id="last"),
        pytest.param(DAYS.isin(pd.date_range("2021", "2025", freq="BMS")), id="first working day"),
        pytest.param((DAYS.day_of_week == 5) & (DAYS.day <= 7), id="first Saturday"),
    ],
)
def test_monthly_peak_is_learned(is_peak):
    assert compute_errors(OFFICE_WEEK * np.where(is_peak, 2, 1)).max() < 8


@pytest.mark.parametrize("level", [0, -5])
def test_peak_is_added_to_series_without_positive_level(level):
    assert compute_errors(level + 100.0 * (DAYS.day == 1)).max() < 3


@pytest.mark.parametrize("follows_calendar", [True, False])
@pytest.mark.parametrize("weekend_level", [0, 50])
def test_working_weekend_is_learned_from_history(follows_calendar, weekend_level):
    calendar = holidays.country_holidays("CN", years=range(2021, 2025))
    is_working = np.array([calendar.is_working_day(day) for day in DAYS])
    if not follows_calendar:
        is_working &= DAYS.day_of_week < 5
    assert compute_errors(np.where(is_working, 100, weekend_level), country="CN").max() < 8


def test_working_weekend_has_shape_of_working_day():
    times = pd.date_range("2023-01-01", "2024-05-31 20:00", freq="4h")
    calendar = holidays.country_holidays("CN", years=[2023, 2024])
    is_working = np.array([calendar.is_working_day(time) for time in times])
    shapes = np.array([[10, 10, 40, 90, 80, 30], [5, 20, 200, 60, 180, 20]])
    assert compute_errors(shapes[is_working * 1, times.hour // 4], times, "CN").max() < 10


def test_random_outages_and_spikes_are_rarely_effects():
    rng = default_rng(0)
    faults = rng.choice([0, 1, 3], (len(DAYS), 20), p=[0.03, 0.94, 0.03])
    frame = pd.DataFrame(faults * add_noise(OFFICE_WEEK).to_numpy(), DAYS).add_prefix("s")
    forecasts = fit_model(frame).backtest(frame, start="2024-01-01").forecast
    assert forecasts.between(40, 120).mean() > 0.999


def test_white_noise_has_effect_in_under_two_percent_of_series():
    values = default_rng(0).normal(100, 5, (300, 600))
    frame = pd.DataFrame(values, pd.date_range("2024-01-01", periods=300)).add_prefix("s")
    model = fit_forecaster("last", frame, fit={"validation": 0}, transforms=[CalendarEffects()])
    assert model.transforms[0].log_factors.nan_to_num().any(0).float().mean() < 0.02


def test_effect_is_removed_from_earlier_periods():
    frame = add_noise(np.where(DAYS.day == 1, 300, 100))[:"2023-12-02"]
    earlier = transform_last_window([CalendarEffects()], frame, 7, len(frame)).earlier
    torch.testing.assert_close(earlier, torch.full_like(earlier, 100), rtol=0, atol=8)


@pytest.mark.slow
def test_update_on_recent_rows_keeps_yearly_effect():
    frame = add_noise(SHOP_WEEK * ~IS_CLOSED)
    model = fit_forecaster("mlp", frame[:"2024-09-30"], 1, {"country": "US"}, horizon=1)
    model.update(frame["2024-08-01":"2024-11-15"], max_steps=1, progress=False)
    assert model.predict(frame[:"2024-12-24"]).forecast.item() < 1


def test_imputation_applies_effect():
    frame = add_noise(OFFICE_WEEK * np.where(DAYS.day == 1, 2, 1))
    model = fit_model(frame)
    frame.loc["2023-11-01"] = np.nan
    filled = model.impute(sg.read(frame)).to_frame()
    assert filled.a["2023-11-01"] == pytest.approx(200, rel=0.05)

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.data.calendar import Calendar, compute_calendar
from stgraph.exceptions import InvalidArgumentError
from stgraph.transforms.dates import classify_dates
from stgraph.transforms.estimators.seasonal_profile import fit_profile, get_day_types
from stgraph.utils import tensor_file
from tests.helpers import fit_forecaster, make_wide_frame

FIXTURES = Path(__file__).parents[1] / "fixtures"


def make_daily_calendar(first_date, day_count, country):
    times = pd.date_range(first_date, periods=day_count)
    return Calendar._make(map(torch.tensor, compute_calendar(times, pd.offsets.Day(), country)))


@pytest.mark.parametrize(
    ("country", "monday", "weekend"),
    [
        (None, "2024-03-04", [5, 6]),
        ("GB", "2024-03-04", [5, 6]),
        ("IL", "2024-03-04", [4, 5]),
        ("EG", "2024-03-04", [4, 5]),
        ("SA", "2024-03-04", [4, 5]),
        ("IR", "2024-03-04", [4]),
        ("AE", "2021-03-01", [4, 5]),
        ("AE", "2024-03-04", [5, 6]),
    ],
)
def test_weekend_depends_on_country_and_date(country, monday, weekend):
    calendar = make_daily_calendar(monday, 7, country)
    assert calendar.weekday.tolist() == list(range(7))
    assert calendar.weekend.nonzero().flatten().tolist() == weekend
    assert calendar.workweek_day.roll(-weekend[-1] - 1).tolist() == list(range(7))


def test_region_can_be_specified_by_name():
    """8 August is a public holiday in Augsburg, but not in the rest of Bavaria."""
    signal = sg.read(make_wide_frame(np.ones(3), "D", "2024-08-07"), country="DE-Augsburg")
    calendar = compute_calendar(signal.times, signal.freq, signal.options.country)
    assert calendar.holiday.tolist() == [0, 1, 0]
    assert not make_daily_calendar("2024-08-07", 3, "DE-BY").holiday.any()


def test_unknown_country_is_rejected():
    with pytest.raises(InvalidArgumentError, match="country='XX'"):
        sg.read(make_wide_frame(np.ones(3)), country="XX")


def test_country_changes_working_day_channel_but_not_day_of_week():
    frame = make_wide_frame(np.arange(64), "D", "2024-01-01")  # ends on a Monday
    model = fit_forecaster(
        "lstm-aed", frame, fit={"country": "IL"}, preset="paper", window=1, horizon=1
    )
    batch = model.batch(frame, count=7)
    assert batch.day_of_week[:, 0].tolist() == list(range(7))
    assert batch.x[:, 0, 0, 1].tolist() == [1, 1, 1, 1, 0, 0, 1]


@pytest.mark.parametrize(("country", "weekend"), [("IL", [4, 5]), ("IR", [4])])
def test_profile_pools_working_days_of_country(country, weekend):
    """Sunday and Thursday have no readings, so their profile comes from the other working days."""
    calendar = make_daily_calendar("2023-10-09", 63, country)
    values = torch.where(torch.isin(calendar.weekday, torch.tensor(weekend)), 20.0, 100.0)
    missing_mask = (calendar.weekday == 6) | (calendar.weekday == 3)
    profile, _ = fit_profile(values.masked_fill(missing_mask, torch.nan)[:, None], calendar, 1)
    regular_mask = calendar.holiday == 0
    actual = profile[get_day_types(calendar), 0, 0]
    torch.testing.assert_close(actual[regular_mask], values[regular_mask], atol=5, rtol=0)


def test_date_class_depends_on_weekend_of_country():
    friday, saturday, sunday, monday = (
        classify_dates(make_daily_calendar(date, 1, "IL"))[0].item()
        for date in ("2019-11-01", "2014-11-01", "2020-11-01", "2021-11-01")
    )
    assert friday == saturday
    assert sunday == monday
    assert saturday != sunday


@pytest.mark.parametrize("name", ["format1-bilstm-recursive", "format2-atgraph"])
def test_legacy_formats_keep_saturday_and_sunday_weekend(name, tmp_path, monkeypatch):
    """Israel has no holiday in this span, so a legacy model forecasts as without a country."""
    fixture_path = FIXTURES / "with-inputs" / f"{name}.stgraph"
    metadata, tensors = tensor_file.read_tensor_file(fixture_path, "model")
    monkeypatch.setattr(tensor_file, "FORMAT_VERSION", metadata["format"])
    readings = pd.read_csv(FIXTURES / "simulated-faults.csv")
    covariates_path = FIXTURES / "simulated-inputs.csv"
    forecasts = []
    for country in "IL", None:
        metadata["schema"]["options"]["country"] = country
        tensor_file.write_tensor_file(tmp_path / "model", "model", metadata, tensors)
        model = sg.Forecaster.load(tmp_path / "model")
        daily_tables = [
            model.predict(readings[: 24 * day], covariates=covariates_path) for day in range(9, 16)
        ]
        forecasts.append(pd.concat(daily_tables).forecast)
    pd.testing.assert_series_equal(*forecasts, check_exact=True)

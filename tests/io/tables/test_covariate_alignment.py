"""Covariate tables whose time grid differs from that of the readings."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import make_wide_frame

DAILY_READINGS = make_wide_frame(np.ones(200), "D").set_axis(["s"], axis=1)


def align_covariate(readings, covariates, role="known"):
    """Return the column `a` of `covariates` on the time grid of `readings`."""
    signal = sg.Signal.from_frame(readings, covariates=covariates, **{role: "a"})
    return signal.to_frame().a


@pytest.mark.parametrize("values", [1, ["fair", "match", "fair"]])
@pytest.mark.parametrize("dates", [["01-01", "03-29", "05-27"], ["01-01", "01-04", "03-29"]])
def test_event_list_marks_only_listed_days(dates, values):
    events = pd.DataFrame({"a": values}, pd.to_datetime([f"2024-{date}" for date in dates]))
    daily_mask = ~align_covariate(DAILY_READINGS, events).isin([0, ""])
    assert list(daily_mask[daily_mask].index) == list(events.index)
    hourly_mask = ~align_covariate(DAILY_READINGS.resample("h").ffill(), events).isin([0, ""])
    assert hourly_mask.sum() == 3 * 24


def test_weekly_event_covers_one_day():
    assert align_covariate(DAILY_READINGS, make_wide_frame(np.ones(5), "W-SAT")).sum() == 5


@pytest.mark.parametrize(("role", "expected"), [("known", [0, 1, 0]), ("past", [0, 0, 1])])
def test_finer_covariate_is_averaged_without_leaking_future(role, expected):
    hourly_rain = make_wide_frame(24.0 * (np.arange(200 * 24) == 24 + 14))
    assert list(align_covariate(DAILY_READINGS, hourly_rain, role)[:3]) == expected


@pytest.mark.parametrize("covariate_freq", ["MS", "ME"])
@pytest.mark.parametrize("readings_freq", ["MS", "ME", "D"])
def test_month_start_and_month_end_labels_align(readings_freq, covariate_freq):
    times = pd.date_range("2024-01-01", "2024-12-31", freq=readings_freq)
    months = make_wide_frame(np.arange(1, 13), covariate_freq)
    assert list(align_covariate(pd.DataFrame({"s": 1.0}, times), months)) == list(times.month)


def test_daily_mean_uses_local_day_at_dst_transition():
    readings = make_wide_frame(np.ones(5), "D", "2024-04-01", "Europe/Berlin")
    readings = readings.set_axis(["s"], axis=1)
    hourly_values = make_wide_frame(np.arange(200), "h", "2024-03-30", "Europe/Berlin")
    previous_day = hourly_values["2024-03-31 01:00":"2024-04-01 00:00"]  # it has 23 hours
    assert align_covariate(readings, hourly_values, "past").iloc[0] == previous_day.a.mean()


@pytest.mark.parametrize("unix_table", ["readings", "covariates"])
def test_unix_times_match_instants_of_other_table(unix_table):
    frame = make_wide_frame(np.arange(30), tz="Europe/Berlin").rename_axis("time")
    tables = {"readings": frame.set_axis(["s"], axis=1), "covariates": frame}
    tables[unix_table] = (
        tables[unix_table].assign(time=frame.index.as_unit("s").asi8).reset_index(drop=True)
    )
    assert list(align_covariate(*tables.values())) == list(range(30))


def test_mistyped_year_in_series_is_named():
    covariates = make_wide_frame(np.arange(200), "D")
    covariates = covariates.rename({covariates.index[50]: pd.Timestamp("2204-02-20")})
    with pytest.raises(ValueError, match="'a'.*2204-02-20"):
        align_covariate(DAILY_READINGS, covariates)


def test_event_list_before_readings_is_rejected():
    with pytest.raises(ValueError, match="'a' runs from 2023-01-07"):
        align_covariate(DAILY_READINGS, make_wide_frame(np.ones(5), "W-SAT", "2023-01-01"))

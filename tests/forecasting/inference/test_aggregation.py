import datetime

import numpy as np
import pandas as pd
import pytest

from tests.helpers import fit_forecaster, make_wide_frame

# A few days before a change of the clock. São Paulo skipped and repeated midnight.
CLOCK_CHANGES = [
    ("Europe/Berlin", "2024-03-25"),
    ("Europe/Berlin", "2024-10-21"),
    ("America/Sao_Paulo", "2017-10-09"),
    ("America/Sao_Paulo", "2018-02-12"),
    ("Australia/Adelaide", "2024-04-01"),
]
PANDAS_PERIODS = {"2h": "2h", "6h": "6h", "24h": "D", "D": "D", "2D": "2D", "W": "W", "MS": "M"}


def sum_by_local_period(series, every):
    local_times = series.index.tz_localize(None)
    period = PANDAS_PERIODS[every]
    is_calendar_unit = period in ("W", "M")
    starts = (
        local_times.to_period(period).start_time if is_calendar_unit else local_times.floor(period)
    )
    return series.groupby(starts).sum()


@pytest.mark.parametrize(("seed", "clock_change"), list(enumerate(CLOCK_CHANGES)))
def test_totals_equal_pandas_on_the_local_calendar(seed, clock_change):
    rng = np.random.default_rng(seed)
    zone, date = clock_change
    start = pd.Timestamp(date) - pd.Timedelta(days=40)
    frame = make_wide_frame(rng.normal(50, 5, (75 * 24, 2)), start=start, tz=zone)
    model = fit_forecaster("last", frame[:48], horizon=24, fit={"validation": 0})
    for every in PANDAS_PERIODS:
        table = frame[rng.integers(100) :]
        rows = model.backtest(table, start=200, stride=23, groups={"both": ["a", "b"]}, every=every)
        rows = rows.dropna(subset="actual")
        expected = sum_by_local_period(frame.a + frame.b, every)
        starts = rows.time.dt.tz_localize(None)
        indices = expected.index.searchsorted(starts, side="right") - 1
        assert len(rows)
        np.testing.assert_allclose(rows.actual, expected.iloc[indices], rtol=1e-5)
        # A period that starts in a skipped hour is labeled with its first instant.
        assert (starts.to_numpy() != expected.index[indices]).sum() <= 2
        assert rows.time.isin(frame.index).all()
        assert set(np.diff(np.unique(indices))) <= {1}


def test_repeated_hour_is_a_period_of_its_own():
    frame = make_wide_frame(np.ones(96 * 3), "15min", "2024-10-24", "Europe/Berlin")
    rows = fit_forecaster("last", frame, horizon=20).predict(frame, every="h")
    assert rows.time.dt.hour.tolist() == [0, 1, 2, 2, 3]
    assert rows.forecast.tolist() == pytest.approx([4] * 5)


@pytest.mark.parametrize(
    ("spellings", "start"),
    [
        (["D", "24h", "1440min", datetime.timedelta(days=1), pd.DateOffset(days=1)], "2024-06-30"),
        (
            ["W", "1W", "7D", "168h", "W-MON", pd.Timedelta(weeks=1), pd.offsets.Week()],
            "2024-06-24",
        ),
        (["MS", "ME", pd.DateOffset(months=1)], "2024-06-01"),
        (["QS", "QE", "3MS", "3ME"], "2024-04-01"),
    ],
)
def test_spellings_of_a_period_agree(spellings, start):
    frame = make_wide_frame(np.ones(100), "D", "2024-03-22", "Europe/Berlin")
    model = fit_forecaster("last", frame, horizon=1)
    start = pd.Timestamp(start, tz="Europe/Berlin")
    for every in spellings:
        rows = model.predict(frame, every=every)
        assert rows.time.tolist() == [start], every
        assert rows.forecast.item() == pytest.approx((frame.index >= start).sum() + 1)


def test_periods_of_several_weeks_do_not_depend_on_first_row():
    frame = make_wide_frame(np.ones(100), "D")
    model = fit_forecaster("last", frame, horizon=14)
    for every, first_row in ("2W", 0), ("2W", 7), ("14D", 3):
        assert model.predict(frame[first_row:], every=every).time[0] == pd.Timestamp("2024-04-01")


def test_periods_of_step_numbers_do_not_depend_on_first_row():
    frame = pd.DataFrame({"step": np.arange(100), "a": 1.0})
    model = fit_forecaster("last", frame, horizon=8, fit={"time": "step"})
    for first_row in 0, 3:
        assert model.predict(frame[first_row:], every=8).time.tolist() == [96]

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import AmbiguousFormatError
from tests.helpers import fit_forecaster, make_wide_frame
from tests.io.timestamps.assertions import assert_times_equal


@pytest.mark.parametrize("time_format", ["%y-%m-%d", "%d-%m-%y", "%m/%d/%y"])
def test_two_digit_year_is_inferred_from_full_year(read_timestamps, time_format):
    times = pd.date_range("2016-01-01", "2016-12-31")
    assert_times_equal(read_timestamps("date", times.strftime(time_format)), times)


@pytest.mark.parametrize(
    ("time_format", "typo"),
    [
        ("%Y%m%d", "20240230"),
        ("%Y%m%d", "2024013"),
        ("%Y%m%d%H", "2024010125"),
        ("%d/%m/%y", "31/02/24"),
        ("%d/%m/%Y", "01/13/2024"),
        ("%d/%m/%Y", "2024-02-01"),
        ("%d %b %Y", "3 Jnu 2024"),
        ("%Y-%m-%d %H:%M", "2024-01-09 00:00+01:00"),
    ],
)
def test_invalid_date_is_reported_with_its_row(read_timestamps, time_format, typo):
    timestamps = list(pd.date_range("2024-01-01", periods=60).strftime(time_format))
    timestamps.insert(40, typo)
    with pytest.raises(ValueError, match=f"{typo[:16]}.* in row 42"):
        read_timestamps("date", timestamps)


def test_month_and_day_without_year_is_rejected(read_timestamps):
    timestamps = pd.date_range("2023-01-01", periods=365).strftime("%b-%d")
    with pytest.raises(AmbiguousFormatError, match="a day or a year"):
        read_timestamps("date", timestamps)


def make_dayfirst_frame(day_count):
    """Return an hourly frame with a `DD/MM/YYYY` string index, and its timestamps."""
    frame = make_wide_frame(np.arange(24 * day_count), start="2016-01-01")
    return frame.set_axis(frame.index.strftime("%d/%m/%Y %H:%M")), frame.index


@pytest.mark.parametrize("day_count", [20, 3], ids=["day above 12", "regular steps"])
def test_dayfirst_is_inferred(day_count):
    frame, times = make_dayfirst_frame(day_count)
    assert list(sg.Signal.from_frame(frame).times) == list(times)


def test_predict_reuses_inferred_dayfirst():
    frame, times = make_dayfirst_frame(day_count=3)
    assert fit_forecaster("last", frame).predict(frame[24:40]).time[0] == times[40]

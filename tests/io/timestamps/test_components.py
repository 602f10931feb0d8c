import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataError
from tests.io.timestamps.assertions import assert_times_equal


@pytest.mark.parametrize(
    ("header", "freq", "template"),
    [
        ("year,month,day,hour", "h", "{time.year},{time.month},{time.day},{time.hour}"),
        ("Hour,Day,Month,Year", "h", "{time.hour},{time.day},{time:%B},{time.year}"),
        ("YY,MM,DD,hh,mm", "15min", "{time:%y,%m,%d,%H,%M}"),
        ("Jahr,Monat", "MS", "{time.year},{time.month}"),
        ("year,period", "MS", "{time.year},M{time:%m}"),
        ("year,quarter", "QS", "{time.year},{time.quarter}"),
        ("Year,Qtr", "QS", "{time.year},Q{time.quarter}"),
        ("year,week", "W-MON", "{time:%G,%V}"),
        ("year,doy", "D", "{time:%Y,%j}"),
        ("Date,Hour", "h", "{time:%Y-%m-%d},{time.hour}"),
        ("YYYYMMDD,HH", "h", "{time:%Y%m%d},{time.hour}"),
        ("Date,Hour,Minute", "15min", "{time:%Y-%m-%d},{time.hour},{time.minute}"),
        ("Date,Time", "15min", "{time:%Y-%m-%d},{hhmm}"),
        ("Date,Time", "15min", "{time:%Y-%m-%d,%H.%M}"),
        ("Date,Time", "h", "{time:%d/%m/%Y,%H.%M.%S}"),
        ("Year,Week,Day", "D", "{time:%G,%V,%u}"),
        ("Date,Time", "h", "{time:%m/%d/%Y 12:00:00 AM,%I:%M %p}"),
        ("date,span", "h", "{time:%Y-%m-%d},{time.hour}:00-{time.hour}:59"),
        ("date,span", "h", "{time:%Y-%m-%d,%H:%M}-{end:%H:%M}"),
        ("date,span", "h", "{time:%Y-%m-%d,%H}-{end:%H}"),
        ("date,span", "h", "{time:%Y-%m-%d,%I:%M}-{end:%I:%M%p}"),
        ("date,span", "h", "{time:%Y-%m-%d,%I%p} - {end:%I%p}"),
        ("date,from,to", "h", "{time:%Y-%m-%d,%H:%M},{end:%H:%M}"),
        ("Start,End", "h", "{time},{end}"),
        ("time,year,hour", "h", "{time},{time.year},{time.hour}"),
    ],
)
def test_timestamp_is_assembled_from_several_columns(read_timestamps, header, freq, template):
    times = pd.date_range("2020-12-28", periods=60, freq=freq)
    hour = pd.Timedelta(hours=1)
    timestamps = [
        template.format(time=time, end=time + hour, hhmm=100 * time.hour + time.minute)
        for time in times
    ]
    assert_times_equal(read_timestamps(header, timestamps), times)


def test_hour_24_is_next_midnight(read_timestamps):
    timestamps = [f"2024-01-0{day},{hour}" for day in (1, 2) for hour in range(1, 25)]
    expected_times = pd.date_range("2024-01-01 01:00", "2024-01-03", freq="h")
    assert_times_equal(read_timestamps("date,hour", timestamps), expected_times)


def test_roles_are_inferred_from_column_order():
    times = pd.date_range("2024-01-01", periods=60, freq="h")
    frame = pd.DataFrame(
        {"y": times.year, "m": times.month, "d": times.day, "h": times.hour, "a": 1}
    )
    assert list(sg.Signal.from_frame(frame, time=["y", "m", "d", "h"]).times) == list(times)


def test_unnamed_quarters_are_not_parsed_as_months(read_timestamps):
    timestamps = [f"{year},{quarter}" for year in (2020, 2021, 2022) for quarter in (1, 2, 3, 4)]
    with pytest.raises(DataError, match="leave most steps empty"):
        read_timestamps("y,p", timestamps, time=["y", "p"])

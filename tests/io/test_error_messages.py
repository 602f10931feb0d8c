"""Errors that recommend an option: passing that option must give the correct data."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import make_wide_frame

DAYS = list(pd.date_range("2024-01-01", periods=2))
HOURS = list(pd.date_range("2024-01-01", periods=2, freq="h"))
DAILY_TEMPLATE = "time,a\n2024-01-01,{}\n2024-01-02,5\n"
KEY_COLUMNS_TEMPLATE = "a,{}\n1234,{}\n5,{}\n"

# The file content, the initial options, the message, the recommended options and the expected times.
CASES = {
    "ambiguous comma": (
        DAILY_TEMPLATE.format('"1,234"'),
        {},
        "'1,234' in row 2.*decimal='.'",
        {"decimal": "."},
        DAYS,
    ),
    "ambiguous dot": (
        DAILY_TEMPLATE.format("1.234").replace(",", ";"),
        {},
        "'1.234'.*decimal=','",
        {"decimal": ","},
        DAYS,
    ),
    "mixed decimal marks": (
        "time;lat;a\n2024-01-01;1.5;1234,0\n2024-01-02;1.5;5\n",
        {"targets": "a"},
        "decimal=','",
        {"decimal": ","},
        DAYS,
    ),
    "cp1252": (
        DAILY_TEMPLATE.format(1234).replace("a", "é").encode("cp1252"),
        {},
        "encoding='cp1252'",
        {"encoding": "cp1252"},
        DAYS,
    ),
    "utf-16": (
        DAILY_TEMPLATE.format(1234).encode("utf-16"),
        {},
        "encoding='utf-16'",
        {"encoding": "utf-16"},
        DAYS,
    ),
    "day order": (
        "time,a\n01/01/2024,1234\n02/01/2024,5\n",
        {},
        "dayfirst=True",
        {"dayfirst": True},
        DAYS,
    ),
    "year order": (
        "time,a\n24-01-01 00:00,1234\n24-01-01 01:00,5\n",
        {},
        "time_format=",
        {"time_format": "%y-%m-%d %H:%M"},
        HOURS,
    ),
    "day or year": (
        "time,a\nJan-23,1234\nJan-24,5\n",
        {},
        "'%b-%y'",
        {"time_format": "%b-%y"},
        [pd.Timestamp("2023"), DAYS[0]],
    ),
    "text among numbers": (
        DAILY_TEMPLATE.format(1234) + "2024-01-02,err\n",
        {},
        "'err' in row 4.*missing_value=",
        {"missing_value": "err"},
        DAYS,
    ),
    "numeric names": ("101,102\n1234,6\n5,8\n", {}, "header=0", {"header": 0}, [0, 1]),
    "no header": ("1234,60\n5,80.5\n", {}, "header=False", {"header": False}, [0, 1]),
    "non-data row": (
        DAILY_TEMPLATE.format(1234) + "Target,900\n",
        {},
        "skip_rows=4",
        {"skip_rows": 4},
        DAYS,
    ),
    "duplicates": (
        DAILY_TEMPLATE.format(1233.9) + "2024-01-01,1234.1\n",
        {},
        "rows 2, 4.*duplicates='mean'",
        {"duplicates": "mean"},
        DAYS,
    ),
    "hour column": (
        KEY_COLUMNS_TEMPLATE.format("date,slot", "2024-01-01,0", "2024-01-01,1"),
        {},
        "after the date in time=",
        {"time": ["date", "slot"]},
        HOURS,
    ),
    "two time columns": (
        KEY_COLUMNS_TEMPLATE.format("sent,seen", "2020-01-01,2024-01-01", "2020-01-01,2024-01-02"),
        {},
        "Choose one with time=",
        {"time": "seen"},
        DAYS,
    ),
    "no time column": (
        KEY_COLUMNS_TEMPLATE.format("id,n", "x,7", "x,8"),
        {"sensor": "id"},
        "Name it with time=",
        {"time": "n"},
        [7, 8],
    ),
    "sensor column": (
        "time,id,a\n2024-01-01,1,1234\n2024-01-01,2,9\n2024-01-02,1,5\n",
        {},
        "sensor=",
        {"sensor": "id"},
        DAYS,
    ),
    **{
        f"text for {role}": (
            KEY_COLUMNS_TEMPLATE.format("time,sky", "2024-01-01,sun", "2024-01-02,sun"),
            {},
            f"{role}=",
            {role: name},
            DAYS,
        )
        for role, name in {"sensor": "sky", "past": "sky", "known": "sky", "targets": "a"}.items()
    },
    "no first_time": (
        "a\n1234\n5\n",
        {"freq": "h"},
        "first_time=",
        {"first_time": "2024-01-01"},
        HOURS,
    ),
    "no freq": ("a\n1234\n5\n", {"first_time": "2024-01-01"}, "freq=", {"freq": "D"}, DAYS),
    "nonexistent local time": (
        "time,a\n2024-03-31 01:00,1234\n2024-03-31 02:00,5\n",
        {"tz": "Europe/Berlin"},
        "without tz=",
        {"tz": None},
        list(pd.date_range("2024-03-31 01:00", periods=2, freq="h")),
    ),
    "covariate in another table": (
        DAILY_TEMPLATE.format(1234),
        {"past": "b"},
        "covariates=",
        {"covariates": make_wide_frame([[1, 2], [3, 4]], "D")},
        DAYS,
    ),
    "unused covariates": (
        DAILY_TEMPLATE.format(1234),
        {"covariates": make_wide_frame([[1, 2], [3, 4]], "D")},
        "past=",
        {"past": "b"},
        DAYS,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_recommended_option_gives_correct_data(read_csv, case):
    content, options, message, recommended_options, expected_times = CASES[case]
    with pytest.raises(ValueError, match=message):
        read_csv(content, **options)
    signal = read_csv(content, **options | recommended_options)
    assert list(signal.times) == expected_times
    assert signal.values[:, 0, 0].tolist() == [1234, 5]


def test_single_timestamp_requires_freq(read_csv):
    with pytest.raises(sg.exceptions.SingleTimestampError, match="freq="):
        read_csv("time,a\n2024-01-01,3")
    assert read_csv("time,a\n2024-01-01,3", freq="D").freq == pd.offsets.Day()


@pytest.mark.parametrize(
    ("rows", "option"),
    [
        ("2024-01-01;1.234\n2024-01-02;5", {"decimal": ","}),
        ("01/01/2024;1234\n02/01/2024;5", {"dayfirst": True}),
        ("2024-01-01;1234\n2024-01-02;5\n2024-01-02;M", {"missing_value": "M"}),
        ("2024-01-01;1234\n2024-01-02;4\n2024-01-02;6", {"duplicates": "mean"}),
    ],
)
def test_recommended_option_applies_to_covariates(tmp_path, rows, option):
    (tmp_path / "inputs.csv").write_text(f"time;x\n{rows}")
    options = {"covariates": tmp_path / "inputs.csv", "known": "x"}
    with pytest.raises(ValueError, match=f"In the covariates.*{next(iter(option))}="):
        sg.read(make_wide_frame([1, 2], "D"), **options)
    assert list(sg.read(make_wide_frame([1, 2], "D"), **options | option).to_frame().x) == [1234, 5]


def test_utc_covariates_require_time_zone_of_readings():
    readings = make_wide_frame(np.ones(24), start="2024-07-01", tz="Europe/Berlin")
    covariates = pd.DataFrame({"x": readings.index.hour}, readings.index.tz_convert("UTC"))
    options = {"covariates": covariates, "known": "x"}
    with pytest.raises(ValueError, match="tz='Europe/Berlin'"):
        sg.read(readings.tz_localize(None), **options)
    signal = sg.read(readings.tz_localize(None), **options, tz="Europe/Berlin")
    assert list(signal.to_frame().x) == [*range(24)]

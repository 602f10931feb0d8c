import pandas as pd
import pytest

from tests.io.timestamps.assertions import assert_times_equal

FORMATS_BY_FREQ = {
    "h": [
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y %H.%M",
        "%d.%m.%Y, %H:%M Uhr",
        "%d/%m/%Y %Hh%M",
        "%d/%m/%Y %Hh",
        "%Y-%m-%d %H",
        "%Y-%m-%d %I %p",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%d%H",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%S",
        "%Y%m%d %H%M",
        "%Y%m%d_%H:%M",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S,000",
        "%d%b%Y:%H:%M:%S",
        "%d-%b-%y %I:%M%p",
        "%a %b %d %H:%M:%S %Y",
        "%A, %B %d, %Y %I:%M %p",
        "%b %d, %Y at %I:%M %p",
        "%H:%M %d/%m/%Y",
        "%Y年%m月%d日 %H時%M分",
        "%y-%m-%d %H:%M",
        "%Y/%m/%d %H:00-%H:59",
        "%d.%m.%Y %H:%M - %d.%m.%Y %H:59",
        "%Y-%m-%d-%H",
        "%d. %m. %Y %H:%M",
        "%y%m%d %H:%M",
    ],
    "D": [
        "%y-%m-%d",
        "%y%m%d",
        "%d%m%Y",
        "%d%m%y",
        "%Y%j",
        "%Y-%j",
        "%d-%b-%y",
        "%a %d/%m/%Y",
        "%Y.%m.%d.",
        "%Y-%b-%d",
        "%b %d %Y",
        "%Y-%m-%d (%a)",
        "%Y年%m月%d日",
        "%GW%V%u",
    ],
    "W-MON": [
        "%G-W%V",
        "%G W%V",
        "%G%V",
        "%G-%V",
        "Week %V %G",
        "KW %V/%G",
    ],
    "MS": [
        "%b-%y",
        "%y-%b",
        "%B %Y",
        "%Y %b",
        "%m/%Y",
        "%m.%Y",
        "%Y.%m",
        "%YM%m",
        "%Y-%m",
        "%y%m%d",
    ],
}


@pytest.mark.parametrize(
    ("freq", "time_format"),
    [(freq, time_format) for freq, formats in FORMATS_BY_FREQ.items() for time_format in formats],
)
def test_read_parses_strftime_formats(read_timestamps, freq, time_format):
    times = pd.date_range("2015-01-01", periods=400 if freq == "h" else 70, freq=freq)
    signal = read_timestamps("date", [f'"{time:{time_format}}"' for time in times])
    assert_times_equal(signal, times)


@pytest.mark.parametrize(
    ("timestamps", "start", "freq"),
    [
        (["2020Q1", "2020Q2", "2020Q3"], "2020-01", "QS"),
        (["Q4 2020", "Q1 2021", "Q2 2021"], "2020-10", "QS"),
        (["20204", "20211", "20212"], "2020-10", "QS"),
        (["März 2021", "Apr. 2021", "Mai 2021"], "2021-03", "MS"),
        (["31 janv. 2021", "1er févr. 2021", "2 févr. 2021"], "2021-01-31", "D"),
        (["1 de enero de 2021", "2 de enero de 2021"], "2021-01-01", "D"),
        (["May 31st 2021", "June 1st 2021", "June 2nd 2021"], "2021-05-31", "D"),
        (["Nov-69", "Dec-69", "Jan-70"], "1969-11", "MS"),
        (["2024-01-01/2024-01-07", "2024-01-08/2024-01-14"], "2024-01-01", "W-MON"),
        (["2024030123", "2024030124", "2024030201"], "2024-03-01 23:00", "h"),
        (["1/13/24 23:00", "1/14/24", "1/14/24 1:00:00"], "2024-01-13 23:00", "h"),
        (["2001-02", "2002-03", "2003-04"], "2001", "YS"),
        (["45292", "45293", "45294"], "2024-01-01", "D"),
    ],
)
def test_read_parses_formats_without_strftime_directives(read_timestamps, timestamps, start, freq):
    expected_times = pd.date_range(start, periods=len(timestamps), freq=freq)
    assert_times_equal(read_timestamps("date", timestamps), expected_times)

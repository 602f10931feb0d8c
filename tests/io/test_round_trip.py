"""Property test: a table written in any combination of formats is never silently misread."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stgraph as sg
from tests.helpers import assert_signals_equal, make_wide_frame

# Each date format, with the options that disambiguate it.
OPTIONS_BY_DATE_FORMAT = {
    "%Y-%m-%d": {},
    "%d %b %Y": {},
    "%B %d, %Y": {},
    "%Y%m%d": {},
    "%d/%m/%Y": {"dayfirst": True},
    "%m/%d/%Y": {"dayfirst": False},
    "%d.%m.%y": {"dayfirst": True},
    "%m/%d/%y": {"dayfirst": False},
}
TIME_FORMATS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%Hh%M", "%H:00-%H:59"]
LAYOUTS = ["wide", "long", "date and time", "components", "times in columns", "hours in columns"]
# The field separator, the decimal mark and the thousands separator.
DIALECTS = [
    (",", ".", ""),
    (",", ".", ","),
    (";", ",", ""),
    (";", ",", "."),
    (";", ",", " "),
    (";", ".", ""),
    ("\t", ".", ","),
    ("\t", ",", ""),
    ("|", ".", ""),
]


@st.composite
def generate_frames(draw):
    freq = draw(st.sampled_from(["h", "D", "W-MON", "MS"]))
    step_count = 24 * draw(st.integers(1, 3)) if freq == "h" else draw(st.integers(3, 150))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    low, high = draw(st.sampled_from([(0, 9), (700, 1100), (1000, 9000), (-50, 2e6)]))
    values = np.sort(rng.uniform(low, high, (step_count, 3)), axis=0)
    values = values.round(draw(st.sampled_from([0, 1, 3])))
    values[1:-1][rng.random((step_count - 2, 3)) < 0.1] = np.nan
    start = pd.Timestamp("1998-01-01") + pd.Timedelta(days=draw(st.integers(0, 11_000)))
    return make_wide_frame(values, freq, start)


def build_rows(cells, layout, date_format, time_format):
    """Return the header and the data rows of the frame `cells` in `layout`."""
    times = cells.index
    is_hourly = times.freqstr == "h"
    timestamps = list(times.strftime(f"{date_format} {time_format}" if is_hourly else date_format))
    if layout == "long":
        rows = [
            [timestamp, sensor, cell]
            for timestamp, row in zip(timestamps, cells.to_numpy())
            for sensor, cell in zip(cells, row)
        ]
        return [["time", "site", "value"], *rows]
    if layout == "times in columns":
        return [["site", *timestamps], *([sensor, *cells[sensor]] for sensor in cells)]
    if layout == "hours in columns" and is_hourly:
        rows = [
            [sensor, day.strftime(date_format), *day_cells[sensor]]
            for day, day_cells in cells.groupby(times.normalize())
            for sensor in cells
        ]
        return [["site", "date", *times[:24].strftime(time_format)], *rows]
    if layout == "components":
        time_columns = {name: getattr(times, name) for name in ("year", "month", "day", "hour")}
    elif layout == "date and time":
        time_columns = {"Date": times.strftime(date_format), "Time": times.strftime(time_format)}
    else:
        time_columns = {"time": timestamps}
    rows = [[*time, *row] for *time, row in zip(*time_columns.values(), cells.to_numpy())]
    return [[*time_columns, *cells], *rows]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    frame=generate_frames(),
    layout=st.sampled_from(LAYOUTS),
    date_format=st.sampled_from(list(OPTIONS_BY_DATE_FORMAT)),
    time_format=st.sampled_from(TIME_FORMATS),
    dialect=st.sampled_from(DIALECTS),
    missing_marker=st.sampled_from(["", "NA", "-", "None"]),
    has_title=st.booleans(),
    has_footer=st.booleans(),
)
def test_file_round_trips_or_error_names_option_that_resolves_it(
    tmp_path_factory,
    frame,
    layout,
    date_format,
    time_format,
    dialect,
    missing_marker,
    has_title,
    has_footer,
):
    sep, decimal, thousands_separator = dialect

    def format_number(value):
        if np.isnan(value):
            return missing_marker
        text = f"{value:,.3f}".rstrip("0").rstrip(".")
        return text.translate({ord(","): thousands_separator, ord("."): decimal})

    rows = build_rows(frame.map(format_number), layout, date_format, time_format)
    title_rows = [["Simulated counts"], []] if has_title else []
    footer_rows = [[], ["End of report"]] if has_footer else []
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=sep).writerows(title_rows + rows + footer_rows)
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_text(buffer.getvalue(), newline="")
    options = {"sensor": "site"} if layout == "long" else {}
    try:
        signal = sg.read(path, **options)
    except sg.exceptions.AmbiguousFormatError as error:
        assert "decimal=" in str(error) or "dayfirst=" in str(error)
        signal = sg.read(path, **options, decimal=decimal, **OPTIONS_BY_DATE_FORMAT[date_format])
    assert_signals_equal(signal, sg.read(frame))

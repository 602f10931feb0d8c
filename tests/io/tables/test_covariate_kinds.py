"""The kind that a covariate's first table implies, and the steps that each row marks."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataWarning
from tests.helpers import make_wide_frame

DAILY = make_wide_frame(np.ones(140), "D")
HOURLY = make_wide_frame(np.ones(24 * 10))
DAYS = DAILY.index


def read_input(readings, values, times=None, role="known"):
    """Return the kind and the values of `x`, from a column or from a table with `times`."""
    if times is None:
        signal = sg.read(readings.assign(x=values), **{role: "x"})
    else:
        signal = sg.read(readings, covariates=pd.DataFrame({"x": values}, times), **{role: "x"})
    return signal.inputs[0].kind, signal.to_frame().x


def find_events(column):
    return np.flatnonzero(~column.isin([0, ""])).tolist()


@pytest.mark.parametrize("labels", [[1], [True], ["concert", "match"]])
@pytest.mark.parametrize(
    "rows", [[20], [20, 26], [20, 21], [20, 27], [20, 27, 34], [5, 130], range(3, 140, 10)]
)
def test_evenly_spaced_events_mark_own_rows(rows, labels):
    kind, column = read_input(DAILY, np.resize(labels, len(rows)), DAYS[rows])
    assert kind == "event"
    assert find_events(column) == list(rows)


def test_event_in_middle_of_each_month_keeps_its_date():
    dates = pd.date_range("2024-01-01", periods=5, freq="MS") + pd.Timedelta(days=14)
    _, column = read_input(DAILY, list("ababa"), dates)
    assert list(DAYS[find_events(column)]) == list(dates)


@pytest.mark.parametrize("flag", [1, "x", "yes"])
@pytest.mark.parametrize("period", [2, 9])
@pytest.mark.parametrize("times", [None, DAYS])
def test_empty_cell_beside_flags_is_no_event(flag, period, times):
    kind, column = read_input(DAILY, [None if i % period else flag for i in range(140)], times)
    assert kind == "event"
    assert find_events(column) == list(range(0, 140, period))


@pytest.mark.parametrize(
    ("values", "times", "expected_kind"),
    [
        (np.arange(140.0), None, "number"),
        (np.arange(140) // 10 % 2, None, "number"),  # a state that lasts
        (np.arange(140) % 7 != 6, None, "number"),
        (np.arange(140) % 9 == 0, None, "event"),
        ([5, 7, 6], DAYS[[0, 11, 90]], "number"),
        (["sun", "rain"] * 70, None, "category"),
        (["sun", "rain", None, "sun"] * 35, None, "category"),
        (["low", "high"] * 10, DAYS[::7], "category"),
        (["sun", "rain"] * 15, DAYS[-30:], "category"),
    ],
)
def test_kind_is_inferred(values, times, expected_kind):
    assert read_input(DAILY, values, times)[0] == expected_kind


def test_summary_shows_kinds():
    frame = DAILY[:4].assign(temp=["1℃", "2℃", "3℃", "4℃"], sky=list("abab"), fair=[1, None] * 2)
    summary = sg.read(frame, past=["temp", "sky"], known="fair").summary()
    assert "temp (past number in ℃), sky (past category), fair (known event)" in str(summary)


def test_event_with_time_of_day_marks_step_that_contains_it():
    times = pd.to_datetime(["2024-01-02 19:45", "2024-01-05 02:10", "2024-01-09 20:00"])
    assert find_events(read_input(DAILY, 1, times)[1]) == [1, 4, 8]
    assert find_events(read_input(HOURLY, 1, times)[1]) == [43, 98, 212]
    assert find_events(read_input(DAILY[::7], 1, times)[1]) == [0, 1]


def test_past_event_is_not_visible_before_it_ends():
    times = pd.to_datetime(["2024-01-02 19:45", "2024-01-05 02:00"])
    assert find_events(read_input(HOURLY, 1, times, "past")[1]) == [44, 98]
    assert find_events(read_input(HOURLY, 1, DAYS[[2]], "past")[1]) == list(range(71, 95))


def test_events_by_sensor_mark_own_rows_although_every_day_has_one():
    readings = make_wide_frame(np.ones((40, 5)), "D")
    long_readings = sg.read(readings).to_frame(long=True)
    events = pd.DataFrame({"time": DAYS[:40], "sensor": list("abcd") * 10, "x": 1})
    (covariate,) = sg.read(long_readings, sensor="sensor", covariates=events, known="x").inputs
    np.testing.assert_array_equal(covariate.values, np.eye(5)[np.arange(40) % 4])


def test_different_events_within_one_step_are_reported():
    times = pd.to_datetime(["2024-01-02 10:00", "2024-01-02 20:00", "2024-03-01 20:00"])
    with pytest.warns(DataWarning, match="'x' has different events.*2024-01-02 20:00"):
        _, column = read_input(DAILY, ["fair", "match", "match"], times)
    assert column.iloc[1] == "fair"


def test_resampling_keeps_event_within_step():
    events = pd.DataFrame({"x": ["fair"]}, HOURLY.index[[43]])
    signal = sg.read(HOURLY, covariates=events, known="x").resample("D")
    assert find_events(signal.to_frame().x) == [1]


@pytest.mark.parametrize("values", [["fair", "strike"], [1, 1], [20, 35]])
@pytest.mark.parametrize(
    ("freq", "starts", "ends", "expected_steps"),
    [
        ("D", ["2024-03-29", "2024-04-20"], ["2024-04-01", "2024-04-20"], np.r_[4:8, 26]),
        ("h", ["2024-03-26", "2024-03-30"], ["2024-03-27", None], np.r_[24:72, 120:144]),
        (
            "h",
            ["2024-03-25 18:30", "2024-03-26 06:00"],
            ["2024-03-25 20:15", "2024-03-26 08:00"],
            np.r_[18:21, 30:32],
        ),
    ],
)
def test_event_with_end_time_marks_its_range(values, freq, starts, ends, expected_steps):
    frame = make_wide_frame(np.ones(200), freq, "2024-03-25", tz="Europe/Berlin")
    events = pd.DataFrame({"start": starts, "end": ends, "event": values})
    (covariate,) = sg.read(frame, covariates=events, known="event", tz="Europe/Berlin").inputs
    assert covariate.kind == "event"
    np.testing.assert_array_equal(np.flatnonzero(covariate.values), expected_steps)


def test_consecutive_periods_with_end_dates_are_numbers():
    starts = pd.to_datetime(["2024-01-01", "2024-01-12", "2024-02-20"])
    ends = pd.to_datetime(["2024-01-11", "2024-02-19", "2024-03-31"])
    prices = pd.DataFrame({"from": starts, "to": ends, "price": [2.0, 3.0, 4.0]})
    signal = sg.read(make_wide_frame(np.ones(60), "D"), covariates=prices, known="price")
    assert signal.inputs[0].kind == "number"


def test_mostly_empty_column_of_one_number_is_event():
    frame = make_wide_frame(np.ones(60), "D")
    frame["discount"] = np.where(np.arange(60) % 20 == 4, 15, np.nan)
    values = sg.read(frame, known="discount").inputs[0].values
    np.testing.assert_array_equal(values.ravel(), frame.discount.fillna(0))


def test_underscore_in_category_is_space():
    frame = make_wide_frame(np.ones(3)).assign(sky=["light rain", "Light_Rain", "light rain"])
    assert sg.read(frame, past="sky").inputs[0].categories == ("light rain",)

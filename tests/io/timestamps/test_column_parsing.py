import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataError
from tests.helpers import make_wide_frame
from tests.io.timestamps.assertions import assert_times_equal


@pytest.mark.parametrize("column_name", ["ts", "MESS_DATUM", "when", "time"])
@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_unix_times_are_parsed_under_any_column_name(read_timestamps, column_name, unit):
    times = pd.date_range("2024-01-01", periods=30, freq="h", unit=unit)
    assert_times_equal(read_timestamps(column_name, times.to_numpy().view("i8")), times)


@pytest.mark.parametrize(("freq", "time_format"), [("MS", "%Y%m"), ("W-MON", "%G%V")])
def test_integer_months_and_weeks_are_parsed(freq, time_format):
    times = pd.date_range("2024-01-01", periods=60, freq=freq)
    frame = pd.DataFrame({"date": times.strftime(time_format).astype(int), "a": 1})
    assert list(sg.Signal.from_frame(frame).times) == list(times)


def test_durations_are_rejected():
    frame = make_wide_frame(np.arange(30))
    with pytest.raises(DataError, match="durations"):
        sg.Signal.from_frame(frame.set_axis(frame.index - frame.index[0]))


def test_concatenated_files_can_have_different_formats(tmp_path):
    frame = make_wide_frame(np.arange(40) + 0.5, "D")
    frame[:20].to_csv(tmp_path / "a.csv", date_format="%d.%m.%Y")
    frame[20:].to_csv(tmp_path / "b.csv")
    assert_times_equal(sg.read([tmp_path / "a.csv", tmp_path / "b.csv"]), frame.index)

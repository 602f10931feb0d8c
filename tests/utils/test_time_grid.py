import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from tests.helpers import fit_forecaster, make_wide_frame


@pytest.mark.parametrize(
    ("freq", "end", "expected_time"),
    [
        ("B", "2024-05-31", "2024-06-03"),
        ("MS", "2024-01-01", "2024-02-01"),
        ("ME", "2024-01-31", "2024-02-29"),
        ("W-SUN", "2024-06-02", "2024-06-09"),
    ],
)
def test_forecast_times_follow_calendar(freq, end, expected_time):
    frame = pd.DataFrame({"a": 1.0}, pd.date_range(end=end, periods=60, freq=freq))
    model = fit_forecaster("linear", frame, window=4)
    assert model.predict(frame).time[0] == pd.Timestamp(expected_time)
    assert model.predict(frame[-4:]).time[0] == pd.Timestamp(expected_time)


def test_forecast_times_continue_step_numbers():
    frame = pd.DataFrame({"a": np.arange(40.0)})
    assert list(fit_forecaster("last", frame).predict(frame).time) == [40, 41, 42]


def test_business_hours_are_read_as_hours_with_gaps():
    frame = make_wide_frame(np.arange(80), "bh", "2024-01-01 09:00")
    with pytest.raises(InvalidArgumentError, match="Omit freq="):
        sg.read(frame, freq="bh")
    assert list(sg.read(frame).to_frame().dropna().index) == list(frame.index)


@pytest.mark.parametrize("freq", ["h", "D", "MS"])
def test_signal_times_have_no_freq_attribute(freq):
    assert sg.read(make_wide_frame(np.arange(30), freq)).times.freq is None

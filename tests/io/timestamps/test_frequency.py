import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stgraph as sg
from stgraph.exceptions import DataError, IrregularFrequencyError
from tests.helpers import fit_forecaster, make_wide_frame
from tests.io.timestamps.assertions import assert_times_equal

FREQS = ["s", "30s", "5min", "7min", "h", "6h", "D", "2D", "B", "W-WED", "MS", "ME", "QS", "YS"]


@given(
    st.sampled_from(FREQS),
    st.sets(st.integers(1, 38), max_size=12),
    st.sampled_from([None, "Europe/London"]),
)
def test_absent_steps_become_missing_values(freq, absent_steps, tz):
    frame = make_wide_frame(np.arange(40), freq, "2024-03-20 00:00", tz)
    shuffled_frame = frame.drop(frame.index[list(absent_steps)]).sample(frac=1, random_state=0)
    signal = sg.Signal.from_frame(shuffled_frame)
    assert list(signal.times) == list(frame.index)
    assert set(np.flatnonzero(np.isnan(signal.values))) == absent_steps


@given(st.sampled_from(["min", "5min", "h", "D"]), st.integers(0, 99), st.sampled_from([1, 5, 40]))
def test_jittered_timestamps_are_aligned_to_grid(freq, seed, sensor_count):
    grid = pd.date_range("2024-01-01", periods=50, freq=freq)
    jitter = pd.to_timedelta(np.random.default_rng(seed).integers(-4, 5, 50 * sensor_count), "s")
    frame = pd.DataFrame(
        {"time": grid.repeat(sensor_count) + jitter, "sensor": [*range(sensor_count)] * 50, "x": 1}
    )
    assert list(sg.Signal.from_frame(frame, sensor="sensor").times) == list(grid)


@pytest.mark.parametrize(
    "freq",
    ["ms", "SMS", "SME", "WOM-2TUE", pd.offsets.LastWeekOfMonth(weekday=4), "BQE", "YE-JUN", "2W"],
)
def test_uncommon_pandas_frequencies_are_supported(freq):
    frame = make_wide_frame(np.arange(30) + 0.5, freq)
    assert_times_equal(sg.read(frame.reset_index()), frame.index)
    assert_times_equal(sg.read(frame.reset_index(), freq=freq), frame.index)


@pytest.mark.parametrize("year", [1024, 2204, 2042])
def test_mistyped_year_is_reported_before_allocation(year):
    timestamps = list(pd.date_range("2024-01-01", periods=99, freq="min").astype(str))
    timestamps[50] = timestamps[50].replace("2024", str(year))
    with pytest.raises(DataError, match=f"{year}-01-01 00:50"):
        sg.Signal.from_frame(pd.DataFrame(np.ones((99, 300)), timestamps))


def test_off_grid_timestamp_requires_freq():
    frame = make_wide_frame(np.arange(30)).rename(
        index={pd.Timestamp("2024-01-01 05:00"): pd.Timestamp("2024-01-01 05:20")}
    )
    with pytest.raises(IrregularFrequencyError, match="05:20.*freq="):
        sg.Signal.from_frame(frame)
    assert sg.Signal.from_frame(frame, freq="h").values.ravel().tolist() == list(range(30))


def test_predict_accepts_single_row_with_window_of_one():
    frame = make_wide_frame(np.arange(30))
    assert list(fit_forecaster("last", frame, window=1).predict(frame[-1:]).forecast) == [29] * 3

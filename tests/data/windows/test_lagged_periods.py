import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stgraph as sg
from stgraph.data.windows.periods import choose_periods
from stgraph.data.windows.window import Layout
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK, HistoryMask, WindowDataset
from tests.helpers import make_wide_frame

CONTEXT = 5


def extract_window(frame, origin, horizon, lookback=None, stop=None, history_mask=None, **options):
    """Return the window at `origin`, and the values of its first series by period name.

    The dataset spans the first `stop` steps, or by default only the context of the window.
    """
    signal = sg.Signal.from_frame(frame, **options)
    max_lag_steps = (lookback or UNLIMITED_LOOKBACK) - CONTEXT
    periods = choose_periods(signal.freq, horizon, len(signal), max_lag_steps)
    node_count = frame.shape[1]
    layout = Layout(node_count, ("value",), CONTEXT, CONTEXT, CONTEXT, horizon, 1, periods=periods)
    span = range(stop) if stop else range(origin + 1 - CONTEXT, origin + 1)
    dataset = WindowDataset(signal, np.arange(node_count), layout, span, lookback=lookback)
    window = dataset.get_windows(torch.tensor([origin - span.start]), history_mask)
    values_by_period = {
        period.name: window.earlier[0, index, :, 0, 0].numpy()
        for index, period in enumerate(periods)
    }
    return window, values_by_period


def extract_periods(frame, origin, horizon, **options):
    _, values_by_period = extract_window(frame, origin, horizon, **options)
    return values_by_period


def make_weekday_frame(day_count):
    frame = make_wide_frame(np.zeros(day_count), "D", "2024-01-01")
    return frame.assign(a=frame.index.day_of_week)


@given(
    st.sampled_from(["h", "5h", "D", "B", "W", "MS"]),
    st.sampled_from([None, "Europe/London"]),
    st.integers(20, 600),
    st.integers(1, 200),
    st.none() | st.integers(40, 400),
)
def test_periods_read_only_steps_between_lookback_and_origin(freq, tz, origin, horizon, lookback):
    frame = make_wide_frame(np.arange(700), freq, "2024-03-18", tz)
    window, _ = extract_window(frame, origin, horizon, lookback, country="GB")
    full_span_window, _ = extract_window(frame, origin, horizon, lookback, stop=700, country="GB")
    torch.testing.assert_close(window.earlier, full_span_window.earlier, equal_nan=True)
    steps = window.earlier[window.earlier.isfinite()]
    assert (steps <= origin).all()
    assert (steps > origin - (lookback or 700)).all()


def test_periods_follow_local_clock_across_daylight_saving_change():
    frame = make_wide_frame(np.zeros(1000), "h", "2024-03-01", "Europe/London")
    frame["a"] = frame.index.hour
    periods = extract_periods(frame, frame.index.get_loc("2024-04-02 08:00"), 3)
    assert periods
    for values in periods.values():
        np.testing.assert_array_equal(values, np.arange(4, 12))


def test_period_shorter_than_horizon_repeats():
    periods = extract_periods(make_wide_frame(np.arange(100), "D"), 80, 9)
    np.testing.assert_array_equal(periods["2 days"][CONTEXT:], [79, 80] * 4 + [79])
    np.testing.assert_array_equal(periods["7 days"][CONTEXT:], [74, 75, 76, 77, 78, 79, 80, 74, 75])


@given(st.lists(st.floats(-1e3, 1e3) | st.sampled_from([np.nan, 1e20]), min_size=5, max_size=5))
def test_summary_period_is_interquartile_mean(weekly_values):
    frame = make_wide_frame(np.zeros(60), "D")
    frame.iloc[51 - 7 * np.arange(1, 6), 0] = weekly_values
    observed = np.sort([value for value in weekly_values if not np.isnan(value)])
    trim_count = (len(observed) + 1) // 4
    expected = observed[trim_count : len(observed) - trim_count].mean() if len(observed) else np.nan
    actual = extract_periods(frame, 50, 1)["5 weeks"][-1]
    assert actual == pytest.approx(expected, rel=1e-5, abs=1e-3, nan_ok=True)


def test_weekly_lag_of_holiday_is_sunday():
    frame = make_weekday_frame(140)
    periods = extract_periods(frame, frame.index.get_loc("2024-05-05"), 2, country="GB")
    assert periods["5 weeks"][-2:].tolist() == [6, 1]
    assert periods["7 days"][-2:].tolist() == [6, 1]


def test_weekly_lag_of_working_day_skips_holiday():
    frame = make_weekday_frame(140)
    periods = extract_periods(frame, frame.index.get_loc("2024-05-12"), 1, country="GB")
    assert np.isnan(periods["7 days"][-1])


def test_day_types_follow_weekend_of_country():
    frame = make_weekday_frame(170)
    saturday = frame.index.get_loc("2024-03-16")
    day_before_shavuot = frame.index.get_loc("2024-06-11")
    assert extract_periods(frame, saturday, 1, country="IL")["like days"][-1] < 4
    assert extract_periods(frame, saturday, 1, country="GB")["like days"][-1] == 6
    assert extract_periods(frame, day_before_shavuot, 1, country="IL")["7 days"][-1] == 5


def test_history_mask_matches_real_outage():
    frame = make_wide_frame(np.arange(100), "D")
    history_mask = HistoryMask(torch.tensor([UNLIMITED_LOOKBACK]), torch.tensor([3]))
    actual, periods = extract_window(frame, 80, 2, stop=100, history_mask=history_mask)
    frame.iloc[78:] = np.nan
    expected, _ = extract_window(frame, 80, 2)
    for field in "readings", "missing", "age":
        assert torch.equal(getattr(actual, field), getattr(expected, field))
    assert actual.age.item() == 3
    assert np.nanmax(list(periods.values())) == 77

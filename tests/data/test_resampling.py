import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from tests.helpers import make_wide_frame


@pytest.fixture
def signal():
    values = [9, 1, 2, 3, 4, 1, np.nan, 3, 2, 7]
    return sg.read(make_wide_frame(values, "15min", "2024-01-01 00:45"))


def test_sum_requires_complete_bins(signal):
    sums = signal.resample("h", "sum").values.ravel()
    np.testing.assert_array_equal(sums, [np.nan, 10, np.nan, np.nan])


def test_sum_with_partial_coverage_is_scaled_up(signal):
    sums = signal.resample("h", "sum", coverage=0.75).values.ravel()
    np.testing.assert_array_equal(sums, [np.nan, 10, 8, np.nan])


def test_mean_ignores_gaps_but_not_partial_steps(signal):
    np.testing.assert_array_equal(signal.resample("h").values.ravel(), [np.nan, 2.5, 2, np.nan])


def test_coverage_can_keep_partial_steps(signal):
    assert signal.resample("h", coverage=0).values.ravel().tolist() == [9, 2.5, 2, 7]


def test_mean_is_missing_if_only_empty_rows_complete_its_step():
    signal = sg.read(make_wide_frame([1] * 50 + [np.nan] * 22))
    np.testing.assert_array_equal(signal.resample("D").values.ravel(), [1, 1, np.nan])


def test_week_runs_from_monday():
    weekly = sg.read(make_wide_frame(np.arange(14), "D")).resample("W", "sum")
    assert weekly.times[0] == pd.Timestamp("2024-01-01")
    assert weekly.values.ravel().tolist() == [21, 70]


def test_bins_are_labeled_by_start(signal):
    assert signal.resample("h").times[0] == pd.Timestamp("2024-01-01")


def test_monthly_bins_have_calendar_lengths():
    daily_signal = sg.read(make_wide_frame(np.ones(60), "D"))
    assert daily_signal.resample("MS", "sum").values.ravel().tolist() == [31, 29]


def test_freq_must_be_multiple_of_step(signal):
    with pytest.raises(InvalidArgumentError, match="multiple"):
        signal.resample("20min")

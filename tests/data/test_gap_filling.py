import numpy as np

from stgraph.data.gap_filling import fill_gaps, forward_fill

VALUES = np.array([np.nan, 4, 8, np.nan, np.nan, 2, np.nan], "f4")[:, None]


def test_fill_gaps_smooths_earlier_readings():
    np.testing.assert_array_equal(fill_gaps(VALUES, 0, 7)[:, 0], [np.nan, 4, 8, 6, 6, 2, 4])


def test_fill_gaps_does_not_depend_on_start():
    np.testing.assert_array_equal(fill_gaps(VALUES, 4, 7)[:, 0], [6, 2, 4])


def test_forward_fill_returns_last_reading_and_age():
    filled_values, ages = forward_fill(VALUES, 4, 7, np.array([0]))
    np.testing.assert_array_equal(filled_values[:, 0], [8, 2, 2])
    np.testing.assert_array_equal(ages[:, 0], [2, 0, 1])

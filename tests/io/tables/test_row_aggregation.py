"""`freq=` with `duplicates=` aggregates rows to calendar periods."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import SchemaMismatchError
from tests.helpers import fit_forecaster, make_wide_frame


def make_counts(row_count, freq="h", start="2024-01-01", tz=None):
    return make_wide_frame(np.random.default_rng(0).integers(1, 99, row_count), freq, start, tz)


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("row_freq", "row_count", "freq", "tz"),
    [
        ("15min", 40, "h", None),
        ("h", 24 * 100 - 1, "D", "Europe/Berlin"),
        ("h", 48, "6h", "Asia/Kolkata"),
        ("D", 70, "W", None),
        ("B", 50, "W", None),
        ("D", 91, "MS", None),
        ("B", 65, "ME", None),
        ("MS", 24, "QS", None),
    ],
)
def test_periods_equal_pandas(row_freq, row_count, freq, tz, how):
    frame = make_counts(row_count, row_freq, tz=tz)
    signal = sg.read(frame, freq=freq, duplicates=how)
    expected = frame.a.resample(freq).agg(how)
    label_shift = pd.Timedelta(days=6 if freq == "W" else 0)  # pandas labels a week by its Sunday
    assert list(signal.times + label_shift) == list(expected.index)
    np.testing.assert_allclose(signal.values.ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize(
    ("row_freq", "row_count", "freq"), [("h", 96, "D"), ("B", 20, "W"), ("MS", 12, "QS")]
)
def test_partial_periods_are_missing_as_in_resample(row_freq, row_count, freq, how):
    frame = make_counts(row_count, row_freq)[1:-1]
    values = sg.read(frame, freq=freq, duplicates=how).values.ravel()
    assert np.isnan(values).tolist() == [True, False, False, True]
    np.testing.assert_allclose(values, sg.read(frame).resample(freq, how).values.ravel())


def test_sum_over_outage_is_missing():
    frame = make_counts(120)
    values = sg.read(frame.drop(frame.index[30:36]), freq="D", duplicates="sum").values
    assert np.flatnonzero(np.isnan(values)).tolist() == [1]


def test_opening_hours_are_complete_days():
    frame = make_counts(24 * 21).between_time("09:00", "17:00")
    signal = sg.read(frame, freq="D", duplicates="sum")
    np.testing.assert_array_equal(signal.values.ravel(), frame.a.resample("D").sum())
    assert np.isnan(sg.read(frame[:-1], freq="D", duplicates="sum").values[-1])


def test_irregular_transactions_are_summed_by_date():
    rng = np.random.default_rng(0)
    offsets = pd.to_timedelta(rng.integers(0, 30 * 86400, 900), "s")
    table = pd.DataFrame(
        {"time": pd.Timestamp("2024-01-01") + offsets, "shop": rng.choice(["a", "b"], 900), "x": 1}
    )
    signal = sg.read(table, sensor="shop", freq="D", duplicates="sum").select(["a", "b"])
    expected = pd.crosstab(table.time.dt.normalize(), table.shop)
    assert list(signal.times) == list(expected.index)
    np.testing.assert_array_equal(signal.values[..., 0], expected)


def test_hours_1_to_24_are_summed_by_their_date():
    dates = ["2024-01-01"] * 24 + ["2024-01-02"] * 24
    table = pd.DataFrame({"date": dates, "hour": [*range(1, 25)] * 2, "a": [1] * 24 + [2] * 24})
    assert sg.read(table, freq="D", duplicates="sum").values.ravel().tolist() == [24, 48]


def test_jittered_rows_are_still_rounded_to_nearest_step():
    frame = make_counts(40)
    jittered = frame.set_axis(frame.index + pd.to_timedelta([-4, 0, 4, 0] * 10, "min"))
    signal = sg.read(jittered, freq="h", duplicates="mean")
    np.testing.assert_array_equal(signal.values.ravel(), frame.a)


@pytest.mark.parametrize("options", [{"freq": "h"}, {"absent": "zero"}])
@pytest.mark.parametrize("later_freq", ["3h", "D", "B"])
def test_model_rejects_rows_of_longer_step(options, later_freq):
    model = fit_forecaster("last", make_counts(60), fit=options)
    later_frame = make_counts(12, later_freq)
    with pytest.raises(SchemaMismatchError, match="a row only every.*freq='h'"):
        model.predict(later_frame)
    assert len(model.predict(later_frame, freq="h")) == 3


def test_mean_is_missing_for_sensor_that_covers_last_day_in_part():
    frame = make_wide_frame(np.ones((24 * 10, 2)))
    frame.iloc[-20:, 0] = np.nan
    for signal in sg.read(frame, freq="D", duplicates="mean"), sg.read(frame).resample("D"):
        np.testing.assert_array_equal(signal.values[-2:, :, 0], [[1, 1], [np.nan, 1]])

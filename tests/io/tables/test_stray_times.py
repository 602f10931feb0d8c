import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import DataError
from tests.helpers import assert_signals_equal, fit_forecaster, make_wide_frame

HOURLY_FRAME = make_wide_frame(np.ones((24 * 20, 2))).rename_axis("time")


@pytest.mark.parametrize(
    ("freq", "stray_time"),
    [
        ("h", "2024-01-16"),
        ("h", "2024-02-05"),
        ("h", "2023-01-03"),
        ("D", "2024-05-09"),
        ("D", "2042-02-01"),
        ("MS", "2033-05-01"),
    ],
)
def test_error_names_row_that_skip_rows_drops(read_csv, freq, stray_time):
    frame = make_wide_frame(np.ones(100), freq)
    lines = frame.to_csv(date_format="%Y-%m-%d %H:%M").splitlines()
    lines.insert(50, f"{stray_time} 00:00,1")
    with pytest.raises(DataError, match=f"{stray_time}.*row 51.*skip_rows=51"):
        read_csv(lines)
    assert_signals_equal(read_csv(lines, skip_rows=51), sg.read(frame))


@pytest.mark.parametrize("shift_days", [[366] * 24, [30, 60], [-3650, 3650]])
def test_several_stray_rows_are_rejected(shift_days):
    stray_rows = HOURLY_FRAME[-len(shift_days) :]
    stray_rows = stray_rows.set_axis(stray_rows.index + pd.to_timedelta(shift_days, "D"))
    with pytest.raises(DataError, match="far from the other rows"):
        sg.read(pd.concat([HOURLY_FRAME, stray_rows]))


def test_mistyped_year_of_yearly_table_is_rejected():
    with pytest.raises(DataError, match="2204.*row 30"):
        sg.read(pd.DataFrame({"year": [*range(1994, 2024), 2204], "a": 1.0}))


@pytest.mark.parametrize("method", ["predict", "update", "evaluate"])
def test_fitted_model_rejects_stray_time(method):
    model = fit_forecaster("last", HOURLY_FRAME[:100], fit={"freq": "h"})
    stray_row = HOURLY_FRAME[-1:].shift(30, "D")
    with pytest.raises(DataError, match="2024-02-19 23:00.*row 480"):
        getattr(model, method)(pd.concat([HOURLY_FRAME, stray_row]))


@pytest.mark.parametrize(
    "outage", [np.r_[420:479], np.r_[200:470], np.r_[1:100], np.r_[100:250, 330:479]]
)
def test_outage_is_not_stray_time(outage):
    assert len(sg.read(HOURLY_FRAME.drop(HOURLY_FRAME.index[outage]))) == len(HOURLY_FRAME)


@pytest.mark.parametrize("shift", ["5h", "2D"])
def test_latest_time_between_earlier_rows_is_rejected(shift):
    frame = HOURLY_FRAME.reset_index()
    frame.loc[470, "time"] = frame.time.max() + pd.Timedelta(shift)
    with pytest.raises(DataError, match="skip_rows=470"):
        sg.read(frame)


@pytest.mark.parametrize("ascending", [True, False])
def test_last_row_of_sensor_after_outage_is_not_stray_time(ascending):
    frame = HOURLY_FRAME.assign(c=1.0).drop(HOURLY_FRAME.index[-30:-1])
    frame.iloc[-1, [0, 2]] = np.nan
    table = frame.sort_index(ascending=ascending).reset_index().melt("time").dropna()
    assert len(sg.read(table, sensor="variable")) == len(HOURLY_FRAME)

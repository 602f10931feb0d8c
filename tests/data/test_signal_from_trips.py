import numpy as np
import pandas as pd
import pytest

import stgraph as sg

COLUMNS = {"time": "when", "lat": "y", "lon": "x"}
TRIPS = pd.DataFrame(
    {
        "when": ["2024-01-01 00:59", "2024-01-01 00:10", "2024-01-01 02:00"] * 20,
        "y": [40.0, 40.03, 40.03] * 20,
        "x": 10.0,
    }
)


def test_trips_are_counted_by_cell_and_step():
    signal = sg.Signal.from_trips(TRIPS, **COLUMNS)
    assert signal.values[..., 0].tolist() == [[20, 20], [0, 0], [0, 20]]
    assert signal.grid.tolist() == [[0, 0], [1, 0]]
    assert signal.graph.num_edges == 2


def test_outliers_are_reported_and_do_not_extend_grid():
    outliers = TRIPS[:3].assign(y=[0, 51.9, np.nan], x=[0, -72, 10])
    with pytest.warns(UserWarning, match="Left out 3 of 63"):
        signal = sg.Signal.from_trips(pd.concat([TRIPS, outliers]), **COLUMNS)
    assert len(signal.sensors) == 2
    assert "Left out 3" in str(signal.summary())


def test_oversized_grid_is_rejected():
    with pytest.raises(ValueError, match="limit"):
        sg.Signal.from_trips(TRIPS, **COLUMNS, bounds=(0, 0, 60, 60))


def test_published_trip_files_load_in_one_call(data_directory):
    signal = sg.Signal.from_trips(
        sorted((data_directory / "trips-2016").glob("JC-*")),
        time="starttime",
        lat="start station latitude",
        lon="start station longitude",
        covariates=data_directory / "trips-2016/weather_data_nyc_centralpark_2016.csv",
        past="precipitation",
    )
    assert signal.values.sum() == 8250 + 13511 + 16342 + 19488


@pytest.mark.parametrize(
    ("first_hour", "last_hour", "expected_indices"),
    [(0, 72, []), (0, 71.1, [71]), (0, 71.9, [71]), (0.5, 72, [0])],
)
def test_partial_step_is_missing(first_hour, last_hour, expected_indices):
    hours = np.random.default_rng(0).uniform(first_hour, last_hour, 10_000)
    times = pd.Timestamp("2024-04-01") + pd.to_timedelta(hours, unit="h")
    signal = sg.Signal.from_trips(pd.DataFrame({"when": times, "y": 40.0, "x": 10.0}), **COLUMNS)
    assert np.flatnonzero(np.isnan(signal.values)).tolist() == expected_indices


def test_last_day_is_complete_at_closing_time():
    rng = np.random.default_rng(0)
    hours = 24 * rng.integers(0, 10, 5000) + rng.uniform(8, 18, 5000)
    times = pd.Timestamp("2024-04-01") + pd.to_timedelta(hours, unit="h")
    trips = pd.DataFrame({"when": times, "y": 40.0, "x": 10.0})
    assert sg.Signal.from_trips(trips, **COLUMNS, freq="D").values.sum() == 5000


def test_stray_time_is_rejected():
    trips = pd.concat([TRIPS, TRIPS[:1].assign(when="2009-01-01 00:00")], ignore_index=True)
    with pytest.raises(sg.exceptions.DataError, match=r"2009-01-01.*row 60"):
        sg.Signal.from_trips(trips, **COLUMNS)

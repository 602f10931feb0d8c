import dataclasses

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import make_wide_frame


@pytest.fixture
def noise_frame():
    values = np.random.default_rng(0).normal(50, 5, size=(24 * 28, 3))
    return make_wide_frame(values, tz="Europe/Berlin")


def test_summary_lists_sensors_that_stuck_option_masks(noise_frame):
    noise_frame.iloc[100:110, 0] = 2.5
    noise_frame.loc[noise_frame.index.day_of_week >= 5, "b"] = 0  # closed on weekends
    summary = sg.read(noise_frame).summary()
    masked_frame = sg.read(noise_frame, stuck="missing").to_frame()
    assert summary.stuck == ["a"]
    assert summary.stuck == masked_frame.columns[masked_frame.isna().any()].tolist()
    expected = "Stuck sensors: 'a' at 2.5 from 2024-01-05 04:00:00+01:00 to 2024-01-05 13:00"
    assert expected in str(summary)


def test_flat_runs_separates_adjacent_runs(noise_frame):
    noise_frame.iloc[100:110, 1] = 2.5
    noise_frame.iloc[110:125, 1] = 7.0
    flat_runs = sg.read(noise_frame).summary().flat_runs
    assert flat_runs.values.tolist() == [["b", 7.0, noise_frame.index[110], noise_frame.index[124]]]


def test_flat_runs_reports_value_of_stuck_variable(noise_frame):
    signal = sg.read(noise_frame)
    values = np.concatenate([signal.values, signal.values + 1], axis=2)
    values[200:220, 2, 1] = 4.0
    summary = dataclasses.replace(signal, values=values, variables=["flow", "speed"]).summary()
    assert summary.flat_runs.values.tolist() == [["c", 4.0, signal.times[200], signal.times[219]]]


def test_summary_accepts_one_step():
    summary = sg.Signal.from_array(np.ones((1, 2))).summary()
    assert summary.stuck == []
    assert summary.constant == []


def test_summary_reports_gaps_and_dead_constant_and_isolated_sensors():
    frame = make_wide_frame(np.random.default_rng(0).normal(size=(100, 4))).assign(b=np.nan, c=3.0)
    frame.iloc[10:17, 0] = np.nan
    summary = sg.read(frame, graph=pd.DataFrame({"source": ["a", "b"], "target": "c"})).summary()
    assert summary.dead == ["b"]
    assert summary.constant == ["c"]
    assert summary.isolated == ["d"]
    assert summary.missing == 107 / 400
    assert "'a', 7 steps from 2024-01-01 10:00" in str(summary)


@pytest.mark.parametrize("sentinel", [-9999, -1, 999.9, 65535, 12345])
def test_summary_reports_suspect_value_with_sensor_and_dates(sentinel):
    frame = make_wide_frame(np.random.default_rng(0).integers(20, 60, (200, 3)), "D")
    assert sg.read(frame, past="c").summary().suspects.empty
    frame.iloc[[77, 90], 1] = sentinel
    frame.iloc[5, 2] = sentinel
    text = str(sg.read(frame, past="c").summary())
    assert f"'b' is {sentinel} 2 times from 2024-03-18 00:00:00 to 2024-03-31" in text
    assert f"'c' is {sentinel} at 2024-01-06" in text
    assert sg.read(frame, past="c", missing_value=sentinel).summary().suspects.empty


def test_summary_reports_inferred_format():
    clock_times = [f"{hour}:00" for hour in range(24)]
    frame = pd.DataFrame({"Day": "13.01.2024", "Clock": clock_times, "a": "2,5"})
    text = str(sg.read(frame, tz="Europe/Berlin").summary())
    assert "Time: from 'Day', 'Clock', as DD/MM/YYYY" in text
    assert "Zone: Europe/Berlin" in text
    assert "Decimal mark: ','" in text
    assert "Constant sensors: 'a'" in text

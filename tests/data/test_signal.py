import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from tests.helpers import assert_signals_equal, make_wide_frame

VALUES = arrays(
    "f4",
    st.tuples(st.integers(6, 20), st.integers(1, 4)),
    elements=st.floats(-1e6, 1e6, width=32) | st.just(np.nan),
)


@given(VALUES)
def test_frame_round_trip(values):
    frame = make_wide_frame(values).astype("f4").rename_axis("time")
    signal = sg.Signal.from_frame(frame)
    pd.testing.assert_frame_equal(signal.to_frame(), frame, check_freq=False)
    shuffled_frame = signal.to_frame(long=True).sample(frac=1, random_state=0)
    restored = sg.Signal.from_frame(shuffled_frame, sensor="sensor")
    assert_signals_equal(restored.select(signal.sensors), signal)


def test_iteration_yields_snapshots(traffic):
    assert traffic.snapshot_count == 383
    for _ in range(2):  # iteration must not exhaust the signal
        assert len(list(traffic)) == 383
    assert torch.equal(traffic[3].y, traffic[4].x)
    assert traffic[3].edge_attr.shape == (traffic.graph.num_edges,)


def test_slice_by_index_or_time_is_view(traffic):
    assert np.shares_memory(traffic[5:9].values, traffic.values)
    assert len(traffic["2024-01-02":"2024-01-04"]) == 48
    assert len(traffic[-5:]) == 5


@pytest.mark.parametrize(
    ("index", "message"), [("s0", r"select\('s0'\)"), (slice(0, 9, 2), "got 2.*resample")]
)
def test_invalid_index_is_rejected(traffic, index, message):
    with pytest.raises(InvalidArgumentError, match=message):
        traffic[index]


def test_large_sorted_long_table_matches_wide_table(tmp_path):
    signal = sg.simulate(40, 4)
    signal.to_frame(long=True).to_csv(tmp_path / "long.csv", index=False)
    assert_signals_equal(sg.read(tmp_path / "long.csv", sensor="sensor"), signal)


def test_zero_is_missing_only_with_missing_value():
    frame = make_wide_frame([0, 1, 0])
    assert not np.isnan(sg.read(frame).values).any()
    assert np.isnan(sg.read(frame, missing_value=0).values).sum() == 2
    assert frame.a.notna().all()


def test_targets_select_variables():
    long_frame = make_wide_frame(np.ones((5, 10))).assign(site="007")
    assert sg.read(long_frame, sensor="site", targets=["c", "a"]).variables == ["c", "a"]


@pytest.mark.parametrize(
    ("options", "suggestion"), [({"sensor": "sight"}, "site"), ({"target": "a"}, "targets")]
)
def test_misspelled_name_gets_suggestion(options, suggestion):
    long_frame = make_wide_frame(np.ones((5, 10))).assign(site="007")
    with pytest.raises(ValueError, match=f"Did you mean '{suggestion}'"):
        sg.read(long_frame, **options)


def test_conflicting_rows_require_duplicates_option():
    long_frame = pd.DataFrame(
        {"time": ["2024-01-01", "2024-01-02", "2024-01-02"], "id": "s", "x": [1, 2, 4]}
    )
    with pytest.raises(ValueError, match="'s'.*2024-01-02.*duplicates="):
        sg.read(long_frame, sensor="id")
    assert sg.read(long_frame, sensor="id", duplicates="mean").values.ravel().tolist() == [1, 3]


def test_ids_that_differ_in_case_are_rejected_unless_concurrent():
    long_frame = pd.DataFrame({"time": [1, 2, 3], "id": ["north", "NORTH", "north"], "x": 1})
    with pytest.raises(ValueError, match="'north' and 'NORTH'"):
        sg.read(long_frame, sensor="id")
    assert sg.read(long_frame.assign(time=[1, 1, 2]), sensor="id").sensors == ["north", "NORTH"]


def test_only_known_covariates_extend_past_slice():
    readings = make_wide_frame(np.ones(6)).set_axis(["s"], axis=1)
    covariates = make_wide_frame(np.c_[np.arange(9), np.arange(9)])
    covariates["sky"] = ["sun", "rain", "sun"] * 3
    signal = sg.read(readings, covariates=covariates, past="a", known=["b", "sky"])
    assert [len(covariate.values) for covariate in signal[2:4].inputs] == [2, 7, 7]
    assert list(signal.to_frame().sky[:2]) == ["sun", "rain"]


def test_daily_past_covariate_is_available_at_end_of_day():
    readings = make_wide_frame(np.ones(8), "6h").set_axis(["s"], axis=1)
    covariates = make_wide_frame([[1, 1], [2, 2]], "D")
    past, known = sg.read(readings, covariates=covariates, past="a", known="b").inputs
    np.testing.assert_array_equal(past.values[:, 0], [np.nan] * 3 + [1] * 4 + [2])
    np.testing.assert_array_equal(known.values[:8, 0], [1] * 4 + [2] * 4)


def test_size_limit_is_checked_before_allocation():
    long_frame = pd.DataFrame({"time": np.arange(50_000), "sensor": np.arange(50_000), "x": 1.0})
    with pytest.raises(ValueError, match="past the limit"):
        sg.read(long_frame, sensor="sensor")


@pytest.mark.parametrize("long", [False, True])
def test_signal_shares_no_memory_with_input_or_output_frame(long):
    input_frame = make_wide_frame(np.ones((6, 2))).astype("f4")
    signal = sg.read(input_frame)
    output_frame = signal.to_frame(long=long)
    input_frame.iloc[0, -1] = 5
    output_frame.iloc[1, -1] = 5
    assert (signal.values == 1).all()


def test_frames_of_overlapping_slices_align_by_time():
    signal = sg.read(make_wide_frame(np.arange(9)))
    first_frame = signal[:6].to_frame()
    second_frame = signal[3:].to_frame()
    assert (first_frame + second_frame).dropna().a.tolist() == [6, 8, 10]
    assert list(first_frame.index.union(second_frame.index)) == list(signal.times)


@pytest.mark.parametrize("long", [False, True])
def test_to_frame_keeps_integer_ids(long):
    frame = pd.DataFrame([[1.0, 2.0]] * 3, pd.date_range("2024-01-01", periods=3), [101, 7])
    table = sg.read(frame).to_frame(long)
    signal = sg.read(table, sensor="sensor" if long else None)
    assert signal.sensors == ["101", "7"]
    assert list(signal.to_frame(long=False)) == [101, 7]

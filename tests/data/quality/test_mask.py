"""The quality mask: causal, free of units, and without effect on real peaks and level shifts."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

import stgraph as sg
from stgraph.data.quality import mask as mask_module
from stgraph.data.quality.mask import QualityMask
from tests.helpers import make_wide_frame, replace_values


def make_noise_frame(step_count=900, freq="D"):
    return make_wide_frame(default_rng(0).normal(100, 5, step_count), freq, "2021-01-01")


def find_overflow_steps(frame, origin=None, **options):
    mask = QualityMask(sg.read(frame, **options)).get_overflow_mask(origin)
    return np.flatnonzero(mask).tolist()


def simulate_faulty_signal(seed):
    """Simulate hourly counts with gaps, stuck runs, overflows, peaks, level shifts and a flag."""
    rng = default_rng(seed)
    step_count = 24 * 30
    rate = (np.arange(step_count) % 24 >= 6)[:, None] * [0.2, 3, 40, 40, 500, 500] + 0.05
    values = rng.poisson(rate).astype(float)
    for series in values.T:
        for start in rng.integers(0, step_count, 3):
            series[start : start + rng.integers(3, 60)] = rng.choice([0, 17, np.nan])
        series[rng.integers(0, step_count, 3)] = rng.choice([-99999, 2**22, 60000, 70000], 3)
        series[rng.integers(0, 2 * step_count) :] += 50000
        series[rng.random(step_count) < 0.03] = np.nan
    flags = make_wide_frame(rng.random(step_count) < 0.03).set_axis(["flag"], axis=1)
    return sg.read(make_wide_frame(values), covariates=flags, known="flag", country="DE")


@pytest.mark.parametrize("seed", range(5))
def test_later_steps_never_change_mask_at_origin(seed):
    signal = simulate_faulty_signal(seed)
    quality = QualityMask(signal)
    assert quality.get_overflow_mask().any()
    assert quality.get_stuck_mask().any()
    for origin in default_rng(seed).integers(0, len(signal), 60):
        expected = QualityMask(signal[: origin + 1])
        for get_mask in QualityMask.get_overflow_mask, QualityMask.get_stuck_mask:
            mask = get_mask(quality, origin)[: origin + 1]
            np.testing.assert_array_equal(mask, get_mask(expected))
        values = quality.view_signal(origin, stuck=True).values[: origin + 1]
        np.testing.assert_array_equal(values, expected.mask_signal(stuck=True).values)
        origins = np.array([origin])
        stuck_values = quality.get_stuck_values(origins)
        np.testing.assert_array_equal(stuck_values, expected.get_stuck_values(origins))


@pytest.mark.parametrize(("factor", "offset"), [(1, 273), (2**-20, 0), (4, -1000)])
@pytest.mark.parametrize("seed", range(3))
def test_mask_does_not_depend_on_units(seed, factor, offset):
    signal = simulate_faulty_signal(seed)
    expected = QualityMask(signal)
    converted = QualityMask(replace_values(signal, np.s_[:], factor * signal.values + offset))
    np.testing.assert_array_equal(converted.get_overflow_mask(), expected.get_overflow_mask())
    np.testing.assert_array_equal(converted.get_stuck_mask(), expected.get_stuck_mask())


@pytest.mark.parametrize("freq", ["h", "D", "W"])
@pytest.mark.parametrize(
    "steps", [[0], [1, 2], [400, 899], [*range(300, 500)], [*range(5, 900, 9)]]
)
@pytest.mark.parametrize("value", [-9999, 4294967295, 1e30])
def test_overflows_are_masked_at_any_step(value, steps, freq):
    frame = make_noise_frame(freq=freq)
    frame.iloc[steps] = value
    assert find_overflow_steps(frame) == steps


def test_overflow_is_masked_at_its_own_step():
    frame = make_noise_frame()
    frame.iloc[400] = 9999
    assert find_overflow_steps(frame, origin=400) == [400]


def test_wrapped_counter_is_masked_although_its_values_differ():
    frame = make_noise_frame()
    frame.iloc[400:405, 0] = 2**32 - 1000 * np.arange(5)
    assert find_overflow_steps(frame) == [*range(400, 405)]


def test_level_shift_is_accepted_whole_at_third_step():
    frame = make_noise_frame()
    frame.iloc[400:] += 5000
    assert find_overflow_steps(frame, origin=401) == [400, 401]
    assert find_overflow_steps(frame, origin=402) == []


def test_peak_with_rare_known_input_is_reading():
    frame = make_noise_frame()
    frame.iloc[[150, 520]] += 5000
    flags = pd.DataFrame({"festival": np.isin(np.arange(900), [150, 520]) * 1}, frame.index)
    assert find_overflow_steps(frame) == [150, 520]
    assert find_overflow_steps(frame, covariates=flags, known="festival") == []
    frame.iloc[150] = 4294967295
    assert find_overflow_steps(frame, covariates=flags, known="festival") == [150]


def test_peaks_on_recurring_dates_are_readings():
    yearly = make_noise_frame()
    yearly.loc[["2021-07-14", "2022-07-14"]] += 5000
    assert find_overflow_steps(yearly) == []
    monthly = make_noise_frame()
    monthly[monthly.index.day == 1] = 5000
    assert find_overflow_steps(monthly) == []


def test_first_morning_is_not_overflow():
    frame = make_wide_frame([0, 1, 0, 2, 1, 0, 1, 300, 800, 500])
    assert not any(find_overflow_steps(frame, origin) for origin in range(len(frame)))


def test_stuck_run_is_masked_whole_once_detected_and_spans_gaps():
    frame = make_noise_frame(freq="h")
    frame.iloc[800:830] = 97
    frame.iloc[802:830:3] = np.nan
    quality = QualityMask(sg.read(frame))
    assert not quality.get_stuck_mask(803).any()
    assert np.flatnonzero(quality.get_stuck_mask(807)).tolist() == [800, 801, 803, 804, 806, 807]


def test_closure_with_rare_known_input_is_not_stuck():
    frame = make_noise_frame(freq="h")
    frame.iloc[800:848] = 0
    flags = (frame == 0).astype(int).set_axis(["closed"], axis=1)
    assert QualityMask(sg.read(frame)).get_stuck_mask().sum() == 48
    assert not QualityMask(sg.read(frame, covariates=flags, known="closed")).get_stuck_mask().any()


def test_large_signal_is_masked_in_temporary_file(monkeypatch):
    signal = simulate_faulty_signal(0)
    expected = QualityMask(signal).mask_signal().values
    monkeypatch.setattr(mask_module, "MAX_IN_MEMORY_ELEMENTS", 100)
    values = QualityMask(signal).mask_signal().values
    assert isinstance(values, np.memmap)
    np.testing.assert_array_equal(values, expected)

import dataclasses

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import stgraph as sg
from stgraph.data.windows.window_dataset import WindowDataset
from stgraph.transforms import Layout, Window

CONTEXT = 4
REACH = 3


def sample_levels(*shape):
    return 20 + 10 * torch.rand(*shape)


@pytest.fixture
def window():
    window = Window.from_readings(sample_levels(2, CONTEXT, 5, 1), REACH)
    earlier = sample_levels(2, 6, CONTEXT + REACH, 5, 1)
    return window.replace(earlier=earlier, spread=torch.ones(2, CONTEXT + REACH, 5, 1))


@pytest.fixture
def y():
    return sample_levels(2, REACH, 5, 1)


def test_fields_keep_their_positional_order():
    expected = (
        "readings missing repeated age calendar inputs channels earlier alike spread date_effect "
        "usual alternatives baseline doubt unit rows topology known earlier_calendar"
    )
    assert [field.name for field in dataclasses.fields(Window)] == expected.split()


def test_from_readings_matches_dataset():
    values = np.array(
        [[np.nan, 1, 1, np.nan, 1, 2], [3, 3, 4, 5, np.nan, np.nan], [np.nan] * 6], "f4"
    )
    signal = sg.Signal.from_array(values.T)
    layout = Layout(3, ("value",), window=6, context=6, recent=6, reach=REACH, slots=1)
    expected = WindowDataset(signal, np.arange(3), layout, range(6)).get_windows(torch.tensor([5]))
    actual = Window.from_readings(torch.tensor(values.T)[None, ..., None], REACH)
    for name in "readings", "missing", "repeated", "age", "calendar":
        expected_field = getattr(expected, name)
        assert_close(getattr(actual, name), expected_field, equal_nan=True, check_dtype=False)


def test_subtract_seasonal_replaces_previous_component(window, y):
    profile, usual = sample_levels(2, 2, CONTEXT + REACH, 5, 1)
    estimates = sample_levels(2, REACH, 5, 1, 2)
    intermediate, first_change = window.subtract_seasonal(profile)
    result, second_change = intermediate.subtract_seasonal(usual, estimates)
    assert_close(result.readings + usual[:, :CONTEXT], window.readings)
    assert_close(result.alternatives + usual[:, CONTEXT:, ..., None], estimates)
    assert_close(second_change.apply(first_change.apply(y)), y - usual[:, CONTEXT:])


def test_subtract_baseline_shifts_readings_and_targets_by_offset(window, y):
    baseline = torch.randn_like(y)
    offset = sample_levels(2, 1, 5, 1)
    result, change = window.subtract_baseline(baseline, offset, scale=0.5)
    assert_close(result.readings, window.readings - offset)
    assert_close(result.baseline + 0.5 * change.apply(y), y - offset)


def test_apply_scaling_converts_earlier_periods_like_readings(window, y):
    center, scale = sample_levels(2, 5, 1)
    result, change = window.apply_scaling(center, scale)
    assert_close(center + result.unit * result.readings, window.readings)
    assert_close(center + result.unit * result.earlier, window.earlier)
    assert_close(center + result.unit * change.apply(y), y)
    assert_close(result.unit * result.spread, window.spread)


def test_apply_elementwise_converts_levels_and_drops_magnitudes(window, y):
    result, change = window.apply_elementwise(torch.sqrt, torch.square)
    assert_close(result.readings, window.readings.sqrt())
    assert_close(result.earlier, window.earlier.sqrt())
    assert result.spread is None
    assert_close(change.apply(y), y.sqrt())
    assert_close(change.invert(y.sqrt()), y)


def test_apply_elementwise_preserves_decomposition(window, y):
    estimates = sample_levels(2, REACH, 5, 1, 2)
    usual = sample_levels(2, CONTEXT + REACH, 5, 1)
    deviations, seasonal_change = window.subtract_seasonal(usual, estimates)
    deviations, baseline_change = deviations.subtract_baseline(torch.randn_like(y))
    residual = baseline_change.apply(seasonal_change.apply(y))
    result, change = deviations.apply_elementwise(torch.log, torch.exp)
    future_usual = result.usual[:, CONTEXT:]
    assert_close(result.usual[:, :CONTEXT] + result.readings, window.readings.log())
    assert_close(future_usual + result.baseline + change.apply(residual), y.log())
    assert_close(future_usual[..., None] + result.alternatives, estimates.log())
    assert_close(change.invert(change.apply(residual)), residual, rtol=0, atol=1e-4)


def test_mark_missing_clears_repeated():
    window = Window.from_readings(torch.ones(1, 3, 1, 1))
    result = window.mark_missing(torch.tensor([False, False, True]).view(1, 3, 1, 1))
    assert result.missing.flatten().tolist() == [False, False, True]
    assert result.repeated.flatten().tolist() == [False, True, False]

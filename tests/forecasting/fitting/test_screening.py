"""Updates with a faulty table."""

import copy

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from benchmarks import nightly_updates
from stgraph.exceptions import DataWarning, InsufficientDataError, SchemaMismatchError
from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame

FITTED_STEPS = 28 * 24
NO_VALIDATION = {"validation": 0}


@pytest.fixture(scope="module")
def saved_model(city, tmp_path_factory):
    path = tmp_path_factory.mktemp("screening") / "model"
    fit_forecaster("ha", city[:FITTED_STEPS], fit=NO_VALIDATION).save(path)
    return sg.Forecaster.load(path)


@pytest.fixture
def model(saved_model):
    return copy.copy(saved_model)


def assert_has_learned(model, frame):
    expected = fit_forecaster("ha", frame, fit=NO_VALIDATION).predict(frame)
    assert_forecasts_close(model.predict(frame), expected)
    assert str(frame.index[-1]) in repr(model)


HISTORY_FAULTS = {
    "units": lambda frame: frame * 1.609,
    "columns": lambda frame: frame.set_axis(np.roll(frame.columns, 1), axis=1),
    "hours": lambda frame: frame.shift(2, freq="h"),
    "year": lambda frame: frame.shift(366, freq="D"),
}
DAY_FAULTS = {
    "units": lambda day: day * 1000,
    "zeros": lambda day: day * 0,
    "columns": lambda day: day[:, ::-1],
    "hours": lambda day: np.roll(day, 9, axis=0),
}


@pytest.mark.parametrize("fault", HISTORY_FAULTS)
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_table_that_contradicts_learned_readings_is_rejected(city, fault, scale):
    frame = scale * city[: FITTED_STEPS + 24]
    model = fit_forecaster("ha", frame[:-24], fit=NO_VALIDATION)
    with pytest.raises(SchemaMismatchError, match="has learned.*call fit"):
        model.update(HISTORY_FAULTS[fault](frame))
    assert_has_learned(model, frame[:-24])
    assert_has_learned(model.update(frame, validation=0), frame)


@pytest.mark.filterwarnings("error")
def test_small_revision_and_filled_gap_are_accepted(city):
    frame = city[: FITTED_STEPS + 24]
    provisional = 1.01 * frame[:-24]
    provisional.iloc[-40:-10, :5] = np.nan
    model = fit_forecaster("ha", provisional, fit=NO_VALIDATION)
    assert_has_learned(model.update(frame, validation=0), frame)


def test_swapped_sensors_keep_their_statistics(city, model):
    frame = city[: FITTED_STEPS + 24]
    expected = model.predict(frame).query("sensor in ['a', 'h']")
    with pytest.warns(DataWarning, match="readings of 'h', 'a' differ|readings of 'a', 'h' differ"):
        model.update(frame.rename(columns={"a": "h", "h": "a"}), validation=0)
    assert_forecasts_close(model.predict(frame).query("sensor in ['a', 'h']"), expected)


@pytest.mark.parametrize("fault", DAY_FAULTS)
def test_faulty_day_is_not_learned(city, model, fault):
    frame = city[: FITTED_STEPS + 48].copy()
    frame.iloc[-48:-24] = DAY_FAULTS[fault](frame[-48:-24].to_numpy())
    with pytest.warns(DataWarning, match="From 2024-01-29 00:00:00 on.*leaves them out"):
        assert_has_learned(model.update(frame[:-24], validation=0), frame[:-48])
    with pytest.warns(DataWarning, match="leaves them out"):
        model.update(frame, validation=0)
    frame.iloc[-48:-24] = np.nan
    assert_has_learned(model, frame)


def test_faulty_day_of_one_sensor_is_not_learned(city, model):
    frame = city[: FITTED_STEPS + 24].copy()
    frame.iloc[-24:, 2] *= 100
    with pytest.warns(DataWarning, match="readings of 'c' are unlike"):
        model.update(frame, validation=0)
    frame.iloc[-24:, 2] = np.nan
    with pytest.warns(DataWarning, match="stale"):
        assert_has_learned(model, frame)


def make_counts(freq, step_count, mean):
    """Return counts with the same mean at all sensors, and a common level that varies by day."""
    rng = np.random.default_rng(0)
    frame = make_wide_frame(np.ones((step_count, 6)), freq)
    levels = mean * rng.uniform(0.3, 1.7, 367)[frame.index.day_of_year]
    return frame * rng.poisson(levels[:, None], frame.shape)


@pytest.mark.parametrize(("freq", "day_steps", "mean"), [("h", 24, 0.5), ("D", 1, 30)])
def test_day_of_zeros_in_noisy_counts_is_not_learned(freq, day_steps, mean):
    frame = make_counts(freq, 36 * day_steps, mean)
    model = fit_forecaster("ha", frame[:-day_steps], fit=NO_VALIDATION)
    faulty_frame = frame.copy()
    faulty_frame.iloc[-day_steps:] = 0
    with pytest.warns(DataWarning, match="leaves them out"):
        model.update(faulty_frame, validation=0)
    assert str(frame.index[-day_steps - 1]) in repr(model)
    assert str(frame.index[-1]) in repr(model.update(frame, validation=0))


@pytest.mark.filterwarnings("error")
def test_flood_after_dry_weeks_is_learned():
    rainfall = np.random.default_rng(0).exponential(10, (365, 3))
    rainfall[-60:-1] *= 0.01
    frame = make_wide_frame(rainfall, "D").ewm(alpha=0.3).mean()
    model = fit_forecaster("ha", frame[:-1], fit=NO_VALIDATION)
    assert_has_learned(model.update(frame, validation=0), frame)


@pytest.mark.parametrize("days", [-1, 1, 366])
def test_shifted_daily_table_is_rejected(days):
    frame = make_counts("D", 62, 1000)
    model = fit_forecaster("last", frame[:-2], fit=NO_VALIDATION)
    with pytest.raises(SchemaMismatchError, match=f"learned, {abs(days)} day"):
        model.update(frame.shift(days, freq="D"))


def test_swapped_daily_sensors_with_equal_levels_are_found():
    frame = make_counts("D", 61, 1000)
    model = fit_forecaster("last", frame[:-1], fit=NO_VALIDATION)
    with pytest.warns(DataWarning, match="readings of '[ab]', '[ab]' differ"):
        model.update(frame.rename(columns={"a": "b", "b": "a"}), validation=0)


@pytest.mark.filterwarnings("error")
def test_completed_last_day_is_not_a_revision():
    frame = make_wide_frame(np.random.default_rng(0).normal(100, 1, (10, 2)), "D", "2024-01-04")
    provisional = frame[:7].copy()
    provisional.iloc[-1] /= 2
    model = fit_forecaster("ha", provisional, fit=NO_VALIDATION, window=2, horizon=1)
    assert str(frame.index[-1]) in repr(model.update(frame, validation=0))
    with pytest.raises(SchemaMismatchError, match="differ"):
        model.update(2 * frame)


def test_tables_without_history_are_compared_with_weekly_means(city):
    options = {"max_steps": 1, "validation": 0, "progress": False}
    model = fit_forecaster("mlp", city[:FITTED_STEPS], 1, NO_VALIDATION, transforms=[])
    for stop in range(FITTED_STEPS + 72, FITTED_STEPS + 22 * 24, 72):
        model.update(city[stop - 72 : stop], **options)
        assert str(city.index[stop - 1]) in repr(model)
    for fault in "units", "zeros":
        with pytest.warns(DataWarning, match="leaves them out"):
            model.update(DAY_FAULTS[fault](city[stop : stop + 24]), **options)


def test_lasting_change_is_learned_after_one_week(city, model):
    frame = city[: FITTED_STEPS + 8 * 24].copy()
    frame.iloc[FITTED_STEPS:] *= 10
    with pytest.warns(DataWarning, match="leaves them out"):
        model.update(frame[:-24], validation=0)
    assert_has_learned(model.update(frame, validation=0), frame)


def test_empty_rows_do_not_block_later_updates(city):
    padded = city.copy()
    padded[FITTED_STEPS:] = np.nan
    model = fit_forecaster("ha", padded, fit=NO_VALIDATION)
    padded[: FITTED_STEPS + 24] = city[: FITTED_STEPS + 24]
    assert_has_learned(model.update(padded, validation=0), city[: FITTED_STEPS + 24])
    with pytest.raises(InsufficientDataError, match="no reading"):
        model.update(city * np.nan)
    frame = city[: FITTED_STEPS + 48]
    assert_has_learned(model.update(frame, validation=0), frame)


def test_undetectable_wrong_year_does_not_block_later_updates(city, tmp_path):
    options = {"max_steps": 1, "validation": 0, "progress": False}
    transforms = [sg.transforms.Profile(), sg.transforms.FillGaps()]
    model = fit_forecaster("mlp", city[:FITTED_STEPS], 1, NO_VALIDATION, transforms=transforms)
    for start in FITTED_STEPS, FITTED_STEPS + 24:
        model.update(city[start : start + 24].shift(366, freq="D"), **options)
    model.save(tmp_path / "model")
    model = sg.Forecaster.load(tmp_path / "model")
    with pytest.raises(InsufficientDataError, match="has learned up to"):
        model.update(city[:500])
    frame = city[: FITTED_STEPS + 72]
    expected = fit_forecaster("mlp", frame, 1, NO_VALIDATION, transforms=transforms)
    tables = [item.transforms[0].table for item in (model.update(frame, **options), expected)]
    np.testing.assert_allclose(*tables, rtol=1e-5)


def test_corrected_negative_reading_restores_lower_bound():
    times = pd.date_range("2024-01-01", periods=60)
    frame = pd.DataFrame({"a": np.arange(59.0, -1, -1)}, times)
    model = fit_forecaster("linear", frame[:50].replace(12, -1), fit=NO_VALIDATION)
    assert model.update(frame, validation=0).predict(frame).forecast.min() == 0


@pytest.mark.slow
def test_faulty_nights_end_as_accurate_as_new_fit(city):
    names = "mistyped year", "zeros", "shuffled columns", "wrong units"
    faults = [nightly_updates.FAULTS[name] for name in names]
    first_model = nightly_updates.fit_model(city[: 35 * 24], 60)
    model = nightly_updates.run_nights(first_model, city, range(36, 48), faults)
    new_mae = nightly_updates.compute_mae(nightly_updates.fit_model(city[: 47 * 24], 60), city, 47)
    assert nightly_updates.compute_mae(model, city, 47) < 1.02 * new_mae

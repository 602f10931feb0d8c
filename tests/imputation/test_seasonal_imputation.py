import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame


def make_outage_mask(shape):
    """Return a mask with two outages of 72 steps in each column."""
    mask = np.zeros(shape, bool)
    outage_starts = np.random.default_rng(0).integers(0, shape[0], (shape[1], 2))
    for column, starts in zip(mask.T, outage_starts):
        for start in starts:
            column[start : start + 72] = True
    return mask


def test_impute_beats_median_profile_and_keeps_readings(city, city_model):
    mask = make_outage_mask(city.shape)
    frame = city.mask(mask)
    imputed = city_model.impute(frame).to_frame()
    np.testing.assert_array_equal(imputed.to_numpy()[~mask], city.to_numpy("f4")[~mask])
    profile = frame.groupby([frame.index.day_of_week, frame.index.hour]).transform("median")

    def compute_relative_error(estimate):
        return (estimate / city - 1).abs().to_numpy()[mask].mean()

    assert compute_relative_error(imputed) < 0.65 * compute_relative_error(profile)


def test_short_signal_is_imputed_from_fitted_profile(city, city_model):
    frame = city[-30:].assign(h=np.nan, unknown=np.nan)
    imputed = city_model.impute(frame).to_frame()
    np.testing.assert_allclose(imputed.h, city.h[-30:], rtol=0.4)
    assert imputed.unknown.isna().all()


def test_impute_applies_known_covariate_effects():
    rng = np.random.default_rng(0)
    covariates = make_wide_frame(rng.random(800) < 0.2).set_axis(["fair"], axis=1)
    frame = make_wide_frame(50 + 40 * covariates.fair + rng.normal(size=800))
    model = fit_forecaster("linear", frame, fit={"covariates": covariates, "known": "fair"})
    imputed = model.impute(frame.drop(frame.index[300:340])).to_frame()
    np.testing.assert_allclose(imputed.a, frame.a, atol=6)


@given(st.integers(1, 60), st.integers(1, 3), st.floats(0, 1), st.sampled_from([-5, 0, 1e6]))
def test_impute_is_finite_and_keeps_readings_for_any_signal(
    city_model, step_count, sensor_count, missing_fraction, level
):
    rng = np.random.default_rng(step_count)
    frame = make_wide_frame(level * rng.random((step_count, sensor_count)))
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    signal = sg.Signal.from_array(
        frame.to_numpy(), first_time="2024-04-01", freq="h", sensors=frame
    )
    imputed = city_model.impute(signal).values
    observed_mask = np.isfinite(signal.values)
    assert np.isfinite(imputed).all()
    np.testing.assert_array_equal(imputed[observed_mask], signal.values[observed_mask])


@pytest.mark.parametrize("fault", [4294967295, -9999])
def test_overflow_is_imputed_like_gap(city, city_model, fault):
    frame = city.mask(make_outage_mask(city.shape))
    frame.iloc[400, 0] = np.nan
    expected = city_model.impute(frame).values
    frame.iloc[400, 0] = fault
    np.testing.assert_array_equal(city_model.impute(frame).values, expected)


@pytest.mark.parametrize("stuck", ["keep", "missing"])
def test_stuck_readings_inform_no_gap(city, city_model, stuck):
    frame = city.copy()
    frame.iloc[900:960, 0] = 0
    frame.iloc[960:966, 0] = np.nan
    imputed = city_model.impute(frame, stuck=stuck).to_frame()
    np.testing.assert_allclose(imputed.a[960:966], city.a[960:966], rtol=0.25)
    assert (imputed.a[900:960] == 0).all() == (stuck == "keep")


@pytest.mark.parametrize("rate", [0.2, 0.4, 3])
@pytest.mark.parametrize("gap", [np.s_[800:1200], np.s_[::5]])
def test_squared_loss_imputes_means_of_sparse_counts(rate, gap):
    rates = 2 * rate * (np.arange(24 * 70) % 24 >= 12)
    frame = make_wide_frame(np.random.default_rng(0).poisson(rates[:, None], (len(rates), 4)))
    frame.iloc[gap, 0] = np.nan
    imputed = fit_forecaster("last", frame, loss="mse").impute(frame).to_frame()
    assert imputed.a.iloc[gap].sum() == pytest.approx(rates[gap].sum(), rel=0.25)


@pytest.mark.parametrize("freq", ["D", "6h"])
def test_unseen_season_follows_neighbors(freq):
    times = pd.date_range("2023-01-01", "2023-12-31", freq=freq)
    season = 100 - 50 * np.cos(2 * np.pi * times.day_of_year.to_numpy() / 365)
    noise = np.random.default_rng(0).normal(1, 0.04, (len(times), 5))
    expected = make_wide_frame(season[:, None] * [3, 1, 2, 4, 5] * noise, freq, "2023-01-01")
    frame = expected.copy()
    frame.loc["2023-04-15":"2023-09-15", ["a", "b"]] = np.nan
    imputed = fit_forecaster("last", frame).impute(frame).to_frame()
    assert (imputed.a / expected.a - 1)[frame.a.isna()].abs().mean() < 0.1


def test_estimates_lie_within_bounds():
    generator = np.random.default_rng(0)
    cycle = 70 + 50 * np.sin(2 * np.pi * np.arange(14 * 24) / 24)
    frame = make_wide_frame(generator.normal(cycle[:, None], 5, (len(cycle), 2))).clip(upper=100)
    frame = frame.mask(generator.random(frame.shape) < 0.3)
    assert fit_forecaster("last", frame, bounds=(0, 100)).impute(frame).values.max() == 100

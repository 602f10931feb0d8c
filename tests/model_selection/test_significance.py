import numpy as np
import pytest
from scipy import signal, stats

from stgraph.model_selection.significance import compute_p_value

TRIAL_COUNT = 1000


def simulate_differences(origin_count, horizon, error_factor=1.0):
    """Return `[trial, origin]`, the MAE of one simulated forecaster minus another's.

    Each error is the sum of the shocks since its origin, so adjacent origins are correlated.
    """
    shape = 2, TRIAL_COUNT, origin_count + horizon
    walks = np.random.default_rng(0).normal(size=shape).cumsum(2)
    errors = [
        walks[..., step : origin_count + step] - walks[..., :origin_count]
        for step in range(1, horizon + 1)
    ]
    first, second = sum(map(np.abs, errors)) / horizon
    return error_factor * first - second


def compute_rejection_rate(trials, overlap):
    return np.mean([compute_p_value(differences, overlap) < 0.05 for differences in trials])


@pytest.mark.parametrize(("origin_count", "horizon"), [(50, 1), (100, 12), (1000, 12), (500, 48)])
def test_false_rejection_rate_is_five_percent(origin_count, horizon):
    trials = simulate_differences(origin_count, horizon)
    assert 0.03 < compute_rejection_rate(trials, horizon) < 0.07
    if horizon > 1:  # a paired t-test ignores the overlap
        assert np.mean(stats.ttest_1samp(trials, 0, axis=1).pvalue < 0.05) > 0.2


def test_autocorrelation_beyond_horizon_is_tolerated():
    trials = signal.lfilter([1], [1, -0.8], simulate_differences(1000, 1))
    assert compute_rejection_rate(trials, overlap=1) < 0.08


def test_worse_forecaster_is_detected():
    assert compute_rejection_rate(simulate_differences(1000, 12, 1.3), overlap=12) > 0.9


def test_equal_losses_and_too_few_origins():
    assert compute_p_value(np.zeros(30), 3) == 1
    assert np.isnan(compute_p_value(np.array([1, 2, np.nan, 3, 4, 5]), 3))

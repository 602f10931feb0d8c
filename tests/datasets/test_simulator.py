import numpy as np
import pytest

import stgraph as sg


@pytest.fixture(scope="module")
def signal():
    return sg.simulate(sensors=25, days=56)


def test_seed_determines_values():
    values = sg.simulate(5, 2, seed=1).values
    assert np.array_equal(values, sg.simulate(5, 2, seed=1).values, equal_nan=True)
    assert not np.array_equal(values, sg.simulate(5, 2, seed=2).values, equal_nan=True)


def test_rush_hour_is_slower_on_working_days(signal):
    speeds = signal.to_frame()[signal.times.hour == 8]
    is_working_day = speeds.index.day_of_week < 5
    assert speeds[is_working_day].mean().mean() < 0.9 * speeds[~is_working_day].mean().mean()


def test_missing_fraction_matches_outages(signal):
    assert np.isnan(signal.values).mean() == pytest.approx(0.01, abs=0.004)


def test_congestion_propagates_along_edges(signal):
    frame = signal.to_frame()
    profile = frame.groupby([signal.times.day_of_week, signal.times.time]).transform("mean")
    residuals = frame - profile
    edges = signal.graph.to_frame()

    def compute_lagged_correlation(leaders, followers):
        pairs = zip(leaders, followers)
        return np.mean([residuals[a].shift(1).corr(residuals[b]) for a, b in pairs])

    downstream_correlation = compute_lagged_correlation(edges.source, edges.target)
    upstream_correlation = compute_lagged_correlation(edges.target, edges.source)
    assert downstream_correlation > upstream_correlation + 0.2


@pytest.mark.parametrize("sensor_count", [1, 2, 100_000])
def test_simulate_supports_any_sensor_count(sensor_count):
    assert sg.simulate(sensor_count, days=1, freq="6h").values.shape == (4, sensor_count, 1)

import numpy as np
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame


@pytest.fixture(scope="module")
def occupancy():
    """Percentages that are often at their limits of 20 and 100."""
    cycle = 60 + 50 * np.sin(2 * np.pi * np.arange(24 * 20) / 24)[:, None]
    noise = np.random.default_rng(0).normal(0, 10, (len(cycle), 3))
    return make_wide_frame((cycle + noise).clip(20, 100))


@pytest.fixture(scope="module")
def model(occupancy, tmp_path_factory):
    path = tmp_path_factory.mktemp("bounds") / "model"
    fit_forecaster("linear", occupancy[:400], horizon=24, bounds=(20, 100)).save(path)
    return sg.Forecaster.load(path)


def get_range(table):
    values = table.filter(regex="forecast|lower|upper")
    return values.min(axis=None), values.max(axis=None)


def test_forecasts_and_samples_reach_but_respect_bounds(model, occupancy):
    assert get_range(model.backtest(occupancy, level=[50, 99])) == (20, 100)
    assert get_range(model.sample(occupancy, 300)) == (20, 100)
    assert get_range(model.predict(10 * occupancy))[1] == 100


def test_totals_respect_sum_of_bounds(model, occupancy):
    rows = model.backtest(occupancy, stride=24, level=99, groups={"all": list("abc")}, every="2h")
    assert get_range(rows) == (6 * 20, 6 * 100)


def test_open_side_keeps_default(occupancy):
    model = fit_forecaster("last", occupancy[:400] - 20, horizon=12, bounds=(None, 80))
    assert get_range(model.backtest(occupancy - 20, start=400, level=99)) == (0, 80)


@pytest.mark.parametrize("bounds", [100, (1, 1), (100, 0), (0, np.nan), ("0", 1), (0, 1, 2)])
def test_invalid_bounds_are_named(bounds):
    with pytest.raises(sg.exceptions.InvalidArgumentError, match="bounds must be"):
        sg.Forecaster(bounds=bounds)

import numpy as np
import pytest

from tests.helpers import fit_forecaster, make_wide_frame


def test_intervals_cover_and_scale_with_noise():
    hour = np.arange(6000) % 24
    noise = np.random.default_rng(0).normal(size=(6000, 2)) * [1, 4]
    frame = make_wide_frame(50 + noise * np.where(hour < 12, 1, 3)[:, None])
    model = fit_forecaster("ha", frame[:5000])
    for hours in (0, 12), (12, 24):
        coverage = model.evaluate(frame, level=80, hours=hours, by="sensor").coverage_80
        assert coverage.between(74, 86).all()
    rows = model.backtest(frame, level=80)
    widths = rows.eval("upper_80 - lower_80").groupby(rows.sensor).mean()
    assert 3 < widths["b"] / widths["a"] < 5


def simulate_weekly_prices(seed):
    """The trend is steepest in the validation span of the first 188 weeks."""
    trend = np.interp(np.arange(235), [0, 75, 120, 165, 172, 188], [1.6, 2.4, 1.8, 1.8, 1.5, 2.3])
    return make_wide_frame(
        trend[:, None] + np.random.default_rng(seed).normal(0, 0.07, (235, 4)), "7D"
    )


@pytest.mark.parametrize("name", ["last", "linear"])
def test_short_series_get_intervals_no_wider_than_errors_need(name):
    prices = simulate_weekly_prices(seed=3)
    rows = fit_forecaster(name, prices[:188], horizon=4).backtest(prices, level=90)
    mae = (rows.forecast - rows.actual).abs().mean()
    assert (rows.upper_90 - rows.lower_90).median() < 7 * mae  # 4.1 for Gaussian errors
    assert rows.actual.between(rows.lower_90, rows.upper_90).mean() > 0.85


def test_rounding_of_readings_barely_moves_bounds():
    def compute_widths(prices):
        rows = fit_forecaster("last", prices[:188], horizon=4).predict(prices, level=90)
        return rows.upper_90 - rows.lower_90

    prices = simulate_weekly_prices(seed=0)
    np.testing.assert_allclose(compute_widths(3.7 * prices) / 3.7, compute_widths(prices), 0.01)

import numpy as np
import pytest

from stgraph.exceptions import InsufficientDataError
from tests.helpers import fit_forecaster, make_wide_frame


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("last", {}, [170, 170, 170]),
        ("seasonal", {}, [3, 4, 5]),
        ("seasonal", {"season": 2}, [169, 170, 169]),
        ("ha", {"fit": {"validation": 0.25}}, [1, 2, 3]),
    ],
)
def test_forecast_matches_definition(name, options, expected):
    frame = make_wide_frame(np.tile(np.arange(168.0), 4) + np.arange(4).repeat(168))
    assert list(fit_forecaster(name, frame, **options).predict(frame).forecast) == expected


def test_linear_extrapolates_sine():
    frame = make_wide_frame(np.sin(np.arange(403) / 3))
    forecast = fit_forecaster("linear", frame[:400]).predict(frame[:400]).forecast
    np.testing.assert_allclose(forecast, frame.a[400:], atol=0.01)


@pytest.mark.parametrize(("step_count", "horizon"), [(240, 168), (180, 24)])
def test_seasonal_forecasts_from_little_more_than_one_season(step_count, horizon):
    frame = make_wide_frame(np.arange(step_count))
    model = fit_forecaster("seasonal", frame, horizon=horizon, season=168)
    assert (
        list(model.predict(frame).forecast) == list(range(step_count - 168, step_count))[:horizon]
    )


def test_seasonal_refuses_season_longer_than_signal():
    with pytest.raises(InsufficientDataError, match="reads 168 steps, but the signal has 100"):
        fit_forecaster("seasonal", make_wide_frame(np.arange(100)), season=168)

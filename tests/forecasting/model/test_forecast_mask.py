import numpy as np
import pytest
from numpy.random import default_rng

from stgraph.exceptions import DataWarning
from tests.helpers import fit_forecaster, make_wide_frame


def test_unobserved_sensor_is_forecast_only_after_first_reading(city):
    frame = city.iloc[:500, :3]
    with pytest.warns(DataWarning, match="'c' have no reading"):
        model = fit_forecaster("atgraph", frame.assign(c=np.nan))
    with pytest.warns(DataWarning, match="'c' have empty forecasts"):
        rows = model.predict(frame.assign(c=np.nan), level=90)
    assert rows.forecast.isna().equals(rows.sensor == "c")
    assert rows.upper_90.isna().equals(rows.sensor == "c")
    assert model.predict(frame).forecast.notna().all()


@pytest.mark.parametrize("name", ["atgraph", "last"])
def test_weekday_without_readings_gets_no_forecast(name):
    frame = make_wide_frame(default_rng(0).normal(100, 2, (200, 2)), "D")
    frame = frame.assign(
        a=frame.a.mask(frame.index.day_of_week == 6),
        b=frame.b.mask(default_rng(1).random(200) < 0.5),
    )
    with pytest.warns(DataWarning, match="'a' have empty forecasts"):
        rows = fit_forecaster(name, frame, window=12, horizon=12).predict(frame)
    assert rows.forecast.isna().equals((rows.sensor == "a") & (rows.time.dt.day_of_week == 6))


def test_frequent_gaps_at_night_do_not_close_times_of_week():
    frame = make_wide_frame(default_rng(0).normal(100, 2, (24 * 7 * 7, 8)))
    gap_probability = np.where(frame.index.hour < 3, 0.7, 0)[:, None]
    gappy = frame.mask(default_rng(1).random(frame.shape) < gap_probability)
    assert gappy.groupby([frame.index.day_of_week, frame.index.hour]).count().eq(0).any(axis=None)
    model = fit_forecaster("last", gappy, horizon=168, fit={"validation": 0})
    assert model.predict(gappy).forecast.notna().all()

import copy

import numpy as np
import pytest

from stgraph.exceptions import FitWarning, InvalidArgumentError
from tests.helpers import assert_forecasts_close, fit_forecaster

FITTED_STEPS = 42 * 24


def test_backtest_starts_after_fitted_data(traffic, fitted_model):
    rows = fitted_model.backtest(traffic, stride=10)
    assert list(rows.origin.unique()) == list(traffic.times[299:381:10])
    assert rows.equals(fitted_model.backtest(traffic, start="2024-01-13 12:00", stride=10))
    np.testing.assert_array_equal(rows.actual[:18], traffic.values[300:303].ravel())


@pytest.mark.slow
def test_update_every_updates_copy_with_data_up_to_origin(city, city_model):
    frame = city[: FITTED_STEPS + 5 * 24]
    original_forecast = city_model.predict(city)
    rows = city_model.backtest(frame, stride=24, update_every="3D", level=90)
    tables = [table for _, table in rows.groupby("origin")]
    assert_forecasts_close(tables[2], city_model.predict(frame[: FITTED_STEPS + 48], level=90))
    updated = copy.copy(city_model).update(frame[: FITTED_STEPS + 72], progress=False)
    assert_forecasts_close(tables[4], updated.predict(frame[: FITTED_STEPS + 96], level=90))
    assert city_model.predict(city).equals(original_forecast)
    with pytest.raises(InvalidArgumentError, match="update_every='soon'"):
        city_model.evaluate(frame, update_every="soon")


def test_update_every_keeps_sensor_labels_when_nodes_are_reordered(city):
    frame = city[:600].drop(columns="c").assign(A=7.0)
    rows = fit_forecaster("last", city[:400]).backtest(frame, stride=50, update_every=100)
    assert set(rows.sensor) == set(frame)
    assert (rows.query("sensor == 'A'").forecast == 7).all()


@pytest.mark.slow
def test_update_every_applies_to_totals(city):
    model = fit_forecaster("ha", city[:400])
    options = {"stride": 100, "groups": {"all": list(city)}}
    totals = model.backtest(city[:700], update_every=200, **options)
    updated = model.update(city[:600], progress=False)
    expected = updated.backtest(city[:700], start=600, **options)
    assert_forecasts_close(totals[totals.origin == city.index[599]], expected)


def test_update_every_skips_update_with_too_few_rows(city):
    model = fit_forecaster("ha", city[:100], fit={"validation": 0})
    frame = city[100:240]
    with pytest.warns(FitWarning, match="skipped 1 of 2 updates.*earlier rows too"):
        rows = model.backtest(frame, stride=60, update_every=60)
    stale_rows = model.backtest(frame, stride=60)
    is_updated = rows.origin == rows.origin.max()
    assert_forecasts_close(rows[~is_updated], stale_rows[~is_updated])
    assert not np.allclose(rows.forecast[is_updated], stale_rows.forecast[is_updated])

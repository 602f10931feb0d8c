"""Results hold sensor ids in the type that the source had, so that they merge with it."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame

FRAME = make_wide_frame(np.random.default_rng(0).normal(50, 1, (200, 2))).set_axis([101, 7], axis=1)
FRAME.iloc[190, 0] = 500
LONG_FRAME = FRAME.melt(var_name="site", ignore_index=False).astype({"site": int})


@pytest.fixture(scope="module")
def model():
    return fit_forecaster("last", FRAME[:150])


@pytest.mark.parametrize("method", ["predict", "backtest", "sample", "explain", "anomalies"])
@pytest.mark.parametrize(("data", "options"), [(FRAME, {}), (LONG_FRAME, {"sensor": "site"})])
def test_integer_ids_stay_integers(model, method, data, options):
    sensors = set(getattr(model, method)(data, **options).sensor)
    assert 101 in sensors
    assert "7" not in sensors


def test_scores_are_indexed_by_integer_ids(model):
    assert list(model.evaluate(FRAME, by="sensor").index) == [101, 7]


def test_text_ids_stay_text(model, tmp_path):
    LONG_FRAME.to_csv(tmp_path / "long.csv")
    assert set(model.predict(tmp_path / "long.csv", sensor="site").sensor) == {"101", "7"}
    assert set(model.predict(FRAME.rename(columns=str)).sensor) == {"101", "7"}


def test_integer_id_selects_series_to_plot(model):
    forecast = model.predict(FRAME)
    assert pd.api.types.is_integer_dtype(forecast.sensor)
    assert sg.plot.forecast(forecast, sg.read(FRAME), sensor=7).get_title(loc="left") == "7"

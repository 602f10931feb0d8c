"""Properties that every method of a Forecaster has, on readings with faults."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster

pytestmark = pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")

FITTED_STEP_COUNT = 24 * 21
HORIZON = 24
LOOKBACK = 72
GROUPS = {"north": ["s0", "s1"], "all": ["s0", "s1", "s2", "s3"]}
METHODS = {
    "predict": lambda model, frame: model.predict(frame, level=90),
    "group totals": lambda model, frame: model.predict(frame, level=90, groups=GROUPS),
    "daily totals": lambda model, frame: model.predict(frame, level=90, every="D"),
    "backtest": lambda model, frame: model.backtest(frame, stride=29, level=90),
    "evaluate": lambda model, frame: model.evaluate(frame, stride=29, level=90, by="sensor"),
    "sample": lambda model, frame: model.sample(frame, 3),
    "explain": lambda model, frame: model.explain(frame),
    "impute": lambda model, frame: model.impute(frame).to_frame().stack().rename("value"),
    "anomalies": lambda model, frame: model.anomalies(frame),
}
# The other columns have no unit, or are labels.
COLUMNS_IN_DATA_UNITS = (
    "forecast|lower_90|upper_90|actual|value|usual|recent|neighbours|holiday|mae|rmse|"
    "interval_score_90"
)

parametrize_methods = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def frame():
    """Six weeks with gaps, an overflow, a stuck run and a drop. The last day is incomplete."""
    frame = sg.simulate(sensors=4, days=42, freq="h", outages=0.02).to_frame()[:-9]
    frame.iloc[[200, 900], 0] = 4e9
    frame.iloc[880:930, 1] = 123.0
    frame.iloc[940:, 2] *= 0.3
    return frame


@pytest.fixture(
    scope="module",
    params=["linear", pytest.param("atgraph", marks=pytest.mark.slow)],
)
def fit_model(request):
    def fit_to_frame(frame, **options):
        return fit_forecaster(request.param, frame[:FITTED_STEP_COUNT], horizon=HORIZON, **options)

    return fit_to_frame


@pytest.fixture(scope="module")
def model(fit_model, frame):
    return fit_model(frame)


@pytest.fixture(scope="module")
def model_with_lookback(fit_model, frame):
    return fit_model(frame, lookback=LOOKBACK)


@pytest.fixture(scope="module", params=[7e-5, 1.8e4])
def rescaled(request, fit_model, frame):
    """A factor and the model of the data in those units."""
    return request.param, fit_model(frame * request.param)


@pytest.fixture(scope="module")
def model_of_reversed_sensors(fit_model, frame):
    return fit_model(frame.iloc[:, ::-1])


def normalize_table(table, factor=1.0):
    """Sort the rows by their labels, and divide the columns in data units by `factor`."""
    table = table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
    table = table.drop(columns=["mse", "origin", "actual", "in_sample"], errors="ignore")
    for name in table.columns[table.columns.astype(str).str.fullmatch(COLUMNS_IN_DATA_UNITS)]:
        table[name] /= factor
    labels = table.select_dtypes(exclude="floating").columns
    return table.astype(dict.fromkeys(labels, str)).sort_values(list(labels), ignore_index=True)


def assert_tables_close(actual, expected, factor=1.0, tolerance=1e-4):
    assert len(expected)
    tables = normalize_table(actual, factor), normalize_table(expected)
    pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=100 * tolerance, check_dtype=False)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stuck", ["keep", "missing"])
@pytest.mark.parametrize("options", [{}, {"groups": GROUPS, "every": "D"}], ids=["steps", "totals"])
def test_later_rows_do_not_change_forecast(model, frame, options, stuck, seed):
    rng = np.random.default_rng(seed)
    step_count = 875 + 20 * seed + rng.integers(20)  # around the stuck run and the overflow
    changed = frame.copy()
    changed.iloc[step_count:] *= rng.lognormal(0, 2, changed[step_count:].shape).astype("f4")
    changed.iloc[step_count:, seed] = frame.iloc[step_count - 1, seed]
    options = options | {"level": 90, "stuck": stuck}
    table = model.backtest(changed, start=step_count - 14, stride=7, **options)
    expected = model.predict(frame[:step_count], **options)
    assert_tables_close(table[table.origin == frame.index[step_count - 1]], expected)


@parametrize_methods
def test_units_change_only_scale_of_result(model, rescaled, frame, method):
    factor, rescaled_model = rescaled
    actual = METHODS[method](rescaled_model, frame * factor)
    assert_tables_close(actual, METHODS[method](model, frame), factor, tolerance=1e-2)


@parametrize_methods
def test_sensor_order_does_not_change_result(model, model_of_reversed_sensors, frame, method):
    actual = METHODS[method](model_of_reversed_sensors, frame.iloc[:, [2, 0, 3, 1]])
    assert_tables_close(actual, METHODS[method](model, frame))


@pytest.mark.parametrize("first_row", [1, 13])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"impute", "anomalies"}))
def test_first_row_does_not_change_forecast(model_with_lookback, frame, method, first_row):
    model = model_with_lookback
    actual = METHODS[method](model, frame[first_row:])
    assert_tables_close(actual, METHODS[method](model, frame))


def test_readings_below_minimum_magnitude_are_rejected(frame):
    with pytest.raises(sg.exceptions.DataError, match="below the limit of 1e-09"):
        fit_forecaster("linear", frame[:168] * 1e-14)

import subprocess
import sys

import numpy as np
import pytest

import stgraph as sg
from stgraph.exceptions import (
    DataError,
    DataWarning,
    InsufficientDataError,
    InvalidArgumentError,
    NotFittedError,
    SchemaMismatchError,
    StgraphError,
    UnsupportedOperationError,
)
from tests.helpers import MyNet, fit_forecaster, make_wide_frame, replace_values

PREDICT_SCRIPT = """
import sys
import stgraph as sg
signal = sg.simulate(sensors=6, days=2, freq="h")
sg.Forecaster.load(sys.argv[1]).predict(signal, level=90)
print([name for name in sys.modules if name.startswith(("stgraph.training", "stgraph.forecasting.fit"))])
"""


def test_predict_columns_and_repr(traffic, fitted_model):
    expected = ["time", "sensor", "variable", "step", "forecast", "lower_90", "upper_90"]
    assert list(fitted_model.predict(traffic, level=90)) == [*expected, "status"]
    assert "fitted on 6 sensors" in repr(fitted_model)
    assert len(fitted_model.history) >= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "atgrpah"}, "Did you mean 'atgraph'"),
        ({"model": MyNet, "hiden": 3}, "Did you mean 'hidden'"),
        ({"model": "gru", "windw": 3}, "Did you mean 'window'"),
        ({"strategy": "recursve"}, "Did you mean 'recursive'"),
        ({"horizon": 0}, "horizon must be"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        sg.Forecaster(**arguments)


@pytest.mark.parametrize(
    ("call", "error_class", "message"),
    [
        (lambda s: sg.Forecaster().fit(s, epoch=1), InvalidArgumentError, "Did you mean 'epochs'"),
        (lambda s: sg.Forecaster().fit(s[:20]), InsufficientDataError, "has 20 steps.*at least 36"),
        (lambda s: sg.Forecaster().fit(s.to_frame() * np.nan), DataError, "no reading"),
        (lambda s: sg.Forecaster("rgst").fit(s.to_frame()), StgraphError, "grid="),
        (lambda s: sg.Forecaster(target_sensors="s9").fit(s), StgraphError, "Unknown sensor 's9'"),
        (lambda s: sg.Forecaster().predict(s), NotFittedError, "not fitted"),
        (
            lambda s: sg.Forecaster("last").fit(s, validation=0).predict(s, level=90),
            UnsupportedOperationError,
            "level=90.*validation > 0",
        ),
    ],
)
def test_fit_errors_are_typed_and_name_cause(traffic, call, error_class, message):
    with pytest.raises(error_class, match=message) as error:
        call(traffic)
    assert isinstance(error.value, ValueError)


@pytest.mark.parametrize(
    ("call", "error_class", "message"),
    [
        (lambda m, s: m.predict(s.resample("2h")), SchemaMismatchError, "of 'h'.*steps of '2h'"),
        (lambda m, s: m.predict(s[:4]), InsufficientDataError, "has 4 steps.*reads 6"),
        (lambda m, s: m.predict(s, level=0.9), InvalidArgumentError, "percentage"),
        (lambda m, s: m.evaluate(s[:300]), InsufficientDataError, "pass later data, or start="),
    ],
)
def test_prediction_errors_are_typed_and_name_cause(
    traffic, fitted_model, call, error_class, message
):
    with pytest.raises(error_class, match=message):
        call(fitted_model, traffic)


def test_warnings_point_at_calling_line(traffic):
    signal = replace_values(traffic, np.s_[:, 0], np.nan)
    with pytest.warns(DataWarning) as records:
        sg.Forecaster("last").fit(signal, validation=0).predict(signal)
    assert [record.filename for record in records] == [__file__] * 2


@pytest.mark.slow
def test_predict_does_not_import_training(fitted_model, tmp_path):
    fitted_model.save(tmp_path / "model")
    command = [sys.executable, "-c", PREDICT_SCRIPT, tmp_path / "model"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("role", "message"),
    [("known", "'a' has no value from 2024-01-17 01:00"), ("past", "needs the input 'a'")],
)
def test_truncated_input_is_named(traffic, role, message):
    frame = traffic.to_frame()
    covariates = make_wide_frame(np.ones((385, 1)))
    model = fit_forecaster("mlp", frame[:300], fit={"covariates": covariates, role: "a"})
    with pytest.raises(DataError, match=message):
        model.predict(frame)


def test_long_table_holds_inputs_per_sensor(traffic):
    offers = np.random.default_rng(0).choice(["none", "half"], 384 * 6)
    table = traffic.to_frame(long=True).assign(offer=offers)
    table["value"] += 50 * (table.offer == "half")
    options = {"sensor": "sensor", "known": "offer"}
    model = fit_forecaster("linear", table[:1800], fit=options, profile=True)
    forecast = model.predict(table[:2100], covariates=table[2100:].drop(columns="value"))
    assert np.nanmean(np.abs(forecast.forecast - table.value[2100:2118].to_numpy())) < 15

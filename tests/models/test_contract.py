"""The contract of every model name.

The default run has one round trip per model, and the other checks for two models. The remaining
cases are marked slow.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.transforms import CalendarChannels, FillGaps, ZScore
from stgraph.utils.optional_imports import CHRONOS, LIGHTGBM
from tests.helpers import (
    MyNet,
    assert_forecasts_close,
    fit_forecaster,
    make_wide_frame,
    replace_values,
)

MODELS = sg.list_models()
MODEL_TABLE_PATH = Path(__file__).parents[2] / "docs/reference/models.md"
LEARNED_MODELS = MODELS.index.drop(["last", "seasonal", "ha", "linear", "arima", "chronos-2"])
SLOW_CONVERGING_MODELS = [
    "lstm-aed",
    "bilstm",
    "rgst",
    "rgst-g",
    "rgst-cg",
    "convlstm",
    "deepar",
    "dcrnn",
]
DEFAULT_PIPELINE = (
    "ScaleInputs KnownEffects CalendarEffects DampOutliers RecurringDates Profile Season "
    "LocalScale FillGaps Persistence"
)
# The other models have the default pipeline and CalendarChannels.
EXPECTED_PIPELINES = {
    **dict.fromkeys(["atgraph", "mtgnn", "stid", "staeformer"], DEFAULT_PIPELINE),
    **dict.fromkeys(["last", "seasonal", "ha", "chronos-2"], "ScaleInputs FillGaps"),
    "lagmixer": f"{DEFAULT_PIPELINE} LevelChannels",
    "linear": "ScaleInputs KnownEffects ZScore FillGaps LinearBaseline",
    "arima": "ScaleInputs ZScore FillGaps",
    "hcp": "ScaleInputs FillGaps CalendarChannels",
    "lightgbm": "ScaleInputs Profile SeasonalAverage LocalScale FillGaps SeasonalLags",
}


def parametrize_models(names=MODELS.index, fast_names=("atgraph", "last")):
    """Parametrize a test by model name, and mark all but `fast_names` as slow."""
    cases = [
        pytest.param(name, marks=() if name in fast_names else pytest.mark.slow) for name in names
    ]
    return pytest.mark.parametrize("name", cases)


@pytest.fixture
def fit_model(request):
    """`fit_forecaster`, which skips a model without its package and downloads no weights."""

    def fit_or_skip(name, *arguments, **options):
        for dependency in CHRONOS, LIGHTGBM:
            if MODELS.needs[name] == dependency.package:
                pytest.importorskip(dependency.module)
        if name == "chronos-2":
            options["weights"] = request.getfixturevalue("tiny_chronos")
        return fit_forecaster(name, *arguments, **options)

    return fit_or_skip


@pytest.mark.parametrize("name", MODELS.index)
def test_fit_predict_save_and_load(name, traffic, tmp_path, fit_model):
    model = fit_model(name, traffic[:100], 1, {"validation": 0})
    expected_pipeline = EXPECTED_PIPELINES.get(name, f"{DEFAULT_PIPELINE} CalendarChannels")
    assert [type(item).__name__ for item in model.transforms] == expected_pipeline.split()
    forecast = model.predict(traffic[:120])
    assert np.isfinite(forecast.forecast).sum() == 3 * 6
    model.save(tmp_path / "model")
    loaded_model = sg.Forecaster.load(tmp_path / "model")
    for restored_model in loaded_model, pickle.loads(pickle.dumps(model)):
        restored_forecast = restored_model.predict(traffic[:120])
        pd.testing.assert_frame_equal(restored_forecast, forecast, check_exact=True)


@parametrize_models(fast_names=("atgraph", "hcp", "lightgbm"))
def test_state_dict_transfers_network_to_another_fit(name, traffic, fit_model):
    source = fit_model(name, traffic[:100], 1, {"validation": 0})
    target = fit_model(name, traffic[100:200], 1, {"validation": 0, "seed": 1})
    batch = source.batch(traffic, count=2)
    target.network(batch)  # fills any cache
    target.network.load_state_dict(source.network.state_dict())
    torch.testing.assert_close(target.network(batch), source.network(batch), rtol=0, atol=0)


@parametrize_models(MODELS.index.drop(["lightgbm", "chronos-2"]), fast_names=("mtgnn",))
def test_exported_program_matches_network(name, traffic, fit_model):
    model = fit_model(name, traffic[:100], 1, {"validation": 0})
    batch = model.batch(traffic, count=2)
    exported = torch.export.export(model.network, (batch,)).module()
    torch.testing.assert_close(exported(batch), model.network(batch), rtol=1e-4, atol=1e-4)


@parametrize_models()
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_intervals_agree_between_predict_backtest_and_load(
    name, preset, traffic, tmp_path, fit_model
):
    levels = [60, 80, 90]
    signal = replace_values(traffic, np.s_[326:335, 1], np.nan)  # a gap that spans the origin
    model = fit_model(name, signal[:300], preset=preset)
    forecast = model.predict(signal[:330], level=levels)
    assert len(forecast) == 3 * 6
    assert forecast.time.min() == signal.times[330]
    quantiles = forecast[
        ["lower_90", "lower_80", "lower_60", "forecast", "upper_60", "upper_80", "upper_90"]
    ]
    assert np.isfinite(quantiles).all(axis=None)
    assert (np.diff(quantiles, prepend=0) >= 0).all()

    backtest = model.backtest(signal, level=levels)
    assert_forecasts_close(backtest[backtest.origin == signal.times[329]], forecast, 1e-3)
    model.save(tmp_path / "model")
    for forecaster in model, sg.Forecaster.load(tmp_path / "model"):
        pd.testing.assert_frame_equal(
            forecaster.predict(signal[:330], level=levels), forecast, check_exact=True
        )
    assert np.isfinite(model.predict(replace_values(signal, np.s_[:], np.nan)).forecast).all()


@parametrize_models(fast_names=("atgraph", "ha"))
def test_unseen_sensor_support_matches_manual(name, traffic, fit_model):
    table_row = next(
        line
        for line in MODEL_TABLE_PATH.read_text("utf-8").splitlines()
        if line.startswith("|") and f"`{name}`" in line.partition(" | ")[0]
    )
    model = fit_model(name, traffic[:100].select(traffic.sensors[:5]), 1, {"validation": 0})
    if table_row.endswith("| No |"):
        with pytest.raises(ValueError, match="'s5'.*update"):
            model.predict(traffic[:120])
        model.update(traffic[:120], max_steps=1, validation=0, progress=False)
    assert np.isfinite(model.predict(traffic[:120]).query("sensor == 's5'").forecast).sum() == 3


@parametrize_models()
@pytest.mark.parametrize(
    ("sensor_count", "window", "horizon"), [(1, 12, 14), (2, 3, 1), (4, 48, 6), (2, 1, [2, 4])]
)
@pytest.mark.filterwarnings("ignore:.*sensors? 'd'")
def test_unusual_shapes_without_graph(name, sensor_count, window, horizon, fit_model):
    frame = make_wide_frame(np.random.default_rng(0).normal(size=(130, sensor_count)))
    frame.iloc[:70, 1:2] = np.nan  # sensor b starts late
    frame.iloc[:, 2:3] = 5.0  # sensor c is constant
    frame.iloc[:, 3:] = np.nan  # sensor d has no reading
    grid = pd.DataFrame({"sensor": frame.columns, "row": 0, "col": range(sensor_count)})
    signal = sg.Signal.from_frame(frame, grid=grid).with_graph(None)
    model = fit_model(name, signal, steps=1, window=window, horizon=horizon)
    forecast = model.predict(signal, level=80)
    expected_steps = horizon if isinstance(horizon, list) else [*range(1, horizon + 1)]
    assert list(forecast.step.unique()) == expected_steps
    assert forecast.sensor.nunique() == sensor_count
    values = forecast.drop(columns="status").iloc[:, 4:]
    assert np.isfinite(values[forecast.sensor != "d"]).all(axis=None)
    assert values[forecast.sensor == "d"].isna().all(axis=None)


@parametrize_models()
def test_covariate_use_matches_list_models(name, traffic, fit_model):
    rng = np.random.default_rng(0)
    frame = traffic.to_frame(long=True)
    frame["second"] = frame.value * 2 + rng.normal(size=len(frame))
    covariates = pd.DataFrame(
        {"wind": rng.normal(size=384), "fair": rng.normal(size=384)}, traffic.times
    )
    frame["value"] += covariates.fair.to_numpy().repeat(6)
    grid = pd.DataFrame(traffic.grid, traffic.sensors, ["row", "col"])

    def read_signal(covariates):
        return sg.Signal.from_frame(
            frame, sensor="sensor", past="wind", known="fair", covariates=covariates, grid=grid
        )[:350]

    model = fit_model(name, read_signal(covariates))
    forecast = model.predict(read_signal(covariates))
    assert list(forecast.variable.unique()) == ["value", "second"]

    def is_sensitive_to(column, steps):
        perturbed = covariates.copy()
        perturbed.loc[perturbed.index[steps], column] += 3
        return not model.predict(read_signal(perturbed)).equals(forecast)

    assert is_sensitive_to("wind", np.s_[344:350]) == MODELS.loc[name, "past"]
    assert is_sensitive_to("fair", np.s_[350:]) == MODELS.loc[name, "known"]
    assert not is_sensitive_to("wind", np.s_[350:])


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("lightgbm", "lightgbm", "lightgbm"), ("chronos-2", "chronos", "chronos-forecasting")],
)
def test_missing_dependency_error_gives_install_command(
    name, module, package, traffic, monkeypatch
):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        fit_forecaster(name, traffic)


@pytest.fixture(scope="module")
def flows(data_directory):
    directory = data_directory / "england-flow"
    signal = sg.read(directory / "readings.parquet", graph=directory / "edges.csv")[1000:5000]
    frame = signal.select(signal.sensors[:6]).to_frame()
    grid = pd.DataFrame(np.indices((2, 3)).reshape(2, -1).T, frame.columns, ["row", "col"])
    return sg.Signal.from_frame(frame, grid=grid, graph=signal.graph.select(list(frame)))


@pytest.fixture(scope="module")
def last_value_error(flows):
    return fit_forecaster("last", flows[:3400], horizon=12).evaluate(flows).mae[0]


def compute_network_error(fit_function, model, flows, **options):
    """Return the MAE without the default transforms, which forecast well with any network."""
    transforms = [ZScore(), FillGaps(), CalendarChannels(("clock",))]
    forecaster = fit_function(model, flows[:3400], horizon=12, transforms=transforms, **options)
    return forecaster.evaluate(flows).mae[0]


@parametrize_models(LEARNED_MODELS)
def test_network_beats_last_value_on_real_traffic(name, flows, last_value_error, fit_model):
    options = {"steps": 80 if name in SLOW_CONVERGING_MODELS else 30}
    if name == "lightgbm":
        options = {"trees": 20, "max_rows": 20_000}
    assert compute_network_error(fit_model, name, flows, **options) < last_value_error


class ConstantNetwork(MyNet):
    def forward(self, batch):
        return super().forward(batch._replace(x=0 * batch.x))


def test_constant_network_loses_to_last_value(flows, last_value_error):
    error = compute_network_error(fit_forecaster, ConstantNetwork, flows, steps=30)
    assert error > 1.2 * last_value_error


@pytest.mark.slow
@pytest.mark.parametrize("model", [ConstantNetwork, "linear"])
def test_transforms_beat_last_value_on_real_traffic(model, flows, last_value_error):
    forecaster = fit_forecaster(model, flows[:3400], 20, horizon=12)
    assert forecaster.evaluate(flows).mae[0] < last_value_error

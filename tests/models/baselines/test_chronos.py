import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from tests.helpers import replace_values

chronos = pytest.importorskip("chronos")

QUANTILE_COLUMNS = ["lower_80", "forecast", "upper_80"]
QUANTILE_LEVELS = [0.1, 0.5, 0.9]


@pytest.fixture(scope="module")
def signal():
    """A simulated signal that is far from zero and has a gap."""
    signal = sg.simulate(sensors=3, days=8, freq="h", outages=0)
    signal = replace_values(signal, np.s_[:], signal.values + 5000)
    return replace_values(signal, np.s_[150:160, 1], np.nan)


def predict_quantiles(model, signal):
    """Return `[sensor, step, quantile]`."""
    forecast = model.predict(signal, level=80).set_index("sensor")
    return np.stack([forecast.loc[sensor, QUANTILE_COLUMNS] for sensor in signal.sensors])


def predict_reference(weights, inputs, **options):
    """Return `[sensor, step, quantile]` from the `chronos` package."""
    pipeline = chronos.BaseChronosPipeline.from_pretrained(weights)
    quantiles, _ = pipeline.predict_quantiles(inputs, 5, QUANTILE_LEVELS, **options)
    return np.stack(list(quantiles)).reshape(-1, 5, 3)


def split_series(signal):
    return list(torch.tensor(signal.values[..., 0]).T)


@pytest.mark.parametrize(
    "weights", [None, pytest.param("amazon/chronos-bolt-small", marks=pytest.mark.pretrained)]
)
def test_quantiles_match_package(weights, signal, tiny_chronos, tmp_path):
    weights = weights or tiny_chronos
    model = sg.Forecaster("chronos-2", horizon=5, weights=weights).fit(signal[:100], validation=0)
    model.save(tmp_path / "model")
    expected = predict_reference(weights, split_series(signal))
    for forecaster in model, sg.Forecaster.load(tmp_path / "model"):
        np.testing.assert_allclose(predict_quantiles(forecaster, signal), expected, atol=0.01)
    assert (tmp_path / "model").stat().st_size < 30_000
    assert not model.network.state_dict()


def test_lookback_horizon_and_joint_are_passed_to_package(signal, tiny_chronos):
    model = sg.Forecaster(
        "chronos-2", horizon=[2, 5], lookback=48, joint=True, weights=tiny_chronos
    )
    series = split_series(signal[-48:])
    expected = predict_reference(tiny_chronos, series, cross_learning=True)[:, [1, 4]]
    np.testing.assert_allclose(predict_quantiles(model.fit(signal), signal), expected, atol=0.01)
    assert np.abs(predict_reference(tiny_chronos, series)[:, [1, 4]] - expected).max() > 0.1


def test_covariates_are_passed_to_package_in_their_roles(signal, tiny_chronos):
    rng = np.random.default_rng(0)
    price, queue = rng.normal(9, 3, (2, 192, 3))
    fair, wind = rng.normal(9, 3, (2, 192))
    wide_frame = signal.to_frame().ffill()
    long_frame = wide_frame.stack().rename("flow").rename_axis(["time", "sensor"]).reset_index()
    long_frame = long_frame.assign(price=price.ravel(), queue=queue.ravel())
    long_frame.loc[long_frame.time >= signal.times[187], "flow"] = np.nan
    covariates = pd.DataFrame({"fair": fair, "wind": wind}, signal.times)
    roles = {"targets": "flow", "known": ["price", "fair"], "past": ["queue", "wind"]}
    signal = sg.read(long_frame, sensor="sensor", covariates=covariates, **roles)[:187]
    tasks = []
    for index, sensor in enumerate(signal.sensors):
        known = {"price": price[:, index], "fair": fair}
        past = known | {"queue": queue[:, index], "wind": wind}
        tasks.append(
            {
                "target": wide_frame[sensor].to_numpy()[:187].copy(),
                "past_covariates": {name: values[:187] for name, values in past.items()},
                "future_covariates": {name: values[187:] for name, values in known.items()},
            }
        )
    model = sg.Forecaster("chronos-2", horizon=5, weights=tiny_chronos).fit(signal)
    quantiles = predict_quantiles(model, signal)
    np.testing.assert_allclose(quantiles, predict_reference(tiny_chronos, tasks), atol=0.01)
    past_only_tasks = [task | {"future_covariates": {}} for task in tasks]
    assert np.abs(quantiles - predict_reference(tiny_chronos, past_only_tasks)).max() > 0.1


def test_fit_runs_no_forecast(signal, tiny_chronos, monkeypatch):
    monkeypatch.delattr(chronos.Chronos2Pipeline, "predict")
    model = sg.Forecaster("chronos-2", weights=tiny_chronos).fit(signal, time_limit=5)
    assert model.history.empty


def test_pickled_weights_are_rejected(signal, tiny_chronos, tmp_path):
    shutil.copy(tiny_chronos / "config.json", tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(sg.exceptions.InvalidArgumentError, match="model.safetensors"):
        sg.Forecaster("chronos-2", weights=tmp_path).fit(signal)


def test_bounds_beyond_last_quantile_follow_normal_tail(signal, tiny_chronos):
    model = sg.Forecaster("chronos-2", horizon=5, weights=tiny_chronos).fit(signal, validation=0)
    rows = model.predict(signal, level=[90, 99])
    ratio = (rows.upper_99 - rows.lower_99) / (rows.upper_90 - rows.lower_90)
    np.testing.assert_allclose(ratio, 2.576 / 1.645, rtol=0.01)

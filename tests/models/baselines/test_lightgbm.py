import ctypes
import types

import pytest

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame

lightgbm = pytest.importorskip("lightgbm")


def test_trees_beat_linear_regression_on_logistic_map():
    values = [0.3]
    for _ in range(1500):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    frame = make_wide_frame(values)

    def compute_error(name, **options):
        return fit_forecaster(name, frame[:1200], horizon=1, **options).evaluate(frame).mae[0]

    tree_error = compute_error("lightgbm", transforms=[sg.transforms.FillGaps()], min_leaf_rows=10)
    assert tree_error < compute_error("linear") / 2


def test_seed_determines_forecast(traffic):
    def predict_with_seed(seed):
        model = fit_forecaster("lightgbm", traffic, fit={"seed": seed, "validation": 0}, trees=5)
        return model.predict(traffic)

    forecast = predict_with_seed(0)
    assert forecast.equals(predict_with_seed(0))
    assert not forecast.equals(predict_with_seed(1))


def test_trees_are_saved_as_text_and_not_exported(traffic, tmp_path):
    model = fit_forecaster("lightgbm", traffic, fit={"validation": 0}, trees=5)
    model.save(tmp_path / "model")
    assert b"split_feature=" in (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match="ONNX"):
        model.export_onnx(tmp_path / "model.onnx", traffic)


def test_time_limit_stops_boosting(traffic):
    with pytest.warns(sg.exceptions.FitWarning, match="stopped boosting early"):
        model = fit_forecaster("lightgbm", traffic, fit={"time_limit": 1e-3})
    assert model.network.boosters[0].num_trees() == 1


def test_error_of_lightgbm_has_stgraph_type(traffic):
    with pytest.raises(sg.exceptions.InvalidArgumentError, match="'objective': 'poisson'"):
        fit_forecaster("lightgbm", traffic, objective="poisson")  # the residuals are signed


def test_lightgbm_has_one_thread_on_macos_and_limit_is_restored(traffic, tmp_path, monkeypatch):
    def get_thread_limit():
        limit = ctypes.c_int()
        lightgbm.basic._LIB.LGBM_GetMaxThreads(ctypes.byref(limit))
        return limit.value

    def record_limit(name):
        method = getattr(lightgbm.Booster, name)

        def call_method(*args, **kwargs):
            limits.add((name, get_thread_limit()))
            return method(*args, **kwargs)

        monkeypatch.setattr(lightgbm.Booster, name, call_method)

    limits = set()
    method_names = "__init__", "update", "predict"
    for name in method_names:
        record_limit(name)
    macos = types.SimpleNamespace(platform="darwin")
    monkeypatch.setattr("stgraph.models.baselines.lightgbm.sys", macos)
    fit_forecaster("lightgbm", traffic, fit={"validation": 0}, trees=2).save(tmp_path / "model")
    sg.Forecaster.load(tmp_path / "model").predict(traffic)
    assert limits == {(name, 1) for name in method_names}
    assert get_thread_limit() == -1

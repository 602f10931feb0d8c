"""The list of transforms, through the public interface."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stgraph as sg
from stgraph.data.gap_filling import fill_gaps
from stgraph.transforms import FillGaps, Profile, Season, Transform, ZScore
from tests.helpers import (
    MyNet,
    assert_forecasts_close,
    fit_forecaster,
    make_wide_frame,
    replace_values,
)


class LogChange(NamedTuple):
    offset: float

    def apply(self, y):
        return (y + self.offset).log()

    def invert(self, y):
        return y.exp() - self.offset


class Log(Transform):
    def __init__(self, offset=1.0):
        super().__init__()
        self.offset = offset

    def fit(self, rows):
        return self(rows)[0]

    def forward(self, window):
        change = LogChange(self.offset)
        return window.replace(readings=change.apply(window.readings)), change


def list_transform_names(model):
    return [type(transform).__name__ for transform in model.transforms]


def test_user_transform_is_applied_inverted_and_saved(tmp_path):
    frame = make_wide_frame(np.exp(np.arange(200) / 20) - 2)
    model = fit_forecaster("last", frame, transforms=[Log(2.0), ZScore()])
    x = model.batch(frame).x.flatten()
    torch.testing.assert_close(x.diff(), x.diff().mean().expand(5), rtol=1e-3, atol=0)
    np.testing.assert_allclose(model.predict(frame).forecast, frame.a.iloc[-1], rtol=1e-4)
    model.save(tmp_path / "model")
    with pytest.raises(sg.exceptions.ModelFileError, match=r"transforms=\[Log\]"):
        sg.Forecaster.load(tmp_path / "model")
    loaded = sg.Forecaster.load(tmp_path / "model", transforms=[Log])
    assert_forecasts_close(loaded.predict(frame), model.predict(frame), 0)


def test_edited_list_does_not_change_original_model(traffic, fitted_model):
    expected = fitted_model.predict(traffic)
    transforms = [item for item in fitted_model.transforms if not isinstance(item, Season)]
    other_model = fit_forecaster("atgraph", traffic, transforms=transforms)
    assert "Season" not in list_transform_names(other_model)
    assert np.isfinite(other_model.predict(traffic).forecast).all()
    assert fitted_model.predict(traffic).equals(expected)


def test_str_shows_transforms_in_order_with_findings(fitted_model):
    text = str(fitted_model)
    offsets = [text.index(f". {name}(") for name in list_transform_names(fitted_model)]
    assert offsets == sorted(offsets)
    assert "7 days" in text
    assert "median" in text
    assert "\n" not in repr(fitted_model)


def test_keywords_edit_preset_transforms():
    assert list_transform_names(sg.Forecaster(MyNet))[:-1] == list_transform_names(sg.Forecaster())
    model = sg.Forecaster(profile=False, anchor=False, scaler="minmax")
    assert list_transform_names(model) == ["ScaleInputs", "DampOutliers", "MinMax", "FillGaps"]
    assert "Profile" in list_transform_names(sg.Forecaster("linear", profile=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transforms": [ZScore]}, "instances"),
        ({"transforms": [Profile()], "scaler": "none"}, "edit the list"),
        ({"transforms": [Season()]}, r"Profile\(\) before"),
        ({"lookback": 3}, "less than window"),
        ({"horizon": 10**9}, "above the limit"),
    ],
)
def test_invalid_options_are_named(traffic, options, message):
    with pytest.raises(sg.exceptions.StgraphError, match=message):
        fit_forecaster("mlp", traffic, **options)


def test_spec_names_every_channel(traffic):
    class SpecRecorder(MyNet):
        def __init__(self, spec):
            super().__init__(spec)
            self.channel_names = spec.channels

    covariates = pd.DataFrame(
        {"rain": np.arange(384) % 2, "event": ["fair", "quiet", "quiet"] * 128}, traffic.times
    )
    signal = sg.read(traffic.to_frame(), covariates=covariates, past="rain", known="event")
    model = fit_forecaster(SpecRecorder, signal)
    x = model.batch(signal).x[0, :, 0]
    channels = dict(zip(model.network.channel_names, x.T.tolist(), strict=True))
    assert model.network.channel_names[0] == "value"
    assert channels["rain"] == [1, 0, 1, 0, 1, 0]
    assert channels["event=fair"] == [1, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("lookback", [6, 60])
def test_steps_before_lookback_are_not_read(traffic, lookback):
    signal = replace_values(traffic, np.s_[-lookback - 3 : 3 - lookback, 0], np.nan)
    model = fit_forecaster("atgraph", signal[:300], lookback=lookback)
    expected = model.predict(signal, level=90)
    changed_before = replace_values(signal, np.s_[:-lookback], 1.0)
    assert_forecasts_close(model.predict(changed_before, level=90), expected, 0)
    assert_forecasts_close(model.predict(signal[-lookback:], level=90), expected)
    if lookback == 6:
        changed_within = replace_values(signal, np.s_[: -lookback + 4], 1.0)
        assert not model.predict(changed_within).equals(model.predict(signal))


def test_default_network_is_temporal_and_node_adaptive(fitted_model):
    for layer in fitted_model.network.layers:
        assert min(layer.time.kernel_sizes) > 1
        assert layer.space.adapt is not None


@given(st.lists(st.floats(-9, 9) | st.just(np.nan), min_size=1, max_size=40), st.floats(0.3, 1))
def test_gaps_are_filled_by_exponential_smoothing(values, alpha):
    values = np.array([1.0, *values, 2.0], "f4")
    frame = make_wide_frame(np.r_[np.ones(50), values, 0])
    model = sg.Forecaster("last", window=len(values), horizon=1, transforms=[FillGaps(alpha)])
    x = model.fit(frame, validation=0).batch(frame).x.flatten()
    np.testing.assert_allclose(
        x, fill_gaps(values[:, None], 0, len(values), alpha).ravel(), atol=1e-4
    )

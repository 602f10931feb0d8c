import numpy as np
import torch

from stgraph.transforms import FillGaps, LevelChannels, LocalScale, Profile
from tests.helpers import fit_forecaster, make_wide_frame


def test_channels_restore_level_and_scale_in_training_units():
    hours = np.arange(24 * 14)[:, None]
    noise = np.random.default_rng(0).normal(size=(len(hours), 2))
    frame = make_wide_frame(np.array([60, 600]) * (2 + np.sin(hours * np.pi / 12) + 0.1 * noise))
    transforms = [Profile(), LocalScale(), FillGaps(), LevelChannels()]
    model = fit_forecaster("last", frame, transforms=transforms, fit={"validation": 0})
    deviation, log_scale, level, usual_level = model.batch(frame).x[0].unbind(2)
    centered = frame - frame.mean()
    expected = (centered / centered.abs().mean()).to_numpy()[-9:-3]
    np.testing.assert_allclose(level, expected, atol=1e-3)
    torch.testing.assert_close(deviation * log_scale.exp(), level - usual_level)


def test_channels_of_constant_series_are_zero():
    frame = make_wide_frame(np.full((100, 1), 0.1))
    model = fit_forecaster("last", frame, transforms=[LevelChannels()], fit={"validation": 0})
    assert not model.batch(frame + 5).x[..., 1:].any()

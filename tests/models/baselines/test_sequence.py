import pytest
import torch

import stgraph as sg
from tests.models.helpers import SPEC, compute_dependency_mask


@pytest.mark.parametrize(
    "name", ["MLP", "LSTM", "GRU", "CNN", "TCN", "BiLSTM", "NBeats", "NHiTS", "DeepAR"]
)
def test_forecast_depends_on_whole_window_and_no_other_sensor(name):
    expected = torch.eye(4).bool()[:, None].expand(4, 12, 4)
    assert torch.equal(compute_dependency_mask(getattr(sg.models, name)(SPEC)), expected)


def test_recurrent_baselines_use_their_rnn_class():
    assert isinstance(sg.models.LSTM(SPEC).module.rnn, torch.nn.LSTM)
    assert isinstance(sg.models.GRU(SPEC).module.rnn, torch.nn.GRU)

import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import UnsupportedOperationError
from tests.helpers import MyNet, fit_forecaster, make_wide_frame


class NetworkWithHookNames(MyNet):
    """Its submodules have the names of optional methods."""

    def __init__(self, spec):
        super().__init__(spec)
        for name in "attention", "edge_attention", "adjacency", "estimate", "loss", "sample":
            self.add_module(name, torch.nn.Linear(2, 2))


def test_edge_attention_sums_to_one_per_target(traffic, fitted_model):
    np.testing.assert_allclose(
        fitted_model.attention(traffic).groupby("target").weight.sum(), 1, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "steps"), [("rgst", np.s_[295:300]), ("lstm-aed", np.s_[300:303])]
)
def test_temporal_attention_is_labeled_and_sums_to_one(traffic, name, steps):
    weights = fit_forecaster(name, traffic).attention(traffic[:300])
    assert list(weights.index) == list(traffic.times[steps])
    assert weights.columns[0] == traffic.times[294]
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)


def test_submodule_is_never_called_as_hook(traffic):
    model = fit_forecaster(NetworkWithHookNames, traffic, loss="mse")
    assert model.sample(traffic, 2).forecast.notna().all()
    with pytest.raises(UnsupportedOperationError, match="has no attention"):
        model.attention(traffic)
    with pytest.raises(UnsupportedOperationError, match="learns no graph"):
        model.learned_graph()


def test_batch_marks_holidays_of_country():
    frame = make_wide_frame(np.arange(60), "D", "2024-11-01")
    model = sg.Forecaster("lstm-aed", preset="paper", window=1, horizon=1)
    model.fit(frame, country="GB", max_steps=1, progress=False)
    batch = model.batch(frame[:"2024-12-27"], count=4)  # origins on the 23rd to the 26th
    assert batch.x[:, 0, 0, 1].tolist() == [1, 1, 0, 0]
    assert batch.known.flatten().tolist() == [1, 0, 0, 1]

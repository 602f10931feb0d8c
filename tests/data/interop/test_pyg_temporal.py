"""These tests run against the installed PyG Temporal."""

import sys

import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataError, MissingDependencyError

SERIES = np.random.default_rng(0).normal(size=(20, 3)).astype("f4")
FEATURES = [SERIES[start : start + 4].T for start in range(16)]
TARGETS = SERIES[4:]


@pytest.fixture(scope="module")
def pygt():
    return sg.import_pygt()


def make_temporal_signal(pygt, features=FEATURES, targets=TARGETS, **additional_features):
    return pygt.signal.StaticGraphTemporalSignal(
        np.array([[0], [1]]), np.ones(1), features, list(targets), **additional_features
    )


def test_round_trip(pygt, traffic):
    temporal_signal = traffic.to_pygt(window=4, horizon=2)
    assert isinstance(temporal_signal, pygt.signal.StaticGraphTemporalSignal)
    assert "torch_sparse" not in sys.modules
    assert torch.equal(temporal_signal[5:][2].x, traffic.windows(4, 2)[7].x)
    restored = sg.Signal.from_pygt(temporal_signal)
    np.testing.assert_array_equal(restored.values[4:], traffic.values[4:])
    assert torch.equal(restored.graph.edge_index, traffic.graph.edge_index)


def test_from_pygt_accepts_node_by_lag_features(pygt):
    signal = sg.Signal.from_pygt(make_temporal_signal(pygt))
    np.testing.assert_array_equal(signal.values[..., 0], SERIES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": FEATURES[::-1]}, "not lags"),
        ({"targets": -TARGETS}, "not the next"),
        ({"rain": FEATURES}, "rain"),
    ],
)
def test_from_pygt_rejects_snapshots_that_are_not_one_series(pygt, arguments, message):
    with pytest.raises(DataError, match=message):
        sg.Signal.from_pygt(make_temporal_signal(pygt, **arguments))


def test_from_pygt_rejects_static_features(pygt):
    static_signal = pygt.signal.DynamicGraphStaticSignal([None], [None], FEATURES[0], [TARGETS[0]])
    with pytest.raises(DataError, match="DynamicGraphStaticSignal"):
        sg.Signal.from_pygt(static_signal)


@pytest.mark.parametrize("layer_name", ["GConvGRU", "A3TGCN"])
def test_pygt_split_and_layers_accept_signal(pygt, traffic, layer_name):
    snapshots = traffic[:12] if layer_name == "GConvGRU" else traffic[:12].windows(3, 1)
    train_snapshots, test_snapshots = pygt.signal.temporal_signal_split(snapshots, 0.8)
    layer = getattr(pygt.nn.recurrent, layer_name)(1, 4, 3)
    head = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.1)
    losses = []
    for _ in range(3):
        loss = 0
        for snapshot in train_snapshots:
            prediction = head(layer(snapshot.x, snapshot.edge_index, snapshot.edge_attr))
            loss += (prediction - snapshot.y).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert test_snapshots.snapshot_count > 0


def test_missing_package_error_gives_install_command(monkeypatch, traffic):
    monkeypatch.delitem(sys.modules, "torch_geometric_temporal", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(MissingDependencyError, match="pip install --no-deps"):
        traffic.to_pygt()

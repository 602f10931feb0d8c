"""Dynamic graphs, whose edge table has a `time` column."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataError, UnsupportedOperationError
from tests.helpers import make_wide_frame

EDGES = pd.DataFrame(
    [
        ("2024-01-01 02:00", "a", "b", 1.0),
        ("2024-01-01 02:00", "b", "c", 0.5),
        ("2024-01-01 03:00", "a", "b", 1.0),
        ("2024-01-01 03:00", "b", "c", 0.5),
        ("2024-01-01 04:30", "c", "a", 0.2),
        ("2024-01-01 07:00", "c", "a", 0.0),
    ],
    columns=["time", "source", "target", "weight"],
)
READINGS = make_wide_frame(np.arange(30).reshape(10, 3))


def list_edges(snapshot):
    return sorted(zip(*snapshot.edge_index.tolist(), snapshot.edge_attr.double().numpy().round(3)))


@pytest.mark.parametrize("time_zone", [None, "Europe/Berlin"])
def test_rows_of_each_time_apply_until_next_time(tmp_path, time_zone):
    EDGES[::-1].to_csv(tmp_path / "edges.csv", index=False)
    signal = sg.read(READINGS.tz_localize(time_zone), graph=tmp_path / "edges.csv")
    first_state = [(0, 1, 1.0), (1, 2, 0.5)]
    second_state = [(2, 0, 0.2)]
    expected = [[]] * 2 + [first_state] * 3 + [second_state] * 2 + [[]] * 2
    assert [list_edges(snapshot) for snapshot in signal] == expected
    assert signal.graph.edge_weight.shape == (3, 3)  # only the changes are stored
    assert list_edges(signal[3:].select(["c", "a"])[2]) == [(0, 1, 0.2)]


def test_frame_round_trip():
    graph = sg.Graph.from_edges(EDGES)
    restored = sg.Graph.from_edges(graph.to_frame()).select(graph.sensors)
    assert restored.times.equals(graph.times)
    assert torch.equal(restored.edge_weight, graph.edge_weight)


def test_at_returns_static_graph():
    graph = sg.Graph.from_edges(EDGES)
    assert graph.at("2024-01-01 05:00").to_frame().source.tolist() == ["c"]


def test_to_pyg_rejects_dynamic_graph():
    with pytest.raises(UnsupportedOperationError, match=r"graph\.at"):
        sg.Graph.from_edges(EDGES).to_pyg()


def test_travel_time_column_is_rejected():
    with pytest.raises(DataError, match="rename it"):
        sg.read(READINGS, graph=pd.DataFrame({"source": ["a"], "target": ["b"], "time": [35]}))


def test_conflicting_weights_at_same_time_are_rejected():
    with pytest.raises(ValueError, match="'a' -> 'b' has two different weights"):
        sg.Graph.from_edges(pd.concat([EDGES, EDGES[:1].assign(weight=0.3)]))


def test_pyg_temporal_round_trip():
    signal = sg.read(READINGS, graph=EDGES)
    temporal_signal = signal.to_pygt(window=2, horizon=1)
    assert isinstance(temporal_signal, sg.import_pygt().signal.DynamicGraphTemporalSignal)
    assert list_edges(temporal_signal[2:][2]) == list_edges(signal[5])
    restored = sg.Signal.from_pygt(temporal_signal)
    np.testing.assert_array_equal(restored.values, signal.values)
    assert list(map(list_edges, restored)) == list(map(list_edges, signal))


@pytest.mark.slow
def test_england_covid_dataset_converts_and_fits(data_directory):
    # The constructor of the loader would download the file.
    loader = object.__new__(sg.import_pygt().dataset.EnglandCovidDatasetLoader)
    compressed_json = (data_directory / "pyg-temporal/england_covid.json.gz").read_bytes()
    loader._dataset = json.loads(gzip.decompress(compressed_json))
    signal = sg.Signal.from_pygt(loader.get_dataset(lags=8))
    assert signal.values.shape == (61, 129, 1)
    assert len(signal.graph.times) == 53
    model = sg.Forecaster(window=8, horizon=1).fit(signal[:49], max_steps=5, progress=False)
    assert np.isfinite(model.evaluate(signal).mae[0])

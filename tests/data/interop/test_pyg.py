import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric import transforms
from torch_geometric.data import Data

import stgraph as sg
from stgraph.exceptions import DataError
from tests.helpers import make_wide_frame

EDGES = pd.DataFrame(
    {"source": ["a", "b"], "target": ["b", "c"], "weight": [0.5, 0.25], "lanes": [2.0, 3.0]}
)
READINGS = make_wide_frame(np.zeros((5, 3)))[["c", "b", "a"]]


def list_endpoints(graph):
    edges = graph.to_frame()
    return sorted(edges.source + edges.target)


def test_round_trip():
    data = sg.Graph.from_edges(EDGES).to_pyg()
    assert data.validate()
    assert data.edge_attr.shape == (2, 1)
    pd.testing.assert_frame_equal(sg.Graph.from_pyg(data).to_frame(), EDGES, check_dtype=False)


def test_to_undirected_keeps_ids_and_features():
    data = transforms.ToUndirected()(sg.Graph.from_edges(EDGES).to_pyg())
    graph = sg.read(READINGS, graph=data).graph
    assert list_endpoints(graph) == ["ab", "ba", "bc", "cb"]
    assert graph.to_frame().query("source == 'c'").lanes.item() == 3


def test_subgraph_keeps_ids():
    data = sg.Graph.from_edges(EDGES).to_pyg().subgraph(torch.tensor([1, 2]))
    assert list_endpoints(sg.Graph.from_pyg(data)) == ["bc"]


def test_transform_that_ignores_weights_requires_unweighted_graph():
    add_two_hop_edges = transforms.TwoHop()
    weighted_data = sg.Graph.from_edges(EDGES).to_pyg()
    with pytest.raises(DataError, match="3 edges but 2 weights"):
        sg.Graph.from_pyg(add_two_hop_edges(weighted_data))
    unweighted_data = sg.Graph.from_edges(EDGES[["source", "target"]]).to_pyg()
    graph = sg.Graph.from_pyg(add_two_hop_edges(unweighted_data))
    assert list_endpoints(graph) == ["ab", "ac", "bc"]


def test_nodes_without_ids_are_matched_by_position():
    data = Data(edge_index=torch.tensor([[0], [1]]), edge_attr=torch.tensor([0.5]), num_nodes=3)
    assert sg.read(READINGS, graph=data).graph.to_frame().values.tolist() == [["c", "b", 0.5]]
    assert list_endpoints(sg.read(READINGS, graph=sg.Graph.from_pyg(data, "abc")).graph) == ["ab"]
    with pytest.raises(DataError, match="3 rows for 2 sensors"):
        sg.read(READINGS[["a", "b"]], graph=data)

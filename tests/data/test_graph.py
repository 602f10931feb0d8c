import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import stgraph as sg
from stgraph.exceptions import DataError, DataWarning
from tests.helpers import make_wide_frame

EDGES = pd.DataFrame({"source": ["c", "a"], "target": ["a", "b"], "weight": [0.5, 2.0]})
READINGS = make_wide_frame(np.ones((4, 3)))
# Sensor b is 1 km from a, and 9 km from c.
COORDINATES = pd.DataFrame({"sensor": list("abc"), "lat": 50.0, "lon": [0, 0.014, 0.14]})


def list_edges(graph):
    return sorted(graph.to_frame().itertuples(index=False, name=None))


def list_endpoints(graph):
    return [edge[:2] for edge in list_edges(graph)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sensors": "aab"}, "duplicates of 'a'"),
        ({"edge_weight": [1.0]}, r"edge_index must have the shape \[2, 1\], got \[2, 2\]"),
        ({"edge_index": [[0, 1], [1, 3]]}, "indices of the 3 sensors, got 3"),
        ({"times": [0, 1, 2]}, r"edge_weight must have the shape \[3, 2\], got \[2\]"),
        ({"times": [1, 0], "edge_weight": np.ones((2, 2))}, "times must be increasing"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(DataError, match=message):
        sg.Graph(**{"sensors": "abc", "edge_index": [[0, 1], [1, 2]]} | arguments)


def test_all_input_formats_give_same_edges(tmp_path):
    matrix = pd.DataFrame([[0, 0.5, 0], [0, 0, 0], [2, 0, 0]], list("cba"), list("bac"))
    EDGES.to_csv(tmp_path / "list.csv", index=False)
    EDGES.to_csv(tmp_path / "headerless.csv", index=False, header=False)
    EDGES.rename(columns=str.upper).to_csv(tmp_path / "semicolons.csv", sep=";", decimal=",")
    matrix.to_csv(tmp_path / "matrix.csv")
    graph = sg.Graph.from_edges(EDGES)
    for source in EDGES, matrix, graph, graph.to_networkx(), *tmp_path.iterdir():
        aligned_graph = sg.Signal.from_frame(READINGS, graph=source).graph
        assert list_edges(aligned_graph) == [("a", "b", 2.0), ("c", "a", 0.5)]
        assert aligned_graph.edge_index.tolist() == [[2, 0], [0, 1]]


def test_undirected_edge_becomes_two_directed_edges():
    graph = sg.Graph.from_networkx(nx.Graph([(1, 2)]))
    assert list_edges(graph) == [("1", "2", 1), ("2", "1", 1)]


def test_edges_of_sensors_without_readings_are_dropped_with_one_warning():
    with pytest.warns(DataWarning, match="Dropped 1 edges") as records:
        graph = sg.Signal.from_frame(READINGS[["a", "b"]], graph=EDGES).graph
    assert graph.num_edges == 1
    assert len(records) == 1
    assert records[0].filename == __file__


def test_empty_edge_table_gives_empty_graph(tmp_path):
    EDGES[:0].to_csv(tmp_path / "edges.csv", index=False)
    for source in EDGES[:0], tmp_path / "edges.csv":
        assert sg.Signal.from_frame(READINGS, graph=source).graph.num_edges == 0


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (EDGES.assign(weight=[1, -1]), "'a' -> 'b' in row 1"),
        (EDGES.assign(weight=[np.nan, 1]), "'c' -> 'a' in row 0"),
        (EDGES.assign(source=["x", "y"], target="z"), "shares no id.*'x'.*'a'"),
        (EDGES.assign(source="a", target="b"), "two different weights"),
        (EDGES.rename(columns={"weight": "distance"}), "from_distances"),
        (EDGES.rename(columns={"weight": "wieght"}), "wieght"),
        (pd.DataFrame({"p": [1], "q": [2]}), "source, target"),
    ],
)
def test_invalid_edge_table_is_rejected(edges, message):
    with pytest.raises(ValueError, match=message):
        sg.Signal.from_frame(READINGS, graph=edges)


def test_from_coordinates_connects_k_nearest():
    graph = sg.Graph.from_coordinates(COORDINATES, k=1)
    assert list_endpoints(graph) == [("a", "b"), ("b", "a"), ("b", "c")]


def test_from_coordinates_connects_within_radius():
    graph = sg.Graph.from_coordinates(COORDINATES, radius_km=2)
    assert list_endpoints(graph) == [("a", "b"), ("b", "a")]


def test_coordinates_follow_sensor_order():
    signal = sg.Signal.from_frame(READINGS, coordinates=COORDINATES[::-1])
    assert signal.coordinates[:, 1].tolist() == [0, 0.014, 0.14]


def test_from_correlation_uses_pearson_correlation():
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    signal = sg.Signal.from_frame(make_wide_frame(np.c_[a, b, a + b / 10]))
    edges = sg.Graph.from_correlation(signal, k=1, threshold=0.5).to_frame()
    assert set(zip(edges.source, edges.target)) == {("a", "c"), ("c", "a")}
    assert edges.weight[0] == pytest.approx(np.corrcoef(a, a + b / 10)[0, 1])


def test_from_grid_connects_adjacent_cells():
    grid = pd.DataFrame({"sensor": list("abc"), "row": [0, 1, 3], "col": [0, 1, 1]})
    assert list_edges(sg.Graph.from_grid(grid)) == [("a", "b", 1), ("b", "a", 1)]
    with pytest.raises(ValueError, match="no row for the sensors 'c'"):
        sg.Signal.from_frame(READINGS, grid=grid[:2])


def test_from_distances_reproduces_published_pems_bay_graph(data_directory):
    actual = sg.Graph.from_distances(data_directory / "bay-26/distances_bay_2017.csv")
    expected = sg.Graph.from_edges(data_directory / "bay-26/edges_all_325.csv").select(
        actual.sensors
    )
    assert actual.num_edges == 2369
    assert actual.edge_index.equal(expected.edge_index)
    np.testing.assert_allclose(actual.edge_weight, expected.edge_weight, atol=1e-6)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_matrix_without_ids_is_matched_by_position(tmp_path, size):
    ids = [str(sensor) for sensor in range(size)][::-1]
    frame = pd.DataFrame(1.5, range(5), ids)
    matrix = np.eye(size, k=1)
    np.savetxt(tmp_path / "commas.csv", matrix, delimiter=",", fmt="%g")
    np.savetxt(tmp_path / "spaces.txt", matrix)
    np.save(tmp_path / "matrix.npy", matrix)
    expected = sorted(zip(ids, ids[1:], [1] * size))
    for source in matrix, scipy.sparse.csr_array(matrix), pd.DataFrame(matrix), *tmp_path.iterdir():
        assert list_edges(sg.read(frame, graph=source).graph) == expected
        with pytest.raises(DataError, match=f"{size} rows for {size + 1} sensors"):
            sg.read(frame.assign(extra=1), graph=source)


@pytest.mark.parametrize("ids", [list("cab"), ["30", "10", "20"]])
@pytest.mark.parametrize("csv_options", [{"index": False}, {"header": False}, {}])
def test_matrix_ids_are_read_from_either_axis(tmp_path, ids, csv_options):
    if ids[0].isdigit() and "index" in csv_options:
        ids = [*ids, "40"]  # four rows of three numbers would be read as four edges
    matrix = pd.DataFrame(np.eye(len(ids), k=1) / 2, ids, ids)
    matrix.to_csv(tmp_path / "matrix.csv", **csv_options)
    graph = sg.Graph.from_edges(tmp_path / "matrix.csv")
    assert list_edges(graph) == sorted(zip(ids, ids[1:], [0.5] * 3))
    assert not graph.by_position


@pytest.mark.parametrize(
    "text",
    [
        "a,a,0\nb,b,0\nc,c,0\na,b,0.3\na,c,9\nb,c,8.7\n",
        "a,b,300\na,c,9000\n",
        "from_id,to_id,Length (m)\na,b,300\na,c,9000\n",
        ",a,b,c\na,0,0.3,9\nb,0.3,0,8.7\nc,9,8.7,0\n",
        "0,300,9000\n300,0,0\n9000,0,0\n",
        "0,300,9000\n300,0,inf\n9000,inf,0\n",
    ],
)
def test_distances_are_not_read_as_weights(tmp_path, text):
    path = tmp_path / "distances.csv"
    path.write_text(text)
    with pytest.raises(ValueError, match="Graph.from_distances"):
        sg.read(READINGS, graph=path)
    graph = sg.read(READINGS, graph=sg.Graph.from_distances(path)).graph
    weights = {edge[:2]: edge[2] for edge in list_edges(graph)}
    assert weights["a", "b"] > weights.get(("a", "c"), 0)


def test_weight_argument_resolves_ambiguous_column():
    named_table = EDGES.drop(columns="weight").assign(trips=[500, 20])
    unnamed_table = named_table.set_axis(pd.RangeIndex(3), axis=1)
    with pytest.raises(ValueError, match="weight='trips'"):
        sg.Graph.from_edges(named_table)
    with pytest.raises(ValueError, match="weight=True"):
        sg.Graph.from_edges(unnamed_table)
    expected = [("a", "b", 20), ("c", "a", 500)]
    assert list_edges(sg.Graph.from_edges(named_table, weight="trips")) == expected
    assert list_edges(sg.Graph.from_edges(unnamed_table, weight=True)) == expected
    assert sg.Graph.from_edges(named_table, weight=False).edge_weight.tolist() == [1, 1]


def test_unit_row_is_skipped(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("source,target,weight\n,,-\na,b,2\nc,a,0.5\n")
    assert list_edges(sg.Graph.from_edges(path)) == list_edges(sg.Graph.from_edges(EDGES))


def test_invalid_first_edge_is_not_read_as_header(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("source,target,weight\na,b,#DIV/0!\nb,c,1\nc,a,1\n")
    with pytest.raises(ValueError, match="'#DIV/0!' in row 2"):
        sg.read(READINGS, graph=path)


def test_from_distances_keeps_all_road_links():
    links = pd.DataFrame({"from": range(5), "to": range(1, 6), "cost": [310, 420, 350, 280, 9000]})
    weights = sg.Graph.from_distances(links).to_frame().weight
    assert list(weights.argsort()) == [4, 1, 2, 0, 3]
    assert weights.min() > 0
    assert sg.Graph.from_distances(links, threshold=0.1).num_edges == 4


def test_edge_columns_stay_aligned_with_edges(tmp_path):
    EDGES.assign(lanes=[2, 3], road=["M1", "A5"]).to_csv(tmp_path / "edges.csv", index=False)
    signal = sg.read(READINGS, graph=tmp_path / "edges.csv")
    assert list_edges(signal.graph) == [("a", "b", 2, 3, "A5"), ("c", "a", 0.5, 2, "M1")]
    assert list_edges(signal.select(["b", "a"]).graph) == [("a", "b", 2, 3, "A5")]


@pytest.mark.parametrize(
    "coordinates",
    [
        COORDINATES.rename(columns={"sensor": "Address", "lat": "Latitude (WGS84)"}),
        COORDINATES.rename(columns={"sensor": "code"}).assign(kind="loop", OBJECTID=[7, 8, 9]),
        COORDINATES.rename(columns={"lat": "Y", "lon": "X"}),
        pd.DataFrame({"site": list("abc"), "easting": [4e5, 401_000, 410_000], "northing": 3e5}),
    ],
)
def test_from_coordinates_accepts_other_column_names_and_meters(coordinates):
    graph = sg.Graph.from_coordinates(coordinates, radius_km=2)
    assert list_endpoints(graph) == [("a", "b"), ("b", "a")]


def test_id_column_of_coordinates_is_inferred_from_readings():
    coordinates = COORDINATES.rename(columns={"sensor": "name"}).assign(id=[1, 2, 3])
    signal = sg.read(READINGS, coordinates=coordinates)
    assert signal.coordinates[:, 1].tolist() == list(COORDINATES.lon)

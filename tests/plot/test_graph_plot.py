import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import make_wide_frame
from tests.plot.assertions import assert_no_overlap


def test_graph_uses_coordinates_of_signal(traffic):
    assert sg.plot.graph(traffic).get_xlabel() == "longitude"


def test_graph_draws_one_arrow_per_edge(traffic):
    arrow_count = sg.plot.graph(traffic.graph).collections[0].N
    assert arrow_count == traffic.graph.num_edges


def test_graph_draws_learned_edges_of_model(fitted_model):
    arrow_count = sg.plot.graph(fitted_model).collections[0].N
    assert arrow_count == len(fitted_model.learned_graph())


def test_map_has_disjoint_labels_and_no_axis_offset():
    sensors = [f"{number} Queen Street" for number in range(12)]
    coordinates = pd.DataFrame({"sensor": sensors, "lat": -36.845, "lon": 174.766})
    coordinates.loc[6:, ["lat", "lon"]] += np.random.default_rng(0).normal(0, 0.001, (6, 2))
    frame = make_wide_frame(np.ones((9, 12))).set_axis(sensors, axis=1)
    ax = sg.plot.graph(sg.read(frame, coordinates=coordinates))
    assert len(ax.texts) == 12
    assert_no_overlap(ax.texts)
    assert ax.xaxis.get_offset_text().get_text() == ""
    assert ax.yaxis.get_offset_text().get_text() == ""


@pytest.mark.slow
def test_map_has_disjoint_labels_in_dense_cluster():
    sensors = [f"7{number:05}" for number in range(40)]
    coordinates = pd.DataFrame({"sensor": sensors, "lat": 34.0, "lon": -118.0})
    coordinates[["lat", "lon"]] += 0.01 * np.random.default_rng(0).normal(size=(40, 2)) ** 3
    frame = make_wide_frame(np.ones((9, 40))).set_axis(sensors, axis=1)
    ax = sg.plot.graph(sg.read(frame, coordinates=coordinates))
    assert len(ax.texts) == 40
    assert_no_overlap(ax.texts)

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame


def test_sources_are_leading_nodes_then_other_neighbors_by_weight():
    frame = make_wide_frame(np.random.default_rng(0).normal(size=(300, 6)))
    frame["a"] += 3 * frame.b.shift(fill_value=0)
    edges = {"source": list("bcae"), "target": list("aada"), "weight": [9, 1, 3, 2]}
    signal = sg.Signal.from_frame(frame, graph=pd.DataFrame(edges))
    options = {"learned_edges": 1, "max_neighbors": 2, "fit": {"validation": 0}}
    model = fit_forecaster("lagmixer", signal, 1, **options)
    assert model.network.lag_conv.source_index[0].tolist() == [1, 3, 4, 0]
    assert model.network.lag_conv.source_index[5, 1:].tolist() == [5, 5, 5]


@pytest.mark.slow
def test_given_edge_carries_long_travel_time():
    values = np.random.default_rng(0).normal(size=(1500, 2))
    values[7:, 1] = values[:-7, 0] + 0.1 * values[7:, 1]
    signal = sg.Signal.from_array(values, graph=sg.Graph(range(2), [[0], [1]]))
    options = {"window": 12, "learned_edges": 0, "hubs": 0, "layers": 1, "channels": 8}
    model = fit_forecaster("lagmixer", signal[:1200], 200, {"lr": 0.02}, **options)
    assert model.evaluate(signal, by="sensor").mae.iloc[1] < 0.2  # 0.8 without the source
    assert model.network.lag_conv.weight[1, 0, 0].argmax() == 6

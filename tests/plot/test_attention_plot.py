import pytest

import stgraph as sg
from tests.helpers import fit_forecaster


def test_edge_attention_is_drawn_as_graph(traffic, fitted_model):
    ax = sg.plot.attention(fitted_model, traffic)
    assert ax.get_title("left") == "Attention"
    assert ax.get_xlabel() == "longitude"


@pytest.mark.parametrize(("model_name", "shape"), [("rgst", (5, 5)), ("lstm-aed", (3, 6))])
def test_temporal_attention_is_drawn_as_heat_map(traffic, model_name, shape):
    ax = sg.plot.attention(fit_forecaster(model_name, traffic), traffic)
    assert ax.collections[0].get_array().shape == shape

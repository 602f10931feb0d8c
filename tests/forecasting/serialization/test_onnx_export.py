import numpy as np
import pytest

from tests.forecasting.model.test_graph_alignment import close_edges
from tests.helpers import fit_forecaster

onnxruntime = pytest.importorskip("onnxruntime")


def assert_onnx_matches_network(model, path, batch):
    session = onnxruntime.InferenceSession(path)
    inputs = {item.name: getattr(batch, item.name).numpy() for item in session.get_inputs()}
    np.testing.assert_allclose(
        session.run(None, inputs)[0], model.network(batch).detach(), atol=1e-4
    )
    return inputs


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("atgraph", "default"),
        pytest.param("atgraph", "paper", marks=pytest.mark.slow),
        pytest.param("mtgnn", "default", marks=pytest.mark.slow),
        pytest.param("mtgnn", "paper", marks=pytest.mark.slow),
    ],
)
def test_onnx_matches_network_for_any_batch_size(traffic, tmp_path, name, preset):
    model = fit_forecaster(name, traffic[:300], fit={"device": "cpu"}, preset=preset)
    model.export_onnx(tmp_path / "model.onnx", traffic[:300])
    for count in 1, 7:
        assert_onnx_matches_network(
            model, tmp_path / "model.onnx", model.batch(traffic, count=count)
        )


@pytest.mark.slow
def test_recursive_model_exports_dynamic_graph(traffic, tmp_path):
    edges = traffic.graph.to_frame()
    signal = close_edges(traffic, edges.assign(lanes=np.arange(len(edges)) % 3), 378)
    model = fit_forecaster("atgraph", signal, fit={"device": "cpu"}, strategy="recursive")
    model.export_onnx(tmp_path / "model.onnx", signal)
    inputs = assert_onnx_matches_network(
        model, tmp_path / "model.onnx", model.batch(signal, count=5)
    )
    assert inputs["edge_weight"].shape == (5, 6, len(edges))

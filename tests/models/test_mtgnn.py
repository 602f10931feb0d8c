import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.models import MTGNN
from tests.helpers import make_batch, to_dense_adjacency


def load_reference_state(reference, layer_count):
    """Return the weights of the authors' implementation under the names of `MTGNN`."""
    tensor_names = {"graph_learner.embedding1": "E1", "graph_learner.embedding2": "E2"}
    module_names = {
        "graph_learner.theta1": "theta1",
        "graph_learner.theta2": "theta2",
        "head.hidden": "head1",
        "head.output": "head2",
    }
    module_names |= {name: name for name in ("input", "skip_first", "skip_last")}
    for index in range(layer_count):
        layer = f"layers.{index}"
        reference_layer = f"layer{index}"
        tensor_names[f"{layer}.norm.weight"] = f"{reference_layer}.norm.gain"
        tensor_names[f"{layer}.norm.bias"] = f"{reference_layer}.norm.bias"
        module_names[f"{layer}.skip"] = f"{reference_layer}.skip"
        module_names[f"{layer}.inflow.select"] = f"{reference_layer}.mix_A"
        module_names[f"{layer}.outflow.select"] = f"{reference_layer}.mix_At"
        for branch, size in enumerate((2, 3, 6, 7)):
            module_names[f"{layer}.time.filters.{branch}"] = f"{reference_layer}.filter{size}"
            module_names[f"{layer}.time.gates.{branch}"] = f"{reference_layer}.gate{size}"
    for name, reference_name in module_names.items():
        tensor_names[f"{name}.weight"] = f"{reference_name}.weight"
        tensor_names[f"{name}.bias"] = f"{reference_name}.bias"
    return {name: torch.from_numpy(reference[key]) for name, key in tensor_names.items()}


@pytest.mark.parametrize(
    ("name", "window", "layer_count", "dilation_base"),
    [("window12", 12, 3, 1), ("window24_dilated", 24, 2, 2)],
)
def test_matches_reference_implementation(data_directory, name, window, layer_count, dilation_base):
    reference = np.load(data_directory.parent / "reference" / f"mtgnn_{name}.npz")
    spec = sg.Spec(9, 2, 0, 1, window, 4)
    network = MTGNN(
        spec, layer_count, 6, 8, 10, 12, dilation_base=dilation_base, k=3, embedding_dim=5
    )
    state = network.double().eval().state_dict()
    reference_state = load_reference_state(reference, layer_count)
    network.load_state_dict(
        {key: tensor.view_as(state[key]) for key, tensor in reference_state.items()}
    )
    x = torch.from_numpy(reference["x"]).requires_grad_()
    y = network(make_batch(x))[..., 0]
    y.square().sum().backward()
    results = {
        "adjacency": to_dense_adjacency(*network.graph_learner(), 9),
        "y": y,
        "grad_x": x.grad,
        "grad_E1": network.graph_learner.embedding1.grad,
    }
    for key, result in results.items():
        np.testing.assert_allclose(result.detach(), reference[key], rtol=0, atol=1e-9, err_msg=key)


def test_paper_preset_has_published_parameter_count(traffic):
    model = sg.Forecaster("mtgnn", preset="paper").fit(traffic, max_steps=1, progress=False)
    parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
    assert parameter_count == 107_516 + 1_424 * 6


def test_kernels_match_plain_operators_in_outputs_and_gradients():
    network = MTGNN(sg.Spec(9, 2, 0, 1, 12, 4), k=3).eval()
    x = torch.randn(3, 12, 9, 2)
    results = []
    for dtype in torch.float32, torch.float64:  # the kernels run in float32 only
        y = network.to(dtype)(make_batch(x.to(dtype)))
        gradients = torch.autograd.grad(y.square().sum(), list(network.parameters()))
        results.append([tensor.float() for tensor in (y, *gradients)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)

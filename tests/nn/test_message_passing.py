"""Properties of all graph layers, and their behavior under PyG's tools."""

import copy

import pytest
import torch
from torch.autograd.functional import jacobian
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import MessagePassing, Sequential

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import DiffusionConv, GraphAttention, MixHop

ALL_LAYERS = pytest.mark.parametrize("layer_class", [GraphAttention, MixHop, DiffusionConv])
SELF_LOOP_LAYERS = pytest.mark.parametrize("layer_class", [GraphAttention, MixHop])
EDGE_INDEX = torch.tensor([[0, 1, 2, 2, 3, 4], [1, 2, 0, 2, 1, 3]])  # with a self-loop
EDGE_WEIGHT = torch.tensor([0.5, 2.0, 1.0, 0.3, 0.1, 1.5])


def compute_output_and_gradients(layer, x, edge_weight):
    x = x.detach().requires_grad_()
    edge_weight = edge_weight.detach().requires_grad_()
    out = layer(x, EDGE_INDEX, edge_weight)
    return out, *torch.autograd.grad(out.sin().sum(), [x, edge_weight, *layer.parameters()])


@SELF_LOOP_LAYERS
def test_messages_flow_from_source_to_target(layer_class):
    layer = layer_class(3, 2)
    edge_index = torch.tensor([[0], [1]])
    derivatives = jacobian(lambda x: layer(x, edge_index, torch.ones(1)), torch.randn(2, 3))
    assert derivatives[1, :, 0].any()
    assert not derivatives[0, :, 1].any()


@ALL_LAYERS
def test_layer_is_permutation_equivariant(layer_class):
    layer = layer_class(3, 2)
    x = torch.randn(3, 2, 5, 3)
    permutation = torch.tensor([2, 0, 4, 3, 1])
    actual = layer(x[:, :, permutation], permutation.argsort()[EDGE_INDEX], EDGE_WEIGHT)
    torch.testing.assert_close(actual, layer(x, EDGE_INDEX, EDGE_WEIGHT)[:, :, permutation])


@ALL_LAYERS
def test_batch_equals_loop_over_samples(layer_class):
    layer = layer_class(3, 2)
    x = torch.randn(3, 2, 5, 3)
    expected = torch.cat([layer(sample, EDGE_INDEX, EDGE_WEIGHT) for sample in x.split(1)])
    torch.testing.assert_close(layer(x, EDGE_INDEX, EDGE_WEIGHT), expected)


@SELF_LOOP_LAYERS
def test_edges_do_not_affect_constant_input(layer_class):
    layer = layer_class(3, 2)
    x = torch.randn(3).expand(1, 1, 5, 3)
    expected = layer(x, EDGE_INDEX[:, :0], EDGE_WEIGHT[:0])
    torch.testing.assert_close(layer(x, EDGE_INDEX, EDGE_WEIGHT), expected)


@ALL_LAYERS
@pytest.mark.parametrize("leading_shape", [(), (2, 3)])
def test_message_hook_is_called_and_result_equals_fused_path(layer_class, leading_shape):
    layer = layer_class(3, 2)
    x = torch.randn(2, 3, 5, 3)
    edge_weight = 0.1 + torch.rand(*leading_shape, 6)
    expected = compute_output_and_gradients(layer, x, edge_weight)
    calls = []
    with layer.register_message_forward_hook(lambda *arguments: calls.append(arguments)):
        actual = compute_output_and_gradients(layer, x, edge_weight)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert isinstance(layer, MessagePassing)
    assert calls
    assert layer.can_fuse


@ALL_LAYERS
def test_overridden_message_takes_effect(layer_class):
    class ZeroMessage(layer_class):
        def message(self, x_j):
            return 0 * x_j

    derivatives = jacobian(lambda x: ZeroMessage(3, 2)(x, EDGE_INDEX), torch.randn(5, 3))
    assert not derivatives[1, :, 0].any()


@ALL_LAYERS
def test_plain_subclass_and_copy_stay_fused(layer_class):
    class Subclass(layer_class):
        pass

    assert Subclass(3, 2).can_fuse
    assert copy.deepcopy(layer_class(3, 2)).can_fuse


@ALL_LAYERS
def test_dynamic_weights_equal_loop_and_align_at_last_step(layer_class):
    layer = layer_class(3, 2)
    x = torch.randn(2, 3, 5, 3)
    edge_weight = torch.rand(2, 7, 6) * (torch.rand(2, 7, 6) < 0.7)
    expected = [
        layer(snapshot, EDGE_INDEX[:, weight > 0], weight[weight > 0])
        for snapshot, weight in zip(x.flatten(0, 1), edge_weight[:, -3:].flatten(0, 1))
    ]
    torch.testing.assert_close(
        layer(x, EDGE_INDEX, edge_weight).flatten(0, 1), torch.stack(expected)
    )


@ALL_LAYERS
def test_gnn_explainer_finds_informative_edge(layer_class):
    edge_index = torch.tensor([[1, 2, 3, 5], [0, 0, 0, 4]])
    x = torch.zeros(6, 3)
    x[[2, 5]] = 9.0
    layer = layer_class(3, 2)
    for parameter in layer.parameters():
        parameter.data = parameter.data.abs()
    explainer = Explainer(
        Sequential("x, edge_index", [(layer, "x, edge_index -> x")]),
        GNNExplainer(epochs=30, lr=0.1),
        explanation_type="model",
        edge_mask_type="object",
        model_config={"mode": "regression", "task_level": "node", "return_type": "raw"},
    )
    edge_mask = explainer(x, edge_index, index=0).edge_mask
    assert edge_mask.argmax() == 1
    assert edge_mask[3] == 0
    assert layer.can_fuse


def test_mask_of_larger_graph_is_rejected():
    layer = DiffusionConv(3, 2)
    set_masks(layer, torch.zeros(6), EDGE_INDEX)
    with pytest.raises(InvalidArgumentError, match="edge_mask has 6 entries"):
        layer(torch.randn(5, 3), EDGE_INDEX[:, :4])


@pytest.mark.parametrize("layer_class", [MixHop, DiffusionConv])
def test_negative_weights_keep_sign_and_bounded_output(layer_class):
    layer = layer_class(3, 2, depth=1)
    edge_index = torch.tensor([[0, 1], [2, 2]])
    edge_weight = torch.tensor([0.8, 0.6])
    x = torch.randn(3, 3)
    expected = layer(x * torch.tensor([[-1], [-1], [1]]), edge_index, edge_weight)
    torch.testing.assert_close(layer(x, edge_index, -edge_weight)[2], expected[2])


@ALL_LAYERS
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_adjacency_equals_edge_list(layer_class, layout):
    layer = layer_class(3, 2)
    x = torch.randn(2, 5, 3)
    edge_weight = EDGE_WEIGHT.clone().requires_grad_()
    adj_t = (
        torch.zeros(5, 5).index_put(tuple(EDGE_INDEX.flip(0)), edge_weight).to_sparse(layout=layout)
    )
    actual = layer(x, adj_t)
    expected = layer(x, EDGE_INDEX, edge_weight)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), edge_weight),
        torch.autograd.grad(expected.sin().sum(), edge_weight),
    )


@ALL_LAYERS
@pytest.mark.parametrize("convert", [EdgeIndex, torch.Tensor.int])
def test_edge_index_class_and_int32_are_accepted(layer_class, convert):
    layer = layer_class(3, 2)
    x = torch.randn(5, 3)
    assert torch.equal(layer(x, convert(EDGE_INDEX)), layer(x, EDGE_INDEX))


@ALL_LAYERS
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((torch.ones(5, 3), torch.ones(4, 3)), EDGE_INDEX), "x must be one tensor.*Bipartite"),
        ((torch.ones(5, 3), EDGE_INDEX.tolist()), "edge_index must be .* got a list"),
        ((torch.ones(5, 3), torch.eye(5)), "edge_index must be an integer tensor"),
        ((torch.ones(5, 3), EDGE_INDEX, torch.ones(6, 1)), r"edge_weight .*\[\.\.\., 6\]"),
        ((torch.ones(5, 3), torch.eye(5).to_sparse(), torch.ones(5)), "edge_weight must be None"),
        ((torch.ones(5, 3), torch.eye(4).to_sparse()), r"edge_index .*\[5, 5\], got \[4, 4\]"),
    ],
)
def test_invalid_argument_is_named(layer_class, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        layer_class(3, 2)(*arguments)


@pytest.mark.parametrize(("layer_class", "name"), [(MixHop, "select"), (DiffusionConv, "hops.1")])
def test_hook_based_spectral_norm_takes_effect(layer_class, name):
    layer = layer_class(3, 2)
    expected_layer = copy.deepcopy(layer)
    linear = torch.nn.utils.spectral_norm(layer.get_submodule(name))
    x = torch.randn(5, 3)
    actual = layer(x, EDGE_INDEX)
    assert not torch.allclose(actual, expected_layer(x, EDGE_INDEX))
    expected_layer.get_submodule(name).weight.data = linear.weight.detach()
    torch.testing.assert_close(actual, expected_layer(x, EDGE_INDEX))

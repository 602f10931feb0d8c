"""The conventions of PyTorch, for every public layer with its default arguments."""

import copy
import functools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import pytest
import torch
from torch import nn
from torch._functorch import config as functorch_config
from torch.autograd import forward_ad
from torch.nn.utils import parametrize
from torch.utils._pytree import tree_leaves, tree_map
from torch_geometric.nn import GCNConv

import stgraph as sg
from tests.nn.derivatives import compute_penalty_gradients

BATCH_SIZE = 2
WINDOW = 8
HORIZON = 3
CHANNELS = 16  # enough for the fast path of the temporal convolution


class Case(NamedTuple):
    """A layer and its arguments. Those at `batched` have the batch as their first axis."""

    layer: nn.Module
    arguments: tuple[Any, ...]
    batched: tuple[int, ...] = (0,)


class SequenceModule(nn.Module):
    """The simplest module for each adapter: a linear map over time."""

    def __init__(self, spec):
        super().__init__()
        self.out_channels = spec.out_channels
        self.linear = nn.Linear(spec.window, spec.horizon)

    def forward(self, x):
        return self.linear(x[:, :, : self.out_channels].movedim(1, -1)).movedim(-1, 1).tanh()


class PerSensorNetwork(sg.nn.PerSensor):
    wraps = SequenceModule


class JointNetwork(sg.nn.Joint):
    wraps = SequenceModule


class GridNetwork(sg.nn.OnGrid):
    wraps = SequenceModule


class IgnoreInput(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer()


def make_features(num_nodes, step_count=2):
    return torch.randn(BATCH_SIZE, step_count, num_nodes, CHANNELS)


def make_graph(num_nodes):
    return torch.randint(num_nodes, (2, 4 * num_nodes)), 0.1 + torch.rand(4 * num_nodes)


def make_spec(num_nodes):
    cells = torch.stack([torch.arange(num_nodes) // 3, torch.arange(num_nodes) % 3], dim=1)
    return sg.Spec(num_nodes, CHANNELS, 2, 1, WINDOW, HORIZON, steps_per_day=24, cells=cells)


def make_batch(num_nodes):
    known = torch.randn(BATCH_SIZE, HORIZON, num_nodes, 2)
    calendar = [torch.randint(size, (BATCH_SIZE, WINDOW + HORIZON)) for size in (24, 7, 2)]
    return sg.Batch(make_features(num_nodes, WINDOW), known, *calendar, *make_graph(num_nodes))


def make_graph_case(layer, num_nodes, *extra_arguments):
    return Case(layer, (make_features(num_nodes), *make_graph(num_nodes), *extra_arguments))


def make_period_case(num_nodes):
    x = torch.randn(BATCH_SIZE, WINDOW, num_nodes, 1)
    earlier = torch.randn(BATCH_SIZE, 3, WINDOW + HORIZON, num_nodes, 1)
    same_day_type = torch.rand(earlier.shape[:3]) < 0.5
    arguments = x, earlier, earlier.mean(1), same_day_type, torch.tensor([1, 5])
    return Case(sg.nn.PeriodAttention(3, WINDOW, HORIZON), arguments, batched=(0, 1, 2, 3, 4))


CASES: dict[str, Callable[[int], Case]] = {
    "ContextEmbedding": lambda n: Case(sg.nn.ContextEmbedding(make_spec(n), 4), (make_batch(n),)),
    "DiffusionConv": lambda n: make_graph_case(sg.nn.DiffusionConv(CHANNELS, 4), n),
    "ForecastHead": lambda n: Case(
        sg.nn.ForecastHead(make_spec(n), CHANNELS, 8), (make_features(n, 1),)
    ),
    "GatedInception": lambda n: Case(
        sg.nn.GatedInception(CHANNELS, 8), (make_features(n, WINDOW),)
    ),
    "GlobalMix": lambda n: Case(sg.nn.GlobalMix(CHANNELS, n), (make_features(n),)),
    "GraphAttention": lambda n: make_graph_case(sg.nn.GraphAttention(CHANNELS, 2), n),
    "GraphAttention/options": lambda n: make_graph_case(
        sg.nn.GraphAttention(CHANNELS, 2, num_nodes=n, embedding_dim=3, edge_dim=2, concat=False),
        n,
        torch.randn(4 * n, 2),
        torch.randperm(n),
    ),
    "GraphGRUCell": lambda n: make_graph_case(
        sg.nn.GraphGRUCell(sg.nn.DiffusionConv, CHANNELS, 4), n, torch.randn(BATCH_SIZE, 2, n, 4)
    )._replace(batched=(0, 3)),
    "GraphLSTMCell": lambda n: make_graph_case(sg.nn.GraphLSTMCell(sg.nn.MixHop, CHANNELS, 4), n),
    "GraphRNN": lambda n: make_graph_case(
        sg.nn.GraphRNN(sg.nn.GraphGRUCell(GCNConv, CHANNELS, 4)), n
    ),
    "Joint": lambda n: Case(JointNetwork(make_spec(n)), (make_batch(n),)),
    "LagConv": lambda n: Case(
        sg.nn.LagConv(CHANNELS, torch.randint(n, (n, 3)), WINDOW, range(1, HORIZON + 1)),
        (make_features(n, WINDOW),),
    ),
    "LagPool": lambda n: Case(sg.nn.LagPool(30), (make_features(n, 30),)),
    "MixHop": lambda n: make_graph_case(sg.nn.MixHop(CHANNELS, 4), n),
    "NodeAdaptiveLinear": lambda n: Case(
        sg.nn.NodeAdaptiveLinear(CHANNELS, 4, n, 3), (make_features(n),)
    ),
    "NodeEmbedding": lambda n: Case(sg.nn.NodeEmbedding(n, 4), (torch.randperm(n),), batched=()),
    "OnGrid": lambda n: Case(GridNetwork(make_spec(n)), (make_batch(n),)),
    "PerSensor": lambda n: Case(PerSensorNetwork(make_spec(n)), (make_batch(n),)),
    "PerSnapshot": lambda n: make_graph_case(sg.nn.PerSnapshot(GCNConv(CHANNELS, 4)), n),
    "PeriodAttention": make_period_case,
    "SequenceHead": lambda n: Case(
        sg.nn.SequenceHead(make_spec(n), CHANNELS),
        (torch.randn(BATCH_SIZE, CHANNELS), torch.randn(BATCH_SIZE, HORIZON, 2)),
        batched=(0, 1),
    ),
    "SourceMix": lambda n: Case(
        sg.nn.SourceMix(CHANNELS, torch.randint(n, (n, 3))), (make_features(n),)
    ),
    "TemporalConv": lambda n: Case(sg.nn.TemporalConv(CHANNELS, 4, 3), (make_features(n, WINDOW),)),
    "TopKGraphLearner": lambda n: Case(sg.nn.TopKGraphLearner(n), (), batched=()),
}


@pytest.fixture(params=[5, 207])
def num_nodes(request):
    return request.param


@pytest.fixture(params=CASES)
def make_case(request, num_nodes):
    return lambda: CASES[request.param](num_nodes)


@pytest.fixture
def case(make_case):
    return make_case()


def is_floating(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def to_output(result):
    """Reduce a layer's result to one tensor. A learned graph becomes its adjacency matrix."""
    if isinstance(result, torch.Tensor):
        return result
    if not result[0].is_floating_point():
        edge_index, edge_weight = result
        size = edge_index.max() + 1
        return edge_weight.new_zeros(size, size).index_put(
            tuple(edge_index), edge_weight, accumulate=True
        )
    return torch.cat(result, dim=-1)


def run_layer(case, layer=None):
    return to_output((case.layer if layer is None else layer)(*case.arguments))


def compute_loss(out):
    # Distinct weights keep the gradients of a normalized or antisymmetric output from canceling.
    return (
        (out * torch.linspace(0, 50, out.numel(), dtype=out.dtype).cos().view(out.shape))
        .sin()
        .sum()
    )


def compute_gradients(case, layer=None):
    parameters = list(case.layer.parameters())
    out = run_layer(case, layer)
    return out, torch.autograd.grad(compute_loss(out), parameters) if parameters else ()


def to_float64(case):
    """Return a copy in float64, in which no layer has a kernel."""
    arguments = tree_map(
        lambda value: value.double() if is_floating(value) else value, case.arguments
    )
    return case._replace(layer=copy.deepcopy(case.layer).double(), arguments=arguments)


def select_sample(case, index):
    def select(argument):
        if isinstance(argument, sg.Batch):
            return argument._replace(
                **{name: select(getattr(argument, name)) for name in argument.window_fields}
            )
        return argument[index : index + 1]

    arguments = [
        select(value) if position in case.batched else value
        for position, value in enumerate(case.arguments)
    ]
    return case._replace(arguments=tuple(arguments))


def assert_close_to_scale(actual, expected, tolerance=2e-4):
    """Compare tensors with a tolerance that is relative to the largest element of each."""
    for actual_tensor, expected_tensor in zip(
        tree_leaves(actual), tree_leaves(expected), strict=True
    ):
        scale = max(expected_tensor.detach().abs().max().item(), 0.1)
        torch.testing.assert_close(
            actual_tensor, expected_tensor, check_dtype=False, atol=tolerance * scale, rtol=0
        )


def get_called_submodules(layer):
    """Return the submodules with parameters that are not containers."""
    return [
        module
        for module in layer.modules()
        if module is not layer
        and not isinstance(module, nn.ModuleList)
        and list(module.parameters())
    ]


def scale_output(result):
    return tree_map(lambda value: 1.5 * value if is_floating(value) else value, result)


def test_every_public_layer_has_case():
    exported = {name: getattr(sg.nn, name) for name in sg.nn.__all__}
    layers = {
        name
        for name, value in exported.items()
        if isinstance(value, type) and issubclass(value, nn.Module)
    }
    assert layers - {"Adapter"} == {name.partition("/")[0] for name in CASES}


def test_every_parameter_has_gradient(case):
    _, gradients = compute_gradients(case)
    for (name, _), gradient in zip(case.layer.named_parameters(), gradients):
        assert gradient.isfinite().all(), name
        assert gradient.abs().max() > 1e-8, name


def test_fast_path_matches_float64_to_second_order(case):
    def compute_derivatives(case):
        first, *rest = case.arguments or [None]
        leaves = list(case.layer.parameters())
        # PeriodAttention treats its readings as constants.
        if is_floating(first) and not isinstance(case.layer, sg.nn.PeriodAttention):
            leaves.append(first.detach().requires_grad_())
            case = case._replace(arguments=(leaves[-1], *rest))
        out = run_layer(case)
        gradients = torch.autograd.grad(out.sin().sum(), leaves, retain_graph=True)
        return out, gradients, compute_penalty_gradients(out, leaves)

    assert_close_to_scale(compute_derivatives(case), compute_derivatives(to_float64(case)), 1e-3)


def test_submodule_hooks_and_subclasses_take_effect(case):
    original = run_layer(case)
    for module in get_called_submodules(case.layer):
        with module.register_forward_hook(lambda module, inputs, result: result):
            assert_close_to_scale(run_layer(case), original)
        with module.register_forward_hook(lambda module, inputs, result: scale_output(result)):
            hooked = run_layer(case)
        assert not torch.allclose(hooked, original, atol=1e-5), module

        class ScaledModule(type(module)):
            @functools.wraps(type(module).forward)  # PerSnapshot reads the signature
            def forward(self, *args, **kwargs):
                return scale_output(super().forward(*args, **kwargs))

        original_class = type(module)
        module.__class__ = ScaledModule
        assert_close_to_scale(run_layer(case), hooked)
        module.__class__ = original_class


def test_parametrizations_take_effect(case):
    class Affine(nn.Module):
        def forward(self, weight):
            return 0.5 * weight + 0.01

    expected_layer = copy.deepcopy(case.layer)
    for parameter in expected_layer.parameters():
        parameter.data = Affine()(parameter.data)
    for module in list(case.layer.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, Affine())
    assert_close_to_scale(run_layer(case), run_layer(case, expected_layer))


def test_state_dict_and_pickle_preserve_output(case, make_case):
    for parameter in case.layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    expected = run_layer(case)
    restored = make_case().layer
    restored.load_state_dict(case.layer.state_dict())
    assert torch.equal(run_layer(case, restored), expected)
    assert torch.equal(run_layer(case, pickle.loads(pickle.dumps(case.layer))), expected)


def test_batch_equals_loop_over_samples(case):
    if not case.batched:
        pytest.skip("the layer has no batch axis")
    expected = torch.cat([run_layer(select_sample(case, index)) for index in range(BATCH_SIZE)])
    assert_close_to_scale(run_layer(case), expected)


def test_function_transforms_match_autograd(case):
    parameters = {name: value.detach() for name, value in case.layer.named_parameters()}
    if not parameters:
        pytest.skip("the layer has no parameters")

    def call_layer(parameters):
        return torch.func.functional_call(case.layer, parameters, case.arguments)

    def compute_functional_loss(parameters):
        return compute_loss(to_output(call_layer(parameters)))

    _, gradients = compute_gradients(case)
    assert_close_to_scale(torch.func.grad(compute_functional_loss)(parameters), gradients, 1e-3)

    tangents = dict(zip(parameters, gradients))
    squared_norm = sum(gradient.square().sum() for gradient in gradients)
    _, derivative = torch.func.jvp(compute_functional_loss, (parameters,), (tangents,))
    assert_close_to_scale(derivative, squared_norm, 1e-3)
    with forward_ad.dual_level():
        loss = compute_functional_loss(tree_map(forward_ad.make_dual, parameters, tangents))
        assert_close_to_scale(forward_ad.unpack_dual(loss).tangent, squared_norm, 1e-3)

    members = parameters, tree_map(lambda value: 0.5 * value, parameters)
    stacked = torch.func.vmap(call_layer)(tree_map(lambda *values: torch.stack(values), *members))
    for index, member in enumerate(members):
        actual = tree_map(lambda value, index=index: value[index], stacked)
        assert_close_to_scale(to_output(actual), to_output(call_layer(member)))


@pytest.mark.slow
def test_exported_program_matches_and_needs_only_torch(case):
    if not case.arguments:  # torch cannot export a module that has buffers but no inputs
        case = Case(IgnoreInput(case.layer), (torch.zeros(1),))
    program = torch.export.export(case.layer.eval(), case.arguments)
    assert "torch.ops.stgraph" not in program.graph_module.code
    assert_close_to_scale(run_layer(case, program.module()), run_layer(case))


@pytest.mark.slow
def test_compiled_layer_matches_without_graph_break(case):
    torch.compiler.reset()
    compiled = torch.compile(case.layer, fullgraph=True, backend="aot_eager")
    assert_close_to_scale(compute_gradients(case, compiled), compute_gradients(case), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "operator"), [("GraphAttention", "graph_attention"), ("MixHop", "sparse_matmul")]
)
# The cache's key omits an operator's backward rule, so it could hold that of another version.
@functorch_config.patch(enable_autograd_cache=False)
def test_inductor_calls_kernels_for_any_graph_size(name, operator):
    torch.compiler.reset()
    layer = CASES[name](5).layer
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for num_nodes in 5, 207:
        case = make_graph_case(layer, num_nodes)
        assert_close_to_scale(compute_gradients(case, compiled), compute_gradients(case), 1e-3)
    with torch.profiler.profile() as profile:
        run_layer(case, compiled)
    assert f"stgraph::{operator}" in {event.name for event in profile.events()}

"""The conventions of `torch.library`, for every registered operator."""

import pytest
import torch
from torch.utils._pytree import tree_map

from stgraph.nn import blocks
from stgraph.nn.ops.sparse import get_csr_index

EDGE_INDEX = torch.tensor([[0, 1, 2, 0, 1, 2, 0], [0, 1, 2, 1, 2, 0, 2]])
OPERATORS = torch.ops.stgraph


def make_leaf(*shape):
    """Return a tensor that is not contiguous, which the kernels cannot read directly."""
    return (0.1 + torch.rand(shape[::-1])).permute(*reversed(range(len(shape)))).requires_grad_()


def make_index():
    return get_csr_index(EDGE_INDEX, 3)


def make_attention_arguments():
    packed = (make_leaf(3, 4, 2) - 0.6).detach().requires_grad_()
    return packed, make_leaf(7, 2), make_leaf(7, 1), *make_index(), 0.2


@torch.no_grad()
def make_attention_backward_arguments():
    packed, edge_score, log_weight, *rest = tree_map(detach_tensor, make_attention_arguments())
    out, alpha = OPERATORS.graph_attention(packed, edge_score, log_weight, *rest)
    return torch.randn_like(out), packed, edge_score, log_weight, alpha, *rest, 1


def make_mixture_arguments():
    values = torch.randn(2, 3, 6)
    values[0, 1, 2:4] = torch.nan
    return make_leaf(2, 2, 3), make_leaf(2, 3), make_leaf(2, 3), values, 1, 5


def make_mixture_backward_arguments():
    *inputs, start, stop = tree_map(detach_tensor, make_mixture_arguments())
    out, weight_sum = OPERATORS.period_mixture(*inputs, start, stop)
    return torch.randn_like(out), *inputs, out, weight_sum, start


def make_sums_arguments():
    inputs = torch.randn(6, 4), torch.rand(6, 4), torch.randn(2, 3, 7, 3, 1), torch.randn(6, 7)
    past_blocks = blocks.make_equal_blocks(4, 2)
    return (
        *inputs,
        past_blocks,
        blocks.make_suffix_blocks(4, [4, 3]),
        blocks.make_equal_blocks(2, 2),
    )


def is_floating(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def detach_tensor(value):
    return value.detach() if is_floating(value) else value


def to_double(value):
    return (
        value.detach().double().requires_grad_(value.requires_grad) if is_floating(value) else value
    )


DIFFERENTIABLE_CASES = {
    "sparse_matmul": lambda: (make_leaf(2, 3, 2, 3), make_leaf(1, 7, 2), *make_index(), False),
    "sparse_matmul/transposed": lambda: (
        make_leaf(2, 3, 2, 3),
        make_leaf(2, 7, 2),
        *make_index(),
        True,
    ),
    "edge_products": lambda: (make_leaf(2, 3, 2, 3), make_leaf(2, 3, 2, 3), *make_index()),
    "graph_attention": make_attention_arguments,
    "period_mixture": make_mixture_arguments,
    "seeded_dropout": lambda: (make_leaf(4, 5), torch.tensor(7), 0.3),
}
CASES = DIFFERENTIABLE_CASES | {
    "graph_attention_backward": make_attention_backward_arguments,
    "period_mixture_backward": make_mixture_backward_arguments,
    "period_sums": make_sums_arguments,
    "sort_edges": lambda: (EDGE_INDEX, 3),
}


def get_operator(case):
    return getattr(OPERATORS, case.partition("/")[0]).default


def test_every_operator_has_case():
    names = torch._C._dispatch_get_all_op_names()
    registered = {name for name in names if name.startswith("stgraph::")}
    assert registered == {get_operator(case).name() for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_operator_passes_opcheck(case):
    arguments = CASES[case]()
    # The schema check compares the arguments before and after the call, and NaN != NaN.
    arguments = [
        value.nan_to_num() if is_floating(value) and not value.requires_grad else value
        for value in arguments
    ]
    torch.library.opcheck(get_operator(case), tuple(arguments))


@pytest.mark.parametrize("case", CASES)
def test_kernel_matches_float64_reference(case):
    operator = get_operator(case)
    arguments = CASES[case]()
    expected = operator(*map(to_double, arguments))
    torch.testing.assert_close(
        operator(*arguments), expected, check_dtype=False, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("case", DIFFERENTIABLE_CASES)
def test_derivatives_match_finite_differences(case):
    arguments = tuple(map(to_double, CASES[case]()))
    assert torch.autograd.gradcheck(get_operator(case), arguments, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(get_operator(case), arguments, fast_mode=True)


@pytest.mark.parametrize("case", CASES)
def test_vmap_equals_loop(case):
    operator = get_operator(case)
    first, *rest = CASES[case]()
    samples = first, first.flip(0)
    actual = torch.func.vmap(lambda sample: operator(sample, *rest), in_dims=1)(
        torch.stack(samples, 1)
    )
    expected = tree_map(
        lambda *outputs: torch.stack(outputs), *(operator(sample, *rest) for sample in samples)
    )
    torch.testing.assert_close(actual, expected)

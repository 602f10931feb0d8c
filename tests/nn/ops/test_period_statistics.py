import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.nn import blocks
from stgraph.nn.ops.period_statistics import StepWeights, compute_period_sums


def make_values_with_gaps(*shape):
    return torch.randn(shape).masked_fill(torch.rand(shape) < 0.2, torch.nan)


@given(st.integers(1, 35), st.integers(1, 40), st.integers(0, 3), st.integers(1, 9))
def test_kernel_matches_float64_reference(num_nodes, compared, older_steps, horizon):
    step_count = older_steps + compared + horizon
    x = make_values_with_gaps(2 * num_nodes, compared)
    periods = make_values_with_gaps(2, 3, step_count, num_nodes, 1)
    typical = torch.randn(2 * num_nodes, step_count)
    step_weights = StepWeights(
        torch.rand(compared),
        blocks.make_growing_blocks(compared, singles=2, blocks=5),
        blocks.make_suffix_blocks(compared, [compared, 3]),
        blocks.make_equal_blocks(horizon, 4),
    )
    double_weights = StepWeights(*(weights.double() for weights in step_weights))
    expected = compute_period_sums(x.double(), periods.double(), typical.double(), double_weights)
    actual = compute_period_sums(x, periods, typical, step_weights)
    torch.testing.assert_close(
        actual, expected, check_dtype=False, atol=1e-4, rtol=0, equal_nan=True
    )

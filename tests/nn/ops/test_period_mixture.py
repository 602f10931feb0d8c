import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.nn.ops.period_mixture import mix_periods
from tests.helpers import assert_matches_reference


@given(st.integers(1, 5), st.integers(0, 3), st.integers(1, 40))
def test_mixture_is_weighted_mean_of_observed_values(heads, start, step_count):
    values = torch.randn(3, 4, start + step_count + 1)
    values[:, 1:][torch.rand(3, 3, start + step_count + 1) < 0.3] = torch.nan

    def run_operator(weights, gain, offset):
        return mix_periods(
            weights, gain, offset, values.to(weights), range(start, start + step_count)
        )

    def run_reference(weights, gain, offset):
        selected = values[:, None, :, start:-1].double()
        step_weights = weights[..., None] * selected.isfinite()
        adjusted = gain[:, None, :, None] * selected.nan_to_num() + offset[:, None, :, None]
        return (step_weights * adjusted).sum(2) / step_weights.sum(2)

    weights = 0.1 + torch.rand(3, heads, 4)
    gain = torch.randn(3, 4)
    offset = torch.randn(3, 4)
    assert_matches_reference(run_operator, run_reference, weights, gain, offset, tolerance=1e-4)

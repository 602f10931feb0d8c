from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stgraph.nn.ops import convolution
from tests.helpers import assert_matches_reference
from tests.nn.derivatives import assert_higher_derivatives_match_float64


@pytest.mark.parametrize("has_avx512", [False, True])
@given(
    st.sampled_from([2, 16]),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 5),
)
def test_convolve_time_equals_conv1d(
    has_avx512, channels, kernel_size, dilation, stride, extra_steps
):
    def run_operator(x, weight, bias):
        return convolution.convolve_time(x, weight, bias, dilation, stride)

    def run_reference(x, weight, bias):
        out = torch.conv1d(x.permute(1, 2, 3, 0).flatten(0, 1), weight, bias, dilation=dilation)
        return out.unflatten(0, (3, 2)).permute(3, 0, 1, 2)[extra_steps % stride :: stride]

    x = torch.randn((kernel_size - 1) * dilation + 1 + extra_steps, 3, 2, channels)
    weight = torch.randn(5, channels, kernel_size)
    with mock.patch.object(convolution, "HAS_AVX512", has_avx512):
        assert_matches_reference(run_operator, run_reference, x, weight, torch.randn(5))


@pytest.mark.parametrize("has_avx512", [False, True])
def test_second_derivatives_match_reference(monkeypatch, has_avx512):
    monkeypatch.setattr(convolution, "HAS_AVX512", has_avx512)
    inputs = torch.randn(7, 3, 2, 16), torch.randn(5, 16, 2) / 5, torch.randn(5)
    assert_higher_derivatives_match_float64(
        lambda *args: convolution.convolve_time(*args, 2), *inputs
    )

import pytest
import torch

from stgraph.nn.ops import products
from tests.helpers import assert_matches_reference
from tests.nn.derivatives import assert_higher_derivatives_match_float64


@pytest.fixture(autouse=True)
def onednn_at_any_size(monkeypatch):
    monkeypatch.setattr(products, "MIN_ONEDNN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(products, "HAS_ONEDNN_LINEAR", torch.backends.mkldnn.is_available())


@pytest.mark.parametrize("out_channels", [3, 40])
def test_linear_equals_matrix_product(out_channels):
    x = torch.randn(7, 5, 20)
    weight = torch.randn(out_channels, 20)
    assert_matches_reference(products.apply_linear, lambda x, weight: x @ weight.T, x, weight)


@pytest.mark.parametrize("out_channels", [3, 40])
def test_linear_accepts_strided_inputs_bias_and_addend(out_channels):
    def run_operator(x, weight, bias, addend):
        return products.apply_linear(x.transpose(0, 1), weight[:, 5:25], bias, addend)

    def run_reference(x, weight, bias, addend):
        return x.transpose(0, 1) @ weight[:, 5:25].T + bias + addend

    x = torch.randn(7, 5, 20)
    weight = torch.randn(out_channels, 30)
    bias = torch.randn(out_channels)
    addend = torch.randn(5, 7, out_channels)
    assert_matches_reference(run_operator, run_reference, x, weight, bias, addend)


@pytest.mark.parametrize("has_addend", [False, True])
def test_second_derivatives_match_reference(has_addend):
    def run_operator(x, weight, bias, addend):
        return (
            products.apply_linear(
                x.transpose(0, 1), weight[:, 5:25], bias, addend if has_addend else None
            )
            + addend
        )

    inputs = torch.randn(7, 5, 20), torch.randn(3, 30) / 5, torch.randn(3), torch.randn(5, 7, 3)
    assert_higher_derivatives_match_float64(run_operator, *inputs)

import pytest
import torch

from stgraph.nn.ops.dropout import dropout


def test_backward_uses_mask_of_forward():
    x = torch.ones(400, 500, requires_grad=True)
    out = dropout(x, 0.3, training=True)
    out.sum().backward()
    assert torch.equal(x.grad, out)


def test_elements_are_dropped_independently_and_mean_is_preserved():
    x = torch.ones(400, 500)
    out = dropout(x, 0.3, training=True)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
    for other in dropout(x, 0.3, training=True), out.roll(1, 0), out.roll(1, 1):
        assert ((out == 0) & (other == 0)).float().mean() == pytest.approx(0.09, abs=0.004)


def test_input_is_unchanged_in_evaluation():
    x = torch.ones(4, 5)
    assert dropout(x, 0.3, training=False) is x

"""Checks of derivatives beyond one plain backward pass."""

import torch
from torch.autograd import forward_ad


def compute_penalty_gradients(out, leaves):
    """Return the gradients of a loss, and those of a penalty on them, which are of second order."""
    gradients = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
    penalty = sum(gradient.square().sum() for gradient in gradients)
    return gradients, torch.autograd.grad(penalty, leaves, materialize_grads=True)


def compute_higher_derivatives(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    cotangents = torch.linspace(-1, 2, 2 * out.numel()).view(2, *out.shape).to(out.dtype)

    def run_backward(cotangent):
        return torch.autograd.grad(out, leaves, cotangent, retain_graph=True)

    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(tensor, tensor.cos()) for tensor in inputs]
        tangent = forward_ad.unpack_dual(function(*duals)).tangent
    return {
        "forward mode": tangent,
        "vmap over backward": torch.func.vmap(run_backward)(cotangents),
        "batched backward": torch.autograd.grad(
            out, leaves, cotangents, retain_graph=True, is_grads_batched=True
        ),
        "second order": compute_penalty_gradients(out, leaves),
    }


def assert_higher_derivatives_match_float64(function, *inputs):
    """Compare the fast path, which runs in float32, with plain torch, which runs in float64."""
    actual = compute_higher_derivatives(function, inputs)
    expected = compute_higher_derivatives(function, [tensor.double() for tensor in inputs])
    torch.testing.assert_close(actual, expected, check_dtype=False, atol=1e-3, rtol=1e-3)

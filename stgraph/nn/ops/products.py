"""Large linear maps through oneDNN, which is twice as fast as torch's default on AMD's AVX-512."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from stgraph.nn.ops.backend import can_use_autograd_function, has_function_transforms

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
HAS_ONEDNN_LINEAR = HAS_AVX512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
MIN_ONEDNN_MULTIPLICATIONS = 2**21  # below this, the call overhead exceeds the gain


def apply_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    """Return `x weightᵀ + bias + addend`, where `addend` has the shape of the result."""
    if _should_use_onednn(x, weight):
        flat_addend = None if addend is None else addend.reshape(-1, addend.size(-1))
        rows = x.reshape(-1, x.size(-1)).contiguous()
        out = _OneDnnLinear.apply(rows, weight.contiguous(), bias, flat_addend)
        return out.view(*x.shape[:-1], -1)
    if addend is None:
        return nn.functional.linear(x, weight, bias)
    out = torch.addmm(addend.flatten(0, -2), x.flatten(0, -2), weight.T)
    out = out if addend.dim() == 2 else out.view(addend.shape)
    return out if bias is None else out + bias


class Linear(nn.Linear):
    """A `torch.nn.Linear` that calls `apply_linear`."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply the linear map to the last axis of `x`."""
        return apply_linear(x, self.weight, self.bias)


def _should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    return bool(
        HAS_ONEDNN_LINEAR
        and can_use_autograd_function(x)
        and torch.backends.mkldnn.enabled
        and x.numel() * len(weight) >= MIN_ONEDNN_MULTIPLICATIONS
        and weight.dtype == x.dtype
    )


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, addend: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        if addend is None:
            return _call_onednn(x, weight, bias)
        return torch.ops.mkldnn._linear_pointwise.binary(
            x, addend.contiguous(), weight, bias, "add"
        )

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, needs_addend = ctx.needs_input_grad
        grad_output = grad_output.contiguous()
        grad_x = None
        if needs_x and (torch.is_grad_enabled() or has_function_transforms()):
            grad_x = grad_output @ weight  # oneDNN's operator has no derivative and no vmap rule
        elif needs_x:
            grad_x = _call_onednn(grad_output, weight.T)
        return (
            grad_x,
            _compute_weight_gradient(x, grad_output) if needs_weight else None,
            grad_output.sum(0) if needs_bias else None,
            grad_output if needs_addend else None,
        )


def _call_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _compute_weight_gradient(x: Tensor, grad_output: Tensor) -> Tensor:
    """Return `grad_outputᵀ x` through a 1 × 1 convolution, which transposes neither factor."""
    image = x[None, None].permute(0, 3, 1, 2)
    grad_image = grad_output[None, None].permute(0, 3, 1, 2)
    return conv2d_weight(image, (grad_output.size(1), x.size(1), 1, 1), grad_image)[..., 0, 0]

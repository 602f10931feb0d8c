"""Convolution along the time axis of a time-major tensor, `[time, node, batch, channel]`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.backend import can_use_autograd_function
from stgraph.nn.ops.products import HAS_AVX512, apply_linear

_MIN_CONV2D_CHANNELS = 16  # below this, one product over the concatenated taps is faster


def convolve_time(
    x: Tensor, weight: Tensor, bias: Tensor, dilation: int = 1, stride: int = 1
) -> Tensor:
    """Apply an unpadded convolution with `weight` of shape `[out, in, tap]`, oldest tap first.

    The stride is counted back from the last step.
    """
    _, in_channels, kernel_size = weight.shape
    receptive_field = (kernel_size - 1) * dilation + 1
    step_count = x.size(0) - receptive_field + 1
    if step_count < 1:
        raise InvalidArgumentError(
            f"With kernel_size={kernel_size} and dilation={dilation}, x must have at least "
            f"{receptive_field} time steps, got {x.size(0)}."
        )
    if kernel_size == stride == 1:
        return apply_linear(x, weight.squeeze(2), bias)
    is_strided = stride > 1 and step_count > 1
    if in_channels >= _MIN_CONV2D_CHANNELS and not is_strided and can_use_autograd_function(x):
        image = x.flatten(1, 2)[None].permute(0, 3, 1, 2)  # channels last, so nothing is copied
        convolve = _convolve_image if HAS_AVX512 else _ConvolutionWithTapGradient.apply
        out = convolve(image, weight[..., None], bias, dilation)
        return out.permute(0, 2, 3, 1).reshape(step_count, *x.shape[1:3], -1)
    if step_count == 1:
        columns = x[::dilation].permute(1, 2, 0, 3).flatten(2)[None]
    else:
        first_step = (step_count - 1) % stride
        span = step_count - first_step
        tap_starts = range(first_step, first_step + receptive_field, dilation)
        columns = torch.cat([x[start : start + span : stride] for start in tap_starts], dim=-1)
    return apply_linear(columns, weight.transpose(1, 2).flatten(1), bias)


def _convolve_image(image: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    return conv2d(image, weight, bias, dilation=(dilation, 1))


class _ConvolutionWithTapGradient(torch.autograd.Function):
    """Without AVX-512, one product per tap is five times as fast as oneDNN's weight gradient."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        ctx.dilation = dilation
        ctx.save_for_backward(image, weight)
        return _convolve_image(image, weight, bias, dilation)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        # Channels last. `memory_format=` would fail under vmap.
        grad_output = grad_output.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        x = image[0].permute(1, 2, 0)  # [time, series, channel]
        step_count = grad_output.size(2)
        grad_rows = grad_output[0].permute(1, 2, 0).reshape(-1, weight.size(0))
        taps = (x[tap * ctx.dilation :][:step_count].flatten(0, 1) for tap in range(weight.size(2)))
        grad_weight = torch.stack([grad_rows.T @ tap for tap in taps], dim=2)[..., None]
        grad_image, _, _ = torch.ops.aten.convolution_backward(
            grad_output,
            image,
            weight,
            bias_sizes=None,
            stride=(1, 1),
            padding=(0, 0),
            dilation=(ctx.dilation, 1),
            transposed=False,
            output_padding=(0, 0),
            groups=1,
            output_mask=(True, False, False),
        )
        return grad_image, grad_weight, grad_rows.sum(0), None

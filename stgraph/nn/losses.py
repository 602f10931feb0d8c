"""Losses over the observed targets only."""

from collections.abc import Callable

import torch
from torch import Tensor


def _compute_huber_loss(error: Tensor) -> Tensor:
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")


ELEMENTWISE_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "mae": torch.abs,
    "mse": torch.square,
    "rmse": torch.square,
    "huber": _compute_huber_loss,
}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average `values` over the elements where `mask` is true.

    Args:
        values: The values. Those outside the mask may be NaN.
        mask: A boolean tensor with the shape of `values`.

    Returns:
        The mean as a scalar, or 0 if no element of `mask` is true.

    Examples:
        >>> sg.nn.masked_mean(torch.tensor([1.0, 3.0, torch.nan]), torch.tensor([True, True, False]))
        tensor(2.)
    """
    return torch.where(mask, values, 0).sum() / mask.sum().clamp_min(1)

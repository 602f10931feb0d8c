"""Summary statistics over the first dimension of a tensor in which NaN is missing."""

import torch
from torch import Tensor

_MAX_SAMPLE_COUNT = 8192  # enough for a quantile or a regression


def compute_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation, accumulated in float64."""
    mean = values.nanmean(0, dtype=torch.float64).float()
    return mean, (values - mean).double().square_().nanmean(0).sqrt().float()


def compute_range(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum, which are NaN for a series without a value."""
    is_empty = values.isnan().all(0)
    minimum = values.nan_to_num(torch.inf).amin(0)
    maximum = values.nan_to_num(-torch.inf).amax(0)
    return minimum.masked_fill(is_empty, torch.nan), maximum.masked_fill(is_empty, torch.nan)


def subsample_steps(values: Tensor) -> Tensor:
    """Return a random subset of the steps, which depends only on `len(values)`."""
    order = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))
    return values[order[:_MAX_SAMPLE_COUNT]]

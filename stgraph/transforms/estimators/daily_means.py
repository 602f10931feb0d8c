"""Daily means, and the level of the same weekday in the adjacent weeks."""

import torch
from torch import Tensor

_REFERENCE_WEEKS = -3, -2, -1, 1, 2, 3


def compute_daily_means(values: Tensor, day_index: Tensor) -> Tensor:
    """Map `[time, ...]` to `[day, ...]`. A day is NaN unless most of its readings exist."""
    zeros = torch.zeros(int(day_index[-1]) + 1, *values.shape[1:])
    total = zeros.index_add(0, day_index, values.nan_to_num())
    count = zeros.index_add(0, day_index, values.isfinite().float())
    return (total / count).where(count > count.amax(0) / 2, torch.nan)


def compute_weekday_medians(means: Tensor) -> Tensor:
    """Return the median of `means`, `[day, ...]`, over the same weekday of the adjacent weeks."""
    margin = 7 * max(_REFERENCE_WEEKS)
    padding = means.new_full((margin, *means.shape[1:]), torch.nan)
    padded = torch.cat([padding, means, padding])
    shifted = [padded.narrow(0, margin + 7 * week, len(means)) for week in _REFERENCE_WEEKS]
    return torch.stack(shifted).nanmedian(0).values

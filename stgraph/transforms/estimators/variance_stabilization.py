"""Transformations that give deviations a similar variance at all sensors and times of day."""

from torch import Tensor

_RELATIVE_OFFSET = 0.02  # as a fraction of a series' mean; it bounds the slope of the root at 0
_PRIOR_COUNT = 10  # the overall scale counts as this many readings in each slot
_OVERALL_WEIGHT = 0.3  # the minimum weight of the overall scale


class SquareRootStabilizer:
    """The square root of each non-negative series, whose noise grows with its level.

    Args:
        values: `[time, series]`. A series with a negative value is left unchanged.
    """

    def __init__(self, values: Tensor):
        self.is_non_negative = ~(values < 0).any(0)
        self.offset = _RELATIVE_OFFSET * values.nanmean(0).abs().nan_to_num()

    def apply(self, values: Tensor) -> Tensor:
        """Transform `[..., series]`."""
        return (values.clamp_min(0) + self.offset).sqrt().where(self.is_non_negative, values)

    def invert(self, roots: Tensor) -> Tensor:
        """Invert `apply`, and clip the non-negative series at 0."""
        values = (roots.clamp_min(0).square() - self.offset).clamp_min(0)
        return values.where(self.is_non_negative, roots)


def estimate_scale_by_slot(deviation: Tensor, slot: Tensor) -> Tensor:
    """Return `[time, series]`, the mean absolute deviation at each step's time of day."""
    magnitude = deviation.abs()
    total, count = (
        values.new_zeros(int(slot.max()) + 1, values.size(1)).index_add_(0, slot, values)
        for values in (magnitude.nan_to_num(), magnitude.isfinite().float())
    )
    overall_scale = total.sum(0) / count.sum(0).clamp_min(1)
    slot_scale = (total + _PRIOR_COUNT * overall_scale) / (count + _PRIOR_COUNT)
    return slot_scale.lerp(overall_scale, _OVERALL_WEIGHT)[slot] + 1e-12

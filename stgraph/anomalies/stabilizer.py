"""A variance-stabilizing transformation that does not depend on the units of the readings."""

import torch
from torch import Tensor

from stgraph.transforms.estimators.statistics import compute_range, subsample_steps

_MIN_RELATIVE_OFFSET = 0.02  # of the mean above the minimum; it bounds the slope
_ROOT_EXPONENT = 0.5
_MIN_EXPONENT = 1e-3  # in place of the logarithm, which is the limit at 0
_MIN_SKEW_RATIO = 1.1  # of the mean level to the median one


class VarianceStabilizer:
    r"""Equalizes the noise of series whose variance grows with their level.

    With $u = x - \min x$ and noise proportional to $(1 + c u)^{1 - \lambda}$, it is the Box-Cox
    transform $((1 + c u)^\lambda - 1) / (c \lambda)$. That tends to $u$ for noise of a constant size,
    and is a square root for counts and a logarithm for proportional noise, as of a river. It estimates
    $c \ge 0$ and $\lambda \le 1/2$ for each series, so the zero of the units has no effect.

    Args:
        values: `[time, series]`. NaN is missing.
        lag: The noise is measured by differences over this many steps.
        resolution: `[series]`, the smallest change of a reading.
    """

    def __init__(self, values: Tensor, lag: int, resolution: Tensor):
        self.minimum = compute_range(values)[0].nan_to_num()
        steps = subsample_steps(torch.arange(max(len(values) - lag, 0)))
        earlier = values[steps] - self.minimum
        later = values[steps + lag] - self.minimum
        level = (earlier + later) / 2
        mean_level = level.nanmean(0)
        noise = (later - earlier).abs()
        (low_level, low_noise), (high_level, high_noise) = (
            (level.where(mask, torch.nan).nanmean(0), noise.where(mask, torch.nan).nanmean(0))
            for mask in (level <= mean_level, level > mean_level)
        )
        variance_ratio = (low_noise / high_noise).square()
        intercept = (variance_ratio * high_level - low_level).clamp_min(0)
        curvature = (1 - variance_ratio).clamp_min(0) / intercept
        max_curvature = 1 / (_MIN_RELATIVE_OFFSET * mean_level)
        self.curvature = curvature.minimum(max_curvature).nan_to_num(0, 0)
        level_ratio = (1 + self.curvature * high_level) / (1 + self.curvature * low_level)
        exponent = 1 + variance_ratio.log() / (2 * level_ratio.log())
        # The root suffices below the maximum curvature. In sparse counts, the low level is only the
        # zeros, whose lack of noise says nothing about the exponent.
        is_estimated = (curvature > max_curvature) & (mean_level > resolution)
        # In symmetric data, one short rise would lower the exponent enough to hide itself. The
        # median series decides, because a long fault skews its own.
        is_skewed = (mean_level / level.nanmedian(0).values).nanmedian() > _MIN_SKEW_RATIO
        exponent = exponent.where(is_estimated & is_skewed, _ROOT_EXPONENT)
        self.exponent = exponent.nan_to_num(_ROOT_EXPONENT).clamp(_MIN_EXPONENT, _ROOT_EXPONENT)

    def apply(self, values: Tensor) -> Tensor:
        """Transform `[..., series]`. Below the minimum, the map is linear."""
        excess = values - self.minimum
        curved = self.curvature * excess
        powers = (self.exponent * curved.log1p()).expm1()
        return (powers / (self.curvature * self.exponent)).where(curved > 0, excess)

    def invert(self, stabilized: Tensor) -> Tensor:
        """Invert `apply`."""
        powers = self.curvature * self.exponent * stabilized
        excess = (powers.log1p() / self.exponent).expm1() / self.curvature
        return self.minimum + excess.where(powers > 0, stabilized)

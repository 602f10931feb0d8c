"""Quantiles beyond the most extreme one that is available."""

from collections.abc import Sequence
from statistics import NormalDist


def compute_tail_factors(probabilities: Sequence[float], min_probability: float) -> list[float]:
    """Return the factors that extend the available quantiles to `probabilities`, in a normal tail.

    Quantiles are available from `min_probability` to `1 - min_probability`. Beyond them, a factor
    scales the distance of the nearest one from the median. Between them it is 1.
    """
    inverse_cdf = NormalDist().inv_cdf
    limit = abs(inverse_cdf(min_probability))
    return [max(abs(inverse_cdf(value)) / limit, 1) if limit else 1 for value in probabilities]

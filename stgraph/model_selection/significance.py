"""The Diebold-Mariano test of equal forecast accuracy."""

import math

import numpy as np

_TERM_COUNT_FACTOR = 0.4  # times origins^(2/3), the usual balance of the test's size and power
_OVERLAPS_PER_TERM = 3  # keeps the terms' periods longer than the dependence from overlap


def compute_p_value(differences: np.ndarray, overlap: int) -> float:
    """Return the two-sided p-value of the hypothesis that two forecasters are equally accurate.

    Adjacent origins share targets, so their differences are correlated. The variance of the mean
    is therefore estimated from the lowest frequencies of their cosine transform. The statistic then
    has Student's t distribution, with one degree of freedom per term.

    Args:
        differences: One forecaster's loss minus the other's at each origin, in time order.
        overlap: The number of consecutive origins that forecast the same time.

    Returns:
        The p-value, or NaN if the origins do not span two separate horizons.
    """
    from scipy import fft, stats

    differences = differences[np.isfinite(differences)].astype(float)
    count = len(differences)
    if count < 2 * overlap:
        return math.nan
    if not differences.any():
        return 1.0
    max_term_count = count / (_OVERLAPS_PER_TERM * overlap)
    term_count = max(1, int(min(_TERM_COUNT_FACTOR * count ** (2 / 3), max_term_count)))
    variance = np.square(fft.dct(differences, norm="ortho")[1 : term_count + 1]).mean() / count
    statistic = abs(differences.mean()) / math.sqrt(variance) if variance else math.inf
    return float(2 * stats.t.sf(statistic, term_count))

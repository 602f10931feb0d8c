"""Adaptive conformal inference: the factor by which recent misses widen or narrow an interval."""

import numpy as np

from stgraph.forecasting.uncertainty.residual_paths import REFERENCE_LEVEL

_MISS_RATE = 1 - REFERENCE_LEVEL / 100
_SHARPNESS = 4  # of the miss indicator, which is smooth so that rounding cannot flip it
# The step size for n origins is gain / sqrt(n + offset), as in online gradient descent.
_STEP_GAIN = 1.1
_STEP_OFFSET = 3
_POOLED_FRACTION = 0.5  # of a series' update that comes from all series
_LATEST_ORIGIN_COUNT = 7  # whose mean score is a minimum for the factor
_GAUSSIAN_MEAN_SCORE = 0.485  # of a calibrated interval
_SIGNIFICANT_RATIO = 1.75  # to that mean; a smaller one may be chance, and is discounted
_MAX_SCORE = 20


def track_width_factors(
    scores: np.ndarray, weights: np.ndarray, pooled_mask: np.ndarray | None = None
) -> np.ndarray:
    """Replay the origins from a factor of 1, and return the last factor of each series.

    At each origin, the logarithm of the factor rises by the rate at which the scaled interval
    missed, less the nominal rate. That is too slow after a large change, so the factor is at least
    what the mean size of the latest errors implies.

    Args:
        scores: `[origin, step, sensor, variable]`, the errors as multiples of the reference
            interval's width on their side. The latest origin is first.
        weights: The known fraction of each error. At 0, the score may be NaN.
        pooled_mask: `[sensor, variable]`, the series whose misses also count for the others.
    """
    scores = np.abs(np.nan_to_num(scores)).clip(1e-30, _MAX_SCORE)
    log_scores = np.log(scores)
    origin_weights = weights.mean(1)
    log_factors = np.zeros_like(origin_weights[0])
    step_size = _STEP_GAIN / np.sqrt((origin_weights > 0).sum(0, dtype="f4") + _STEP_OFFSET)
    for index in np.flatnonzero(origin_weights.any((1, 2)))[::-1]:
        misses = (1 + np.tanh(_SHARPNESS * (log_scores[index] - log_factors))) / 2
        excess = (weights[index] * (misses - _MISS_RATE)).mean(0)
        if pooled_mask is not None:
            known_mask = pooled_mask & (origin_weights[index] > 0)
            pooled_excess = excess.sum(0, where=known_mask) / known_mask.sum(0).clip(1)
            excess += _POOLED_FRACTION * (pooled_excess - excess)
        log_factors += step_size * excess
    mean_score = (weights * scores)[:_LATEST_ORIGIN_COUNT].mean(1).sum(0) / _LATEST_ORIGIN_COUNT
    ratio = mean_score / _GAUSSIAN_MEAN_SCORE
    return np.maximum(np.exp(log_factors), ratio * np.minimum(ratio / _SIGNIFICANT_RATIO, 1))

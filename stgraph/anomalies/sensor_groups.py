"""The distinction between a fault of many sensors and an event that concerns all of them."""

import numpy as np

MIN_NETWORK_SENSORS = 3  # with a reading, for their majority to represent the sensor network

_MIN_UNAFFECTED_FRACTION = 0.1
_MAX_UNAFFECTED_RATIO = 0.2  # of the median deviations of the two clusters
_MIN_SEPARATION = 2.0  # the ratio of the deviations at the clusters' facing edges
_EDGE_QUANTILE = 0.1


def find_affected_sensors(deviation: np.ndarray) -> np.ndarray:
    """Return the mask of the sensors that deviate while the others are normal.

    A real event, such as a holiday, moves the sensors by a continuum of amounts. A fault leaves two
    separate clusters, one of them at 0. Without those, the mask is false everywhere.

    Args:
        deviation: `[sensor]`, standardized, and positive in the direction of the event.
    """
    values = np.sort(deviation[np.isfinite(deviation)])
    if len(values) < 2:
        return np.zeros(len(deviation), bool)
    # Otsu's threshold, on a log scale because sensors differ in their signal-to-noise ratio.
    logs = np.arcsinh(values)
    counts = np.arange(1, len(values))
    between_variance = (logs - logs.mean()).cumsum()[:-1] ** 2 / (counts * (len(values) - counts))
    unaffected, affected = np.split(values, [1 + between_variance.argmax()])
    unaffected = np.abs(unaffected)
    is_separate = (
        len(unaffected) >= _MIN_UNAFFECTED_FRACTION * len(values)
        and np.median(unaffected) < _MAX_UNAFFECTED_RATIO * np.median(affected)
        and _MIN_SEPARATION * np.quantile(unaffected, 1 - _EDGE_QUANTILE)
        < np.quantile(affected, _EDGE_QUANTILE)
    )
    return is_separate & (deviation >= affected[0])

"""Detection of outages: gaps that are too long to be chance."""

import numpy as np
import torch

from stgraph.anomalies.episodes import Episodes

_MIN_STEP_COUNT = 3
_MIN_DAY_FRACTION = 1 / 8
_SIGNIFICANCE_LEVEL = 1e-6  # that independent gaps form a run of this length


def find_outages(gap_mask: np.ndarray, excused_mask: np.ndarray, steps_per_day: int) -> Episodes:
    """Find the gaps that are long for their series, after its first reading.

    Args:
        gap_mask: `[time, series]`, true without a reading.
        excused_mask: The steps that do not count toward the length of a gap, such as closed times.
        steps_per_day: The number of steps per day.
    """
    gaps = Episodes.from_mask(gap_mask)
    lengths = gaps.sum_values(torch.from_numpy(gap_mask & ~excused_mask).float())
    # The rate at which gaps begin, unlike the fraction of gaps, does not grow with an outage.
    gap_counts = np.bincount(gaps.series, lengths > 0, gap_mask.shape[1])
    rates = (gap_counts / np.maximum((~gap_mask).sum(0), gap_counts + 1))[gaps.series]
    is_long = lengths >= max(_MIN_STEP_COUNT, _MIN_DAY_FRACTION * steps_per_day)
    is_significant = rates**lengths < _SIGNIFICANCE_LEVEL
    precedes_first_reading = (gaps.start == 0) & (gaps.stop < len(gap_mask))
    return gaps.filter_by_mask(is_long & is_significant & ~precedes_first_reading)

"""Detection of a few rows that are far in time from all others, as with a mistyped year."""

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.raw_table import RawTable
from stgraph.utils.time_grid import DAY, to_ticks

# A shorter gap before the latest rows is a weekend or an ordinary outage.
_MIN_GAP_DURATION = 3 * DAY
_MIN_GAP_STEPS = 12
# More rows than one per this many steps of the gap are data that resumed.
_GAP_STEPS_PER_STRAY_TIME = 50
_MIN_RATIO_TO_OTHER_GAPS = 2
_MIN_LEADING_GAP_FRACTION = 1 / 3  # of the other rows' span; a shorter gap only adds missing steps


def check_stray_times(table: RawTable, unique_times: pd.Index, time_codes: np.ndarray) -> None:
    """Raise `DataError` if a few times at either end are isolated by an unprecedented gap.

    Args:
        table: The rows, for the error message.
        unique_times: The unique timestamps or step numbers.
        time_codes: The index of each row in `unique_times`.
    """
    ticks = to_ticks(unique_times)
    min_gap = _MIN_GAP_DURATION if isinstance(unique_times, pd.DatetimeIndex) else 0
    first_tick, last_tick = _find_plausible_range(np.sort(ticks), min_gap)
    is_stray = (ticks < first_tick) | (ticks > last_tick)
    if not is_stray.any():
        is_stray = _find_misordered_last_time(ticks, time_codes)
    if not is_stray.any():
        return
    row_indices = np.flatnonzero(is_stray[time_codes])
    location, removal_advice = table.describe_rows(row_indices)
    other_times = unique_times[~is_stray]
    raise DataError(
        f"The time {unique_times[time_codes[row_indices[0]]]} ({location}) is far from the other "
        f"rows, which run from {other_times.min()} to {other_times.max()}. Correct it, or "
        f"{removal_advice}. If it is right, add empty rows for the steps in between."
    )


def _find_misordered_last_time(ticks: np.ndarray, time_codes: np.ndarray) -> np.ndarray:
    """Mark the latest time if it follows a gap, and its rows lie between those of much earlier steps.

    Rows after an outage would be at an end of the table, or of their sensor's block of rows.
    """
    sorted_ticks = np.sort(ticks)
    gaps = np.diff(sorted_ticks)
    is_latest = ticks == sorted_ticks[-1]
    if len(gaps) < _MIN_GAP_STEPS or gaps[-1] <= _MIN_RATIO_TO_OTHER_GAPS * gaps[:-1].max():
        return np.zeros_like(is_latest)
    row_mask = is_latest[time_codes]
    other_rows = np.flatnonzero(~row_mask)
    positions = other_rows.searchsorted(np.flatnonzero(row_mask))
    if positions[0] == 0 or positions[-1] == len(other_rows):
        return np.zeros_like(is_latest)
    previous, following = (ticks[time_codes[other_rows[positions + side]]] for side in (-1, 0))
    return is_latest & (np.abs(following - previous) <= 2 * gaps[:-1].max()).all()


def _find_plausible_range(sorted_ticks: np.ndarray, min_gap: int) -> tuple[int, int]:
    """Return the first and the last tick that are not stray."""
    gaps = np.diff(sorted_ticks)
    if len(gaps) < 2 or gaps.max() <= min_gap:
        return sorted_ticks[0], sorted_ticks[-1]
    # The mean accounts for sensors that report seconds apart, which shorten the median.
    short_gaps = gaps[gaps <= min_gap]
    step = max(
        np.quantile(gaps, 0.5, method="lower"), short_gaps.sum() / max(len(short_gaps), 1), 1
    )
    indices = np.flatnonzero(gaps > max(min_gap, _MIN_GAP_STEPS * step))
    counts_before = indices + 1
    counts_after = len(gaps) - indices
    max_counts = np.maximum(gaps[indices] / step / _GAP_STEPS_PER_STRAY_TIME, 2)
    leading = indices[(counts_before <= max_counts) & (counts_before < counts_after)]
    trailing = indices[(counts_after <= max_counts) & (counts_after < counts_before)]

    inner_gaps = gaps[leading.max(initial=-1) + 1 : trailing.min(initial=len(gaps))]
    threshold = _MIN_RATIO_TO_OTHER_GAPS * inner_gaps.max(initial=0)
    leading = leading[gaps[leading] > max(threshold, _MIN_LEADING_GAP_FRACTION * inner_gaps.sum())]
    trailing = trailing[gaps[trailing] > threshold]
    return sorted_ticks[leading.max(initial=-1) + 1], sorted_ticks[trailing.min(initial=len(gaps))]

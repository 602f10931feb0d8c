"""Runs of consecutive true values in a mask."""

import numpy as np


def find_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the runs of true values in each column of a boolean `[time, series]` mask.

    Returns:
        `column_indices`, `starts` and `stops`, each `[run]` and sorted by column and then by start.
        Run `i` is `mask[starts[i] : stops[i], column_indices[i]]`.

    Examples:
        >>> find_runs(np.array([[True, False], [True, True], [False, False], [True, False]]))
        (array([0, 0, 1]), array([0, 3, 1]), array([2, 4, 2]))
    """
    step_count, column_count = mask.shape
    padded_mask = np.zeros((column_count, step_count + 2), bool)
    padded_mask[:, 1:-1] = mask.T
    # flatnonzero has a fast path for booleans that the two-dimensional nonzero lacks.
    boundaries = np.flatnonzero(padded_mask[:, 1:] != padded_mask[:, :-1])
    column_indices, starts = np.divmod(boundaries[::2], step_count + 1)
    return column_indices, starts, boundaries[1::2] % (step_count + 1)


def find_longest_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the longest run of true values in each column of a boolean `[time, series]` mask.

    Returns:
        The lengths and the starts, each `[series]`. Both are 0 for a column without a run. Of runs
        of equal length, the earliest is returned.
    """
    column_indices, starts, stops = find_runs(mask)
    lengths = stops - starts
    max_lengths = np.zeros(mask.shape[1], np.int64)
    np.maximum.at(max_lengths, column_indices, lengths)
    is_longest = lengths == max_lengths[column_indices]
    earliest_starts = np.where(max_lengths > 0, len(mask), 0)
    np.minimum.at(earliest_starts, column_indices[is_longest], starts[is_longest])
    return max_lengths, earliest_starts

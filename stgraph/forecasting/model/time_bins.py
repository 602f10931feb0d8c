"""Means of readings over bins of time, by which tables are compared.

Times are ticks: local microseconds, or step numbers. A bin is three hours, or one step if that is
longer, and bins are numbered from tick 0. With steps of a day or longer, a "day" is one step.
"""

import itertools

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.signal import Signal
from stgraph.utils.time_grid import DAY, HOUR, Freq, get_step_length, to_local_microseconds

_MIN_BIN_LENGTH = 3 * HOUR
_CHUNK_BINS = 8  # bounds the copy of a memory-mapped signal


def to_ticks(times: pd.Index) -> np.ndarray:
    """Return step numbers, or local microseconds that do not decrease when the clock goes back."""
    if not isinstance(times, pd.DatetimeIndex):
        return times.to_numpy("i8", copy=True)
    return np.maximum.accumulate(to_local_microseconds(times))


def get_bin_length(freq: Freq) -> int:
    """Return the length of a bin, in ticks."""
    return freq if isinstance(freq, int) else max(get_step_length(freq), _MIN_BIN_LENGTH)


def count_bins_per_day(freq: Freq) -> int:
    """Return the number of bins in a day, which is at least 1."""
    return 1 if isinstance(freq, int) else max(DAY // get_bin_length(freq), 1)


def find_step_bins(signal: Signal) -> np.ndarray:
    """Return the number of the bin of each step."""
    return to_ticks(signal.times) // get_bin_length(signal.freq)


def find_bin_edges(signal: Signal, bins: range) -> np.ndarray:
    """Return the first step of each of `bins`, and the step after them."""
    return find_step_bins(signal).searchsorted(np.arange(bins.start, bins.stop + 1))


def compute_bin_means(signal: Signal, columns: np.ndarray, bins: range) -> tuple[Tensor, Tensor]:
    """Return the means, NaN if empty, and the counts of the readings, `[bin, column, variable]`."""
    edges = find_bin_edges(signal, bins)
    means = np.full((len(bins), len(columns), len(signal.variables)), np.nan, "f4")
    counts = np.zeros(means.shape, "i4")
    for chunk in map(np.array, itertools.batched(np.diff(edges).nonzero()[0], _CHUNK_BINS)):
        values = signal.values[edges[chunk[0]] : edges[chunk[-1] + 1]].take(columns, axis=1)
        is_observed = np.isfinite(values)
        offsets = edges[chunk] - edges[chunk[0]]
        counts[chunk] = np.add.reduceat(is_observed, offsets, dtype="i4")
        sums = np.add.reduceat(np.where(is_observed, values, 0), offsets, dtype="f8")
        with np.errstate(invalid="ignore"):
            means[chunk] = sums / counts[chunk]
    return torch.from_numpy(means), torch.from_numpy(counts)


def measure_distance(days: Tensor, other_days: Tensor) -> Tensor:
    """Return the mean absolute difference of `[..., bin, node, variable]` over the shared bins."""
    return (days - other_days).abs().nanmean(-3)

"""Detection of episodes: runs of steps whose mean deviation is extreme for their length."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.data.quality.runs import find_runs
from stgraph.transforms.estimators.statistics import subsample_steps
from stgraph.utils.jit import compile_lazily

_REFERENCE_QUANTILE = 0.9  # of a series' absolute sums over runs of one length
_MAX_TAIL_RATIO = 8.0  # to their upper quartile; a larger quantile is that of a long fault
_POOLED_WEIGHT = 0.5  # of the median reference of all series, which one series' faults cannot raise
_THRESHOLD_FACTOR = 2.0  # times the reference, for a long run
# Short runs have heavy tails, so their threshold is multiplied by 1 + penalty / cbrt(length).
_SHORT_RUN_PENALTY = 4.0
_MAX_LENGTH_FRACTION = 1 / 16  # of the steps; longer runs are too few to estimate a reference


class Episodes(NamedTuple):
    """A set of episodes. Each field is `[episode]`.

    Attributes:
        series: The index of the series.
        start: The first step.
        stop: The step after the last.
        sign: 1 for a positive deviation, -1 for a negative one, and 0 if it is undefined.
    """

    series: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    sign: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "Episodes":
        """Return the runs of true values in `[time, series]`, with a sign of 0."""
        series, starts, stops = find_runs(mask)
        return cls(series, starts, stops, np.zeros_like(series))

    @classmethod
    def from_records(cls, records: list[tuple[int, int, int, int]]) -> "Episodes":
        """Return the episodes `(series, start, stop, sign)`."""
        return cls(*np.array(records, np.int64).reshape(-1, 4).T)

    @classmethod
    def from_signs(cls, signs: Tensor) -> "Episodes":
        """Return the runs of positive and of negative values in `[time, series]`."""
        high, low = (cls.from_mask((sign * signs > 0).numpy()) for sign in (1, -1))
        return high._replace(sign=high.sign + 1).append_episodes(low._replace(sign=low.sign - 1))

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps of each episode."""
        return self.stop - self.start

    def filter_by_mask(self, mask: np.ndarray) -> "Episodes":
        """Return the episodes at which `mask` is true."""
        return Episodes(*(field[mask] for field in self))

    def drop_overlapping(self, network_signs: Tensor) -> "Episodes":
        """Drop each episode of which half has its sign in `network_signs`, `[time, variable]`."""
        by_variable = self._replace(series=self.series % network_signs.size(1))
        overlap = by_variable.sum_values(network_signs) * self.sign
        return self.filter_by_mask(overlap < self.lengths / 2)

    def drop_smaller(self, deviation: Tensor, min_sum: Tensor) -> "Episodes":
        """Drop each episode whose absolute sum of `deviation` is below `min_sum`, `[series]`."""
        sizes = np.abs(self.sum_values(deviation))
        return self.filter_by_mask(sizes >= min_sum.numpy()[self.series])

    def append_episodes(self, other: "Episodes") -> "Episodes":
        """Return these episodes, followed by `other`."""
        return Episodes(*map(np.concatenate, zip(self, other)))

    def merge_episodes(self, other: "Episodes", shape: tuple[int, ...]) -> "Episodes":
        """Return the union with `other`, which prevails where the signs differ."""
        return Episodes.from_signs(self.append_episodes(other).to_dense_signs(shape))

    def to_dense_signs(self, shape: tuple[int, ...]) -> Tensor:
        """Return `[time, series]`, with the sign inside each episode and 0 elsewhere."""
        signs = np.zeros(shape, "f4")
        for series, start, stop, sign in zip(*self):
            signs[start:stop, series] = sign
        return torch.from_numpy(signs)

    def sum_values(self, values: Tensor) -> np.ndarray:
        """Sum `[time, series]` over each episode, skipping NaN."""
        prefix_sums = _compute_prefix_sums(values).numpy()
        return prefix_sums[self.series, self.stop] - prefix_sums[self.series, self.start]


def find_episodes(
    deviation: Tensor, max_length: int, min_reference: Tensor, suspect_mask: Tensor
) -> Episodes:
    """Find the runs whose mean deviation is several times the reference for their series and length.

    Args:
        deviation: `[time, series]`. NaN is missing.
        max_length: Means are taken over 1, 2, 4 and up to this many steps. An episode can be longer.
        min_reference: `[series]`, a lower bound on the reference mean deviation.
        suspect_mask: The deviations that are searched, but do not count toward the reference.
    """
    length_limit = max(min(max_length, _MAX_LENGTH_FRACTION * len(deviation)), 1)
    lengths = 2 ** np.arange(int(np.log2(length_limit)) + 1)
    normal_deviation = deviation.masked_fill(suspect_mask, torch.nan)
    prefix_sums = _compute_prefix_sums(normal_deviation)
    prefix_counts = _compute_prefix_sums(normal_deviation.isfinite().float())
    references = torch.stack(
        [_estimate_reference(prefix_sums, prefix_counts, length) for length in lengths.tolist()],
        dim=1,
    )
    pooled = references.nanmedian(0).values
    references = references.where(references.isfinite(), pooled)
    references = references.lerp(pooled, _POOLED_WEIGHT).nan_to_num(torch.inf)
    thresholds = np.maximum(references.numpy(), min_reference[:, None].numpy() * lengths)
    thresholds *= _THRESHOLD_FACTOR * (1 + _SHORT_RUN_PENALTY / np.cbrt(lengths))
    records = [
        (series, *run)
        for series, series_sums in enumerate(_compute_prefix_sums(deviation).numpy())
        for run in _merge_runs(_segment_series(series_sums, lengths, thresholds[series]))
    ]
    return Episodes.from_records(records)


def _compute_prefix_sums(values: Tensor) -> Tensor:
    """Map `[time, series]` to `[series, time + 1]`."""
    return torch.nn.functional.pad(values.T.nan_to_num().double().cumsum(1), (1, 0)).contiguous()


def _estimate_reference(prefix_sums: Tensor, prefix_counts: Tensor, length: int) -> Tensor:
    """Return a quantile of the absolute sums over the mostly observed runs of `length` steps."""
    starts = subsample_steps(torch.arange(prefix_sums.size(1) - length))
    sums = prefix_sums[:, starts + length] - prefix_sums[:, starts]
    counts = prefix_counts[:, starts + length] - prefix_counts[:, starts]
    sizes = sums.abs().where(counts > length / 2, torch.nan)
    quartile, quantile = sizes.nanquantile(sizes.new_tensor([0.75, _REFERENCE_QUANTILE]), 1)
    return quantile.minimum(_MAX_TAIL_RATIO * quartile)


def _segment_series(
    prefix_sums: np.ndarray, lengths: np.ndarray, thresholds: np.ndarray
) -> list[tuple[int, int, int]]:
    """Return `(start, stop, sign)` by binary segmentation: the strongest run, then each side of it."""
    runs = []
    segments = [(0, len(prefix_sums) - 1)]
    while segments:
        segment_start, segment_stop = segments.pop()
        segment_sums = prefix_sums[segment_start : segment_stop + 1]
        start, stop = _find_strongest_run(segment_sums, lengths, thresholds)
        if stop > start:
            start += segment_start
            stop += segment_start
            runs.append((start, stop, 1 if prefix_sums[stop] > prefix_sums[start] else -1))
            segments += [(segment_start, start), (stop, segment_stop)]
    return sorted(runs)


@compile_lazily
def _find_strongest_run(
    prefix_sums: np.ndarray, lengths: np.ndarray, thresholds: np.ndarray
) -> tuple[int, int]:
    """Find the run furthest above its threshold, and fit its ends to where half its mean is exceeded."""
    best_ratio = 1.0
    middle = -1
    mean = 0.0
    for length, threshold in zip(lengths, thresholds):
        for start in range(len(prefix_sums) - length):
            total = prefix_sums[start + length] - prefix_sums[start]
            if abs(total) > best_ratio * threshold:
                best_ratio = abs(total) / threshold
                middle = start + length // 2
                mean = total / length
    if middle < 0:
        return 0, 0
    gain = prefix_sums / mean - np.arange(len(prefix_sums)) / 2
    return int(gain[: middle + 1].argmin()), middle + 1 + int(gain[middle + 1 :].argmax())


def _merge_runs(runs: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Merge consecutive runs of equal sign if the longer one is at least twice their distance."""
    merged: list[tuple[int, int, int]] = []
    for start, stop, sign in runs:
        while merged and merged[-1][2] == sign:
            previous_start, previous_stop, _ = merged[-1]
            if 2 * (start - previous_stop) > max(previous_stop - previous_start, stop - start):
                break
            start = merged.pop()[0]
        merged.append((start, stop, sign))
    return merged

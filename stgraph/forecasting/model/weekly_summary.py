"""Statistics by which a model recognizes its data, and from which no reading can be recovered."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.signal import Signal
from stgraph.forecasting.model.time_bins import (
    compute_bin_means,
    count_bins_per_day,
    find_step_bins,
    get_bin_length,
    measure_distance,
)
from stgraph.utils.time_grid import get_step_length

WEEK_DAYS = 7
WEEK_COUNT = 5
SIGNATURE_LENGTH = 4  # so many different means do not recur by chance
_YEAR_WEEKS = 52
_MIN_READING_COUNT = 5  # in a mean, which is otherwise not stored
_SCALE_QUANTILE = 0.9  # the median would understate a series with rare, large changes


@dataclasses.dataclass(frozen=True)
class WeeklySummary:
    """The mean day of each of the last weeks, and the variation between the days of the last year.

    A week is a fixed block of seven days, so that consecutive models do not hold a moving average.

    Attributes:
        stop_bin: The number of the bin after the last summarized one, which is in the last week.
        means: `[week, bin of the day, node, variable]`, NaN with too few readings.
        pooled_mask: `[week, day, bin of the day, node, variable]`, the bins behind each mean.
        daily_change: `[node, variable]`, the result of `estimate_daily_change`.
        daily_spread: `[node, variable]`, a high quantile of a day's distance from the mean day of
            the previous week.
    """

    stop_bin: int
    means: Tensor
    pooled_mask: Tensor
    daily_change: Tensor
    daily_spread: Tensor

    @classmethod
    def from_signal(cls, signal: Signal, columns: np.ndarray, last_tick: int) -> Self:
        """Summarize the `columns` of `signal` in the bins that are complete at `last_tick`."""
        stop_bin = int(last_tick + get_step_length(signal.freq)) // get_bin_length(signal.freq)
        bins_per_day = count_bins_per_day(signal.freq)
        week_length = WEEK_DAYS * bins_per_day
        stop_week = -(-stop_bin // week_length)
        week_count = stop_week - int(find_step_bins(signal[:1])[0]) // week_length
        first_week = stop_week - min(max(week_count, WEEK_COUNT), _YEAR_WEEKS)
        bins = range(first_week * week_length, stop_week * week_length)
        bin_means, counts = compute_bin_means(signal, columns, bins)
        bin_means[stop_bin - bins.start :] = torch.nan
        counts[stop_bin - bins.start :] = 0
        weeks = bin_means.unflatten(0, (-1, WEEK_DAYS, bins_per_day))
        is_pooled = counts.view_as(weeks).sum(1) >= _MIN_READING_COUNT
        means = pool_days(weeks, weeks.isfinite()).where(is_pooled, torch.nan)
        spreads = measure_distance(weeks[1:], means[:-1, None]).flatten(0, 1)
        return cls(
            stop_bin,
            means[-WEEK_COUNT:].clone(),
            weeks[-WEEK_COUNT:].isfinite(),
            estimate_daily_change(weeks.flatten(0, 1)),
            _estimate_scale(spreads),
        )

    @property
    def bins(self) -> range:
        """The numbers of the bins of all weeks."""
        week_length = WEEK_DAYS * self.means.size(1)
        stop = -(-self.stop_bin // week_length) * week_length
        return range(stop - WEEK_COUNT * week_length, stop)

    def compute_days(self, signal: Signal, columns: np.ndarray) -> Tensor:
        """Return the bin means of the `columns` of `signal` in these weeks, like `pooled_mask`."""
        bin_means, _ = compute_bin_means(signal, columns, self.bins)
        return bin_means.unflatten(0, self.pooled_mask.shape[:3])

    def align(self, stop_bin: int, node_count: int) -> Self:
        """Return the weeks up to `stop_bin`, with nothing for unknown weeks and added nodes."""
        aligned = dataclasses.replace(self, stop_bin=stop_bin)
        week_shift = (aligned.bins.stop - self.bins.stop) // (WEEK_DAYS * self.means.size(1))
        weeks = torch.arange(WEEK_COUNT) + week_shift
        weeks[(weeks < 0) | (weeks > WEEK_COUNT)] = WEEK_COUNT  # the index of the padding

        def pad_nodes(values: Tensor, fill_value: float) -> Tensor:
            padding = 0, 0, 0, node_count - values.size(-2)
            return torch.nn.functional.pad(values, padding, value=fill_value)

        def select_weeks(values: Tensor, fill_value: float) -> Tensor:
            padded = torch.cat([values, torch.full_like(values[:1], fill_value)])
            return pad_nodes(padded[weeks], fill_value)

        return dataclasses.replace(
            aligned,
            means=select_weeks(self.means, torch.nan),
            pooled_mask=select_weeks(self.pooled_mask, False),
            daily_change=pad_nodes(self.daily_change, torch.nan),
            daily_spread=pad_nodes(self.daily_spread, torch.nan),
        )

    def merge(self, earlier: Self, days: Tensor, day_count: float, omitted_days: float) -> Self:
        """Add what only `earlier` has.

        Args:
            earlier: The summary of the data before an update.
            days: The result of `compute_days` for the data of this summary.
            day_count: The length of that data.
            omitted_days: The length of the earlier data that it lacks.
        """
        earlier = earlier.align(self.stop_bin, self.means.size(2))
        is_extended = (earlier.pooled_mask & ~self.pooled_mask).any(1) & earlier.means.isfinite()
        joint_mask = earlier.pooled_mask | self.pooled_mask
        joint_means = pool_days(earlier.means[:, None].where(earlier.pooled_mask, days), joint_mask)
        weight = min(day_count / min(day_count + omitted_days, WEEK_DAYS * _YEAR_WEEKS), 1)

        def blend_scales(scale: Tensor, earlier_scale: Tensor) -> Tensor:
            blended = earlier_scale.lerp(scale, weight)
            return blended.where(blended.isfinite(), scale.fmax(earlier_scale))

        return dataclasses.replace(
            self,
            means=joint_means.where(is_extended, self.means),
            pooled_mask=joint_mask.where(is_extended[:, None], self.pooled_mask),
            daily_change=blend_scales(self.daily_change, earlier.daily_change),
            daily_spread=blend_scales(self.daily_spread, earlier.daily_spread),
        )

    def identify_nodes(self, signal: Signal, columns: np.ndarray) -> np.ndarray:
        """Return the only node whose means each of the `columns` of `signal` repeats, or -1."""
        days = self.compute_days(signal, columns)
        days.flatten(0, 2)[self.stop_bin - self.bins.start :] = torch.nan
        # Only the weeks that `signal` holds from their first learned bin on are comparable.
        is_omitted = self.pooled_mask.flatten(0, 2).flatten(1).any(1)
        is_omitted[max(int(find_step_bins(signal[:1])[0]) - self.bins.start, 0) :] = False
        weeks = ~is_omitted.view(WEEK_COUNT, -1).any(1) & self.means.isfinite().flatten(1).any(1)
        nodes_by_signature: dict[tuple[float, ...], int] = {}
        for node, signature in enumerate(_list_signatures(self.means[weeks])):
            if len(signature) == SIGNATURE_LENGTH:
                nodes_by_signature[signature] = -1 if signature in nodes_by_signature else node
        signatures = _list_signatures(pool_days(days, days.isfinite())[weeks])
        return np.array([nodes_by_signature.get(signature, -1) for signature in signatures])


def pool_days(days: Tensor, mask: Tensor) -> Tensor:
    """Average `[..., day, bin, node, variable]` over the days in `mask`; NaN if one is missing."""
    return (days.where(mask, 0).sum(-4, dtype=torch.float64) / mask.sum(-4)).float()


def estimate_daily_change(days: Tensor) -> Tensor:
    """Return a high quantile of a day's distance from the nearer of the days 1 and 7 before it."""
    changes = measure_distance(days[1:], days[:-1])
    weekly_changes = measure_distance(days[WEEK_DAYS:], days[:-WEEK_DAYS])
    changes[WEEK_DAYS - 1 :] = changes[WEEK_DAYS - 1 :].fmin(weekly_changes)
    return _estimate_scale(changes)


def _estimate_scale(distances: Tensor) -> Tensor:
    """Return a quantile of `[day, node, variable]`, or NaN if it would describe too few days."""
    scale = distances.nanquantile(_SCALE_QUANTILE, 0)
    return scale.where(distances.isfinite().sum(0) >= _MIN_READING_COUNT, torch.nan)


def _list_signatures(means: Tensor) -> list[tuple[float, ...]]:
    """Return the first different means of each node. Late readings change only the last ones."""
    rows = means.movedim(2, 0).flatten(1).numpy()
    return [tuple(pd.unique(row[np.isfinite(row)])[:SIGNATURE_LENGTH]) for row in rows]

"""Detection of lasting shifts in the daily level of a series.

A baseline that is estimated from the same readings absorbs a long fault. A shift is therefore
measured against the weeks before its first day, and that reference is frozen until it ends.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stgraph.anomalies.episodes import Episodes
from stgraph.data.windows.lagged_periods import MISSING_STEP, summarize_lags

WEEK_DAYS = 7
_MIN_SHIFT_DAYS = 4  # a shift must hold on most days of its first week
_REFERENCE_WEEKS = 8
_YEAR_DAYS = 365  # after a whole seasonal cycle, a shifted level is the normal one
_NOISE_QUANTILE = 0.9  # of the absolute deviations before a day
_MAX_TAIL_RATIO = 2.5  # to their upper quartile, which an earlier fault raises much less
_MIN_WEEKLY_NOISE_RATIO = 2 / 3  # to the daily noise, as a few weeks may understate it
_NOISE_UPDATE_FRACTION = 0.1  # the noise is estimated again when this much of its history is new
_SHIFT_FACTOR = 3.0  # times the noise
_OUTLIER_FACTOR = 6.0  # times the median deviation


class PriorLevels(NamedTuple):
    """What a model has learned from days that the signal does not contain.

    Attributes:
        levels: `[day, series]`, the levels of its profile. NaN is unknown.
        noise: `[series]`, the typical deviation of a reading from that profile.
        day_count: The number of those days.
    """

    levels: np.ndarray
    noise: np.ndarray
    day_count: float


class ShiftSearch:
    """The deviations of daily levels from the same weekday of the preceding weeks.

    Args:
        levels: `[day, series]`. NaN is missing.
        period: The number of days after which the levels repeat: 7, or 1 without weekdays.
        min_noise: `[series]`, a lower bound on the typical deviation.
        prior: The reference of the first week, so that a fault from before the signal is found.

    Attributes:
        deviation: `[day, series]`.
        weekly_deviation: `[day, series]`, the typical deviation of the week from each day on.
        noise: `[day, series]`, a high quantile of the deviations before each day.
    """

    def __init__(self, levels: np.ndarray, period: int, min_noise: np.ndarray, prior: PriorLevels):
        self.levels = levels
        self.prior = prior
        self.period = period
        daily_change, weekly_change = (_compute_median_change(levels, lag) for lag in (1, period))
        self.min_noise = np.fmax(np.fmin(daily_change, weekly_change), min_noise)
        self.deviation = levels - _average_days(levels, period * np.arange(-_REFERENCE_WEEKS, 0))
        self.weekly_deviation = _average_next_week(self.deviation)
        noise = _fill_missing(self._estimate_noise(), weekly_change)
        prior_deviation = (levels - prior.levels)[: period + WEEK_DAYS]
        self.deviation[:period] = prior_deviation[:period]
        self.weekly_deviation[:period] = _average_next_week(prior_deviation)[:period]
        noise[:period] = np.fmax(noise[:period], prior.noise)
        self.noise = np.fmax(noise, self.min_noise)

    def find_outlier_days(self) -> np.ndarray:
        """Return `[day, series]`, the days far from the surrounding weeks, in the worst week."""
        half_width = _REFERENCE_WEEKS // 2
        reference = _average_days(self.levels, self.period * np.arange(-half_width, half_width + 1))
        distance = np.abs(self.levels - reference)
        noise = np.fmax(_compute_quantile(distance, 0.5), self.min_noise)
        distance = np.where(distance > _OUTLIER_FACTOR * noise, distance, 0)
        # Excluding more days would narrow the reference of a heavy-tailed series.
        offsets = np.arange(len(distance))[:, None] - _sum_next_week(distance).argmax(0)
        return (distance > 0) & (offsets >= 0) & (offsets < WEEK_DAYS)

    def find_shifts(self, own_levels: np.ndarray) -> Episodes:
        """Return the shifts, with `start` and `stop` in days.

        Args:
            own_levels: The levels before any adjustment for other series. They must shift too.
        """
        threshold = _SHIFT_FACTOR * self.noise
        size = np.abs(self.weekly_deviation)
        signs = np.sign(self.weekly_deviation)
        is_onset = (size > threshold) & (self.deviation * signs > size / 2)
        records = []
        for series in np.flatnonzero(is_onset.any(0)):
            levels = np.stack([self.levels[:, series], own_levels[:, series]], axis=1)
            prior = self.prior.levels[:, series]
            tracker = _ShiftTracker(levels, prior, self.prior.day_count, self.period)
            onsets = [
                (int(day), int(signs[day, series]), float(threshold[day, series]))
                for day in np.flatnonzero(is_onset[:, series])
            ]
            records += [(int(series), *shift) for shift in tracker.iter_shifts(onsets)]
        return Episodes.from_records(records)

    def _estimate_noise(self) -> np.ndarray:
        """Return a quantile of the earlier weekly deviations, bounded by that of the daily ones."""
        noise = np.full_like(self.levels, np.nan)
        day = WEEK_DAYS
        while day < len(noise):
            daily = np.abs(self.deviation[:day])
            weekly = np.abs(self.weekly_deviation[: day + 1 - WEEK_DAYS])
            daily_noise = np.minimum(
                _compute_quantile(daily, _NOISE_QUANTILE, WEEK_DAYS),
                _MAX_TAIL_RATIO * _compute_quantile(daily, 0.75),
            )
            weekly_noise = _compute_quantile(weekly, _NOISE_QUANTILE, 3 * WEEK_DAYS)
            next_day = day + max(int(_NOISE_UPDATE_FRACTION * len(daily)), 1)
            noise[day:next_day] = np.maximum(
                np.fmin(weekly_noise, daily_noise), _MIN_WEEKLY_NOISE_RATIO * daily_noise
            )
            day = next_day
        return noise


class _ShiftTracker:
    """Follows the shifts of one series. `levels` is `[day, 2]`: the searched and the own levels."""

    def __init__(self, levels: np.ndarray, prior: np.ndarray, prior_days: float, period: int):
        self.levels = levels
        self.normal_levels = levels.copy()
        self.prior = prior
        self.prior_days = prior_days
        self.period = period

    def iter_shifts(self, onsets: list[tuple[int, int, float]]) -> Iterator[tuple[int, int, int]]:
        """Yield `(start, stop, sign)` for the `(day, sign, threshold)` at which a shift begins."""
        stop = 0
        for start, sign, threshold in onsets:
            if start < stop or not (length := self._measure_shift(start, sign, threshold)):
                continue
            stop = start + length
            yield start, stop, sign
            abnormal_days = slice(start, stop) if length < _YEAR_DAYS else slice(start)
            self.normal_levels[abnormal_days] = np.nan

    def _measure_shift(self, start: int, sign: int, threshold: float) -> int:
        """Return the number of days for which a shift from `start` lasts, or 0."""
        levels = self.levels[start : start + _YEAR_DAYS]
        prior = self.prior[start : start + _YEAR_DAYS]
        weekdays = np.arange(len(levels)) % self.period
        weeks = _split_weeks(self.normal_levels[:start], self.period)
        is_recent = np.isfinite(weeks[::-1]).cumsum(0)[::-1] <= _REFERENCE_WEEKS
        reference = _compute_quantile(np.where(is_recent, weeks, np.nan), 0.5)[weekdays]
        deviation, own_deviation = sign * (levels - _fill_missing(reference, prior[:, None])).T
        size = float(_compute_quantile(deviation[:WEEK_DAYS], 0.5))
        if not size > threshold:
            return 0
        length = self._find_end(deviation, size, min(size / 2, threshold))
        # A return to the long-run level, such as the end of the holidays, is not a shift.
        long_run = _fill_missing(_compute_quantile(weeks[..., 1], 0.5)[weekdays], prior)
        prior_weight = self.prior_days / max(self.prior_days + start, 1)
        long_run += prior_weight * np.nan_to_num(prior - long_run)
        own_deviation = np.minimum(own_deviation, sign * (levels[:, 1] - long_run))
        is_own_shift = _compute_quantile(own_deviation[:length], 0.5) > size / 2
        return length if is_own_shift and length >= _MIN_SHIFT_DAYS else 0

    def _find_end(self, deviation: np.ndarray, size: float, min_deviation: float) -> int:
        """Return the number of days until `deviation` stays below `min_deviation`."""
        excess = deviation - min_deviation
        has_returned = _average_next_week(excess[:, None])[:, 0] < 0
        last_day = has_returned.argmax() + WEEK_DAYS if has_returned.any() else len(excess)
        evidence = excess * weigh_evidence(deviation / size, self.period)
        gain = np.nancumsum(evidence[:last_day])
        has_ended = has_returned.any() or gain.max() - gain[-1] > size / 4
        return 1 + int(gain.argmax()) if has_ended else len(gain)


def weigh_evidence(relative_deviation: np.ndarray, week_length: int) -> np.ndarray:
    """Return how much each time shows about a shift: its relative deviation a week before.

    A drop is invisible at night and on days off, so these must not count as its end.
    """
    weights = _fill_missing(np.roll(relative_deviation, week_length), 1).clip(0, 1)
    weights[:week_length] = 1
    return weights


def _compute_quantile(values: np.ndarray, quantile: float, min_count: int = 1) -> np.ndarray:
    """Reduce axis 0 like `np.nanquantile`, which is far slower. Too few values give NaN."""
    counts = np.isfinite(values).sum(0, keepdims=True)
    rank = quantile * np.maximum(counts - 1, 0)
    ranks = np.concatenate([np.floor(rank), np.ceil(rank)]).astype(int)
    lower, upper = np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
    result = lower + (rank[0] % 1).astype(values.dtype) * (upper - lower)
    return np.where(counts[0] >= min_count, result, np.nan)


def _compute_median_change(levels: np.ndarray, lag: int) -> np.ndarray:
    """Return a quantile just below the median, as half of the changes may be those of a shift."""
    return _compute_quantile(np.abs(levels - _pad_days(levels, lag, 0)[: len(levels)]), 0.45)


def _average_days(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the interquartile mean of `[day, series]` over `offsets` from each day."""
    days = np.arange(len(values))[:, None] + offsets
    days[(days < 0) | (days >= len(values))] = MISSING_STEP
    means, _ = summarize_lags(values[..., None], days, np.arange(values.shape[1]))
    return means[..., 0]


def _average_next_week(values: np.ndarray) -> np.ndarray:
    """Average the week from each day on. The result is NaN if it has too few values."""
    has_enough_values = _sum_next_week(np.isfinite(values).astype("f4")) >= _MIN_SHIFT_DAYS
    return np.where(has_enough_values, _average_days(values, np.arange(WEEK_DAYS)), np.nan)


def _sum_next_week(values: np.ndarray) -> np.ndarray:
    padded = np.nan_to_num(_pad_days(values, 0, WEEK_DAYS - 1))
    return sliding_window_view(padded, WEEK_DAYS, axis=0).sum(2)


def _split_weeks(levels: np.ndarray, period: int) -> np.ndarray:
    """Return `[week, weekday, series]`, in which weekday 0 is that of the day after `levels`."""
    padded = _pad_days(levels, period - len(levels) % period, 0)
    return padded.reshape(-1, period, levels.shape[1])


def _pad_days(values: np.ndarray, before: int, after: int) -> np.ndarray:
    padded = np.full((before + len(values) + after, values.shape[1]), np.nan, values.dtype)
    padded[before : before + len(values)] = values
    return padded


def _fill_missing(values: np.ndarray, default: np.ndarray | float) -> np.ndarray:
    return np.where(np.isnan(values), default, values)

"""Selection of seasonal periods: the earlier days, weeks and years that accompany a window."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from stgraph.data import calendar
from stgraph.utils import time_grid
from stgraph.utils.time_grid import DAY, Freq

DAYS_PER_WEEK = 7
_BUSINESS_DAYS_PER_WEEK = 5
_YEAR_LAG = 52 * DAYS_PER_WEEK  # whole weeks preserve the weekday
_DAY_TYPE_SEARCH_WEEKS = 8
_SUMMARY_WEEK_COUNTS = (5, 20)  # the first adapts quickly, and the second has a low variance
_MAX_LAG_FRACTION = 0.9  # of the training steps, so that some training windows have the period
_MIN_CONTEXT_LENGTH = 28  # enough steps to discriminate between periods
_MAX_CONTEXT_LENGTH = 96  # limits the cost of a window
_MAX_CONTEXT_HORIZONS = 3


class Period(NamedTuple):
    """One seasonal lag, or a summary of several lags, which is their interquartile mean.

    Attributes:
        name: The label that `print(model)` shows.
        lags: The lags, in days.
        in_steps: Whether `lags` are in steps instead.
        like_days: Whether to use only the latest lags that have the same day type as the current
            day. `classify_days` defines the types.
    """

    name: str
    lags: tuple[int, ...]
    in_steps: bool = False
    like_days: bool = False

    @property
    def is_summary(self) -> bool:
        """Whether the period aggregates several lags."""
        return len(self.lags) > 1

    @property
    def is_typical(self) -> bool:
        """Whether the period is a summary that does not mix working days with weekends."""
        return self.is_summary and (self.in_steps or self.like_days or self._has_whole_week_lags)

    @property
    def is_weekly(self) -> bool:
        """Whether all lags are on the same weekday, and the first is less than 51 weeks."""
        is_recent = self.lags[0] < _YEAR_LAG - DAYS_PER_WEEK
        return not self.in_steps and is_recent and self._has_whole_week_lags

    @property
    def _has_whole_week_lags(self) -> bool:
        return not any(lag % DAYS_PER_WEEK for lag in self.lags)

    def to_steps(self, lag: int, freq: Freq) -> int:
        """Convert `lag` from the unit of this period to steps of `freq`."""
        if self.in_steps:
            return lag
        if isinstance(freq, pd.offsets.BusinessDay):
            return max(1, round(lag * _BUSINESS_DAYS_PER_WEEK / DAYS_PER_WEEK))
        return max(1, round(lag * DAY / time_grid.to_microseconds(freq)))


def choose_context_length(freq: Freq, max_horizon: int) -> int:
    """Return the number of steps up to an origin on which periods are compared with the readings.

    It is about one day, or less if a day is long relative to `max_horizon`.
    """
    steps_per_day = calendar.count_slots(freq) if calendar.has_weekdays(freq) else 0
    length = min(steps_per_day, _MAX_CONTEXT_HORIZONS * max_horizon)
    return int(np.clip(length, _MIN_CONTEXT_LENGTH, _MAX_CONTEXT_LENGTH))


def choose_periods(
    freq: Freq, max_horizon: int, training_step_count: int, max_lag_steps: int
) -> tuple[Period, ...]:
    """Return the periods for `freq`, with the summaries first.

    Lags beyond `max_lag_steps` are dropped, and so are periods that `training_step_count` steps are
    too short to contain.
    """
    periods = []
    for period in _list_candidate_periods(freq, max_horizon):
        lags = tuple(lag for lag in period.lags if period.to_steps(lag, freq) <= max_lag_steps)
        if len(lags) < (2 if period.is_summary else 1):
            continue
        if period.to_steps(lags[0], freq) < _MAX_LAG_FRACTION * training_step_count:
            periods.append(period._replace(lags=lags))
    return tuple(periods)


def _list_candidate_periods(freq: Freq, max_horizon: int) -> list[Period]:
    step_length = time_grid.to_microseconds(freq)
    if not step_length:
        return [_make_step_period(8), _make_step_period(3), _make_step_period(1)]
    yearly_lags = tuple(
        year_count * _YEAR_LAG + week_offset * DAYS_PER_WEEK
        for year_count in (1, 2, 3)
        for week_offset in (-1, 0, 1)
    )
    yearly_summary = Period("earlier years", yearly_lags)
    if step_length > DAY:
        summaries = [_make_step_period(8), _make_step_period(3), yearly_summary]
        return [*summaries, _make_step_period(1), _make_day_period(_YEAR_LAG)]
    # The smallest lag that precedes the origin for the whole horizon.
    min_lag = min(math.ceil(max_horizon * step_length / DAY), DAYS_PER_WEEK)
    day_type_lags = tuple(range(min_lag, min_lag + _DAY_TYPE_SEARCH_WEEKS * DAYS_PER_WEEK))
    summaries = [
        Period("like days", day_type_lags, like_days=True),
        Period("last days", tuple(range(min_lag, min_lag + DAYS_PER_WEEK))),
        *map(_make_weekly_summary, _SUMMARY_WEEK_COUNTS),
        yearly_summary,
    ]
    weekly_lags = [week_count * DAYS_PER_WEEK for week_count in (2, 3, 4)]
    # A lag of 364 days has the same weekday, and a lag of 365 days has the same date.
    lags = [*range(1, DAYS_PER_WEEK + 1), *weekly_lags, _YEAR_LAG, _YEAR_LAG + 1]
    if step_length == DAY:  # daily periods are cheap, and a holiday affects a whole one
        lags += [_YEAR_LAG + DAYS_PER_WEEK, 2 * _YEAR_LAG, 2 * (_YEAR_LAG + 1)]
    return [*summaries, *map(_make_day_period, lags)]


def _make_step_period(step_count: int) -> Period:
    return Period(f"{step_count} steps", tuple(range(1, step_count + 1)), in_steps=True)


def _make_weekly_summary(week_count: int) -> Period:
    lags = tuple(week * DAYS_PER_WEEK for week in range(1, week_count + 1))
    return Period(f"{week_count} weeks", lags)


def _make_day_period(lag: int) -> Period:
    return Period(f"{lag} days", (lag,))

"""The periods of the `every` argument, on the local calendar.

Periods are counted from a fixed date, so they do not depend on the first step of a signal. All
spellings of a duration, such as `"D"`, `"24h"` and `timedelta(days=1)`, give the same periods.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from stgraph.exceptions import InvalidArgumentError
from stgraph.utils import time_grid
from stgraph.utils.time_grid import DAY, HOUR, Freq

_WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY  # 1970-01-05
_MONTHS_PER_UNIT = {"M": 1, "Q": 3, "Y": 12}


@dataclasses.dataclass(frozen=True)
class PeriodBins:
    """The assignment of the steps of a signal and of its last horizon to periods.

    Attributes:
        times: The start of each period.
        period_indices: The period of each step.
        first_steps: The first step of each period. It is negative if that precedes the signal.
        last_steps: The last step of each period. If the period ends after the horizon, it is the
            step after the horizon.
    """

    times: pd.Index
    period_indices: np.ndarray
    first_steps: np.ndarray
    last_steps: np.ndarray

    @classmethod
    def from_times(cls, times: pd.Index, freq: Freq, every: Any) -> Self:
        """Assign `times`, which are steps of `freq`, to periods of `every`."""
        period = _parse_period(every, freq)
        # The padding holds the start of the first period, and shows whether the last is complete.
        offset = time_grid.to_ticks(times[:1]) - time_grid.to_ticks(period.floor_times(times[:1]))
        padding = int(offset[0] // time_grid.get_step_length(freq)) + 2
        first_time = time_grid.shift_times(times[0], -padding, freq)
        padded_times = time_grid.make_time_index(first_time, padding + len(times) + 1, freq)
        start_times = period.floor_times(padded_times)
        is_first_step = np.append(True, start_times[1:] != start_times[:-1])
        boundaries = np.flatnonzero(is_first_step)
        period_indices = is_first_step.cumsum()[padding:-1] - 1
        periods = slice(period_indices[0], period_indices[-1] + 1)
        return cls(
            times=start_times[boundaries[periods]].rename("time"),
            period_indices=period_indices - period_indices[0],
            first_steps=boundaries[periods] - padding,
            last_steps=np.append(boundaries[1:], len(padded_times))[periods] - padding - 1,
        )

    def find_complete_periods(
        self, origins: np.ndarray, max_horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first period that ends in each origin's horizon, and the number that do."""
        first_periods = self.period_indices[origins + 1]
        stops = np.searchsorted(self.last_steps, origins + max_horizon, "right")
        return first_periods, stops - first_periods


class _Period(NamedTuple):
    """Periods that start at `anchor` plus any multiple of `length`.

    The unit is step numbers, local microseconds since 1970, or with `in_months` months since 1970.
    """

    length: int
    anchor: int = 0
    in_months: bool = False

    def floor_times(self, times: pd.Index) -> pd.Index:
        """Return the start of the period of each time."""
        if not isinstance(times, pd.DatetimeIndex):
            return pd.Index(self._floor_numbers(times.to_numpy()))
        local_times = time_grid.to_local_microseconds(times)
        if self.in_months:
            months = local_times.view("M8[us]").astype("M8[M]").view("i8")
            local_starts = self._floor_numbers(months).view("M8[M]").astype("M8[us]").view("i8")
        else:
            local_starts = self._floor_numbers(local_times)
        starts = pd.DatetimeIndex(local_starts.view("M8[us]"))
        if times.tz is None:
            return starts
        if not self.in_months and HOUR % self.length == 0:  # a repeated hour has its own periods
            return times - pd.to_timedelta(local_times - local_starts, unit="us")
        return time_grid.localize_times(starts, times.tz)

    def _floor_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return numbers - (numbers - self.anchor) % self.length


def _parse_period(every: Any, freq: Freq) -> _Period:
    try:
        offset = time_grid.parse_freq(every)
    except ValueError:
        offset = None
    period = None
    if isinstance(offset, int) and isinstance(freq, int):
        period = _Period(offset)
    elif isinstance(offset, pd.offsets.BaseOffset) and not isinstance(freq, int):
        period = _parse_months(offset) or _parse_duration(offset, every)
    if period is None:
        advice = "a number of steps" if isinstance(freq, int) else "'6h', 'D', 'W' or 'MS'"
        raise InvalidArgumentError(
            f"every={every!r} is not a period for this data. Pass, for example, {advice}."
        )
    step_length = time_grid.get_step_length(freq)
    period_length = time_grid.get_step_length(offset)
    if period_length < step_length or (period_length % step_length and not period.in_months):
        raise InvalidArgumentError(
            f"every={every!r} must be a multiple of the data's step, "
            f"{time_grid.format_freq(freq)!r}."
        )
    return period


def _parse_months(offset: pd.DateOffset) -> _Period | None:
    """Return months, quarters or years, whether `offset` names their start or their end."""
    if month_count := offset.kwds.get("months", 0) + 12 * offset.kwds.get("years", 0):
        return _Period(offset.n * month_count, in_months=True)
    if type(offset) is pd.DateOffset:
        return None
    code = offset.rule_code.removeprefix("B")
    if code[:1] not in _MONTHS_PER_UNIT:
        return None
    anchor_month = offset.kwds.get("startingMonth") or offset.kwds.get("month")
    anchor = anchor_month - (code[1] == "S") if anchor_month else 0
    return _Period(offset.n * _MONTHS_PER_UNIT[code[0]], anchor, in_months=True)


def _parse_duration(offset: pd.DateOffset, every: Any) -> _Period | None:
    """Weeks start on Monday, unless `every` names another day, as `"W-SAT"` does."""
    is_duration = (
        isinstance(offset, pd.offsets.Tick | pd.offsets.Day | pd.offsets.Week)
        or type(offset) is pd.DateOffset
        or offset == pd.offsets.BusinessDay()
    )
    if not is_duration:
        return None
    length = time_grid.to_microseconds(offset)
    if length % _WEEK:
        return _Period(length)
    has_default_weekday = isinstance(every, str) and "-" not in every
    weekday = 0 if has_default_weekday else offset.kwds.get("weekday") or 0
    return _Period(length, _FIRST_MONDAY + weekday * DAY)

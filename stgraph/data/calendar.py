"""Calendar features of timestamps: the position in the day, the week and the year."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stgraph.data.days_off import DaysOff, compute_days_off, compute_official_days, compute_weekdays
from stgraph.exceptions import InvalidArgumentError
from stgraph.utils.time_grid import DAY, Freq, to_local_microseconds, to_microseconds

MAX_MONTH_DAYS = 31
_MIN_MONTH_DAYS = 28
_DAYS_PER_YEAR = 365.25
_MINUTES_PER_DAY = 1440
_MONTH_STEP = np.timedelta64(1, "M")


class Calendar(NamedTuple):
    """Integer arrays or tensors, with one element per timestamp.

    For steps of a week or more, and for step numbers, all fields but `cycle` and `slot` are 0.

    Attributes:
        cycle: The number of the day, or the year for steps of a week or more.
        slot: The index of the step within the cycle.
        weekday: The day of the week. Monday is 0 in every country.
        holiday: 1 on public holidays.
        date: `31 * month + day_of_month`, with both counted from 0.
        weekend: 1 on the days of the country's weekend.
        workweek_day: The day of the country's working week. 6 is the last day of the weekend.
        holiday_key: A positive hash of the holiday's name, which is the same every year, or 0.
        working_weekend: 1 on a day of the weekend that is an official working day.
        days_to_month_end: 0 on the last day of the month.
        month_edge: 1 on the first working day of the month, 2 on the last one, and otherwise 0.
    """

    cycle: Any
    slot: Any
    weekday: Any
    holiday: Any
    date: Any
    weekend: Any
    workweek_day: Any
    holiday_key: Any
    working_weekend: Any
    days_to_month_end: Any
    month_edge: Any

    @property
    def days_off(self) -> DaysOff:
        """The fields that depend on the country."""
        return DaysOff(self.holiday, self.weekend, self.workweek_day)


def count_steps_per_day(freq: Freq) -> int:
    """Return the number of steps in a day, or 1 if steps are longer or have no duration."""
    return count_slots(freq) if has_weekdays(freq) else 1


def count_slots(freq: Freq) -> int:
    """Return the number of slots per cycle. Steps within the same minute have the same slot."""
    step_length = to_microseconds(freq)
    if not step_length:
        return 1
    if step_length >= 7 * DAY:
        return max(1, round(_DAYS_PER_YEAR * DAY / step_length))
    return int(np.clip(round(DAY / step_length), 1, _MINUTES_PER_DAY))


def has_weekdays(freq: Freq) -> bool:
    """Return whether `freq` is a duration of less than a week."""
    return 0 < to_microseconds(freq) < 7 * DAY


def get_season_lengths(freq: Freq) -> list[int]:
    """Return the lengths of the seasonal periods in steps, in ascending order."""
    if isinstance(freq, pd.offsets.BusinessDay):
        return [5]
    if has_weekdays(freq):
        step_length = to_microseconds(freq)
        return [period // step_length for period in (DAY, 7 * DAY) if period > step_length]
    return [count_slots(freq)]


def compute_calendar(times: pd.Index, freq: Freq, country: str | None) -> Calendar:
    """Compute the calendar features of `times`, by the local clock."""
    zero_calendar = Calendar._make(np.zeros((len(Calendar._fields), len(times)), np.int64))
    if isinstance(freq, int):
        return zero_calendar._replace(cycle=np.arange(len(times)))
    if not has_weekdays(freq):
        return zero_calendar._replace(
            cycle=times.year.to_numpy(np.int64), slot=_compute_yearly_slots(times, freq)
        )
    days, time_of_day = np.divmod(to_local_microseconds(times), DAY)
    return compute_day_calendar(days, country)._replace(slot=time_of_day * count_slots(freq) // DAY)


def compute_day_calendar(days: np.ndarray, country: str | None) -> Calendar:
    """Compute the calendar features of `days`, which are numbered from 1970-01-01. `slot` is 0."""
    first_month, last_month = np.array([days.min(), days.max()], "M8[D]").astype("M8[M]")
    months = np.arange(first_month, last_month + 2 * _MONTH_STEP, _MONTH_STEP)
    month_starts = months.astype("M8[D]").astype("i8")
    all_days = np.arange(month_starts[0], month_starts[-1])
    month_index = month_starts.searchsorted(all_days, "right") - 1
    days_off = compute_days_off(all_days, country)
    holiday_key, working_weekend = compute_official_days(all_days, country)
    is_working_day = (days_off.holiday == 0) & (days_off.weekend == working_weekend)
    month_of_year = months.astype("i8")[month_index] % 12
    calendar = Calendar(
        cycle=all_days,
        slot=np.zeros_like(all_days),
        weekday=compute_weekdays(all_days),
        date=month_of_year * MAX_MONTH_DAYS + all_days - month_starts[month_index],
        holiday_key=holiday_key,
        working_weekend=working_weekend,
        days_to_month_end=month_starts[month_index + 1] - 1 - all_days,
        month_edge=_mark_month_edges(is_working_day, month_index),
        **days_off._asdict(),
    )
    day_index = days - all_days[0]
    return Calendar._make(field[day_index] for field in calendar)


def check_country(country: str, times: pd.Index) -> None:
    """Raise `InvalidArgumentError` unless `country` is known and `times` are dates."""
    if not isinstance(times, pd.DatetimeIndex):
        raise InvalidArgumentError(
            f"country={country!r} requires dates, but the table has only step numbers. Omit "
            "country, or pass first_time and freq."
        )
    compute_days_off(to_local_microseconds(times[:1]) // DAY, country)


def _compute_yearly_slots(times: pd.DatetimeIndex, freq: Freq) -> np.ndarray:
    if to_microseconds(freq) < _MIN_MONTH_DAYS * DAY:
        year_fraction = (times.day_of_year - 1) / _DAYS_PER_YEAR
    else:
        year_fraction = (times.month - 1) / 12
    slot_count = count_slots(freq)
    slots = (year_fraction.to_numpy() * slot_count + 1e-9).astype(np.int64)
    return np.minimum(slots, slot_count - 1)


def _mark_month_edges(is_working_day: np.ndarray, month_index: np.ndarray) -> np.ndarray:
    """Return `Calendar.month_edge` for the days of whole months."""
    working_days = np.flatnonzero(is_working_day)
    is_new_month = np.diff(month_index[working_days], prepend=-1, append=-1) != 0
    edges = np.zeros_like(month_index)
    edges[working_days[is_new_month[:-1]]] = 1
    edges[working_days[is_new_month[1:]]] = 2
    return edges

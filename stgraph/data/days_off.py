"""Weekends and public holidays by country. Days are numbered from 1970-01-01."""

import datetime
import functools
import re
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from stgraph.exceptions import InvalidArgumentError

if TYPE_CHECKING:
    from holidays import HolidayBase

SATURDAY = 5
SUNDAY = 6
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
_YEAR_STEP = np.timedelta64(1, "Y")
_OFFICIAL_FIELDS = [0, 3, 4]  # of a year's table: the holidays and the working weekends


class DaysOff(NamedTuple):
    """Integer arrays or tensors, with one element per day.

    Attributes:
        holiday: 1 on public holidays.
        weekend: 1 on the days of the weekend.
        workweek_day: From 0, the first working day, to 6, the last day of the weekend.
    """

    holiday: Any
    weekend: Any
    workweek_day: Any


class WithoutHolidays(str):
    """A `country` that has neither holidays nor working weekends from the day `first_day` on."""

    first_day: int

    def __new__(cls, country: str, first_day: int) -> Self:
        """Attach `first_day` to the code `country`."""
        instance = super().__new__(cls, country)
        instance.first_day = first_day
        return instance


def compute_weekdays(days: np.ndarray) -> np.ndarray:
    """Return the day of the week of each day number. Monday is 0."""
    return (days + _EPOCH_WEEKDAY) % 7


def compute_days_off(days: np.ndarray, country: str | None) -> DaysOff:
    """Classify `days`. Without `country`, weekends are Saturday and Sunday, and no day is a holiday."""
    if not country:
        weekdays = compute_weekdays(days)
        return DaysOff(np.zeros_like(days), (weekdays >= SATURDAY).astype("i8"), weekdays)
    return DaysOff(*_look_up_days(days, country, slice(len(DaysOff._fields))))


def compute_official_days(days: np.ndarray, country: str | None) -> np.ndarray:
    """Return `[2, day]`: the fields `holiday_key` and `working_weekend` of `Calendar`."""
    if not country:
        return np.zeros((2, len(days)), "i8")
    return _look_up_days(days, country, slice(len(DaysOff._fields), None))


def _look_up_days(days: np.ndarray, country: str, fields: slice) -> np.ndarray:
    first_year, last_year = np.array([days.min(), days.max()], "M8[D]").astype("M8[Y]")
    years = np.arange(first_year, last_year + _YEAR_STEP, _YEAR_STEP)
    table = np.hstack([_build_year_table(year, country) for year in years])
    first_day = _get_first_day(first_year)
    if isinstance(country, WithoutHolidays):
        table[_OFFICIAL_FIELDS, max(country.first_day - first_day, 0) :] = 0
    return table[fields, days - first_day]


@functools.cache
def _build_year_table(year: np.datetime64, country: str) -> np.ndarray:
    """Return the fields of `DaysOff` and of `compute_official_days`, `[field, day of the year]`."""
    holiday_calendar = _load_holiday_calendar(country, year.item().year)
    days = np.arange(_get_first_day(year), _get_first_day(year + _YEAR_STEP))
    weekdays = compute_weekdays(days)
    # The weekend is looked up for each week, because some countries have moved theirs.
    padded_days = np.arange(days[0] - weekdays[0], days[-1] - weekdays[-1] + 7)
    weekend_masks = np.reshape(
        [holiday_calendar.is_weekend(date) for date in _to_dates(padded_days)], (-1, 7)
    )
    week_indices = (days - padded_days[0]) // 7
    last_weekend_days = np.array([_find_last_weekend_day(mask) for mask in weekend_masks])
    dates = _to_dates(days)
    days_off = DaysOff(
        holiday=[date in holiday_calendar for date in dates],
        weekend=weekend_masks[week_indices, weekdays],
        workweek_day=(weekdays - last_weekend_days[week_indices] - 1) % 7,
    )
    holiday_keys = [_hash_holiday_names(holiday_calendar.get_list(date)) for date in dates]
    is_working_day = [holiday_calendar.is_working_day(date) for date in dates]
    working_weekend = days_off.weekend & is_working_day & ~np.array(days_off.holiday)
    return np.array([*days_off, holiday_keys, working_weekend], dtype="i8")


def _hash_holiday_names(names: list[str]) -> int:
    """Hash the first name without its digits, which date a substituted day off. No name gives 0."""
    return 1 + zlib.crc32(re.sub(r"\d", "", names[0]).encode()) if names else 0


def _find_last_weekend_day(weekend_mask: np.ndarray) -> int:
    """Search a mask from Monday to Sunday. No country's weekend extends into Monday."""
    return int(max(np.flatnonzero(weekend_mask), default=SUNDAY))


def _get_first_day(year: np.datetime64) -> int:
    return int(year.astype("M8[D]").astype("i8"))


def _to_dates(days: np.ndarray) -> list[datetime.date]:
    return days.astype("M8[D]").tolist()


def _load_holiday_calendar(country: str, year: int) -> "HolidayBase":
    """Include the adjacent years, whose days off can be made up for in `year`."""
    import holidays

    country_code, _, region = country.upper().partition("-")
    if country_code in ("GB", "UK") and not region:
        region = "ENG"  # the holidays common to all four nations omit half of the bank holidays
    try:
        # Some subdivisions are case-sensitive names, such as Augsburg.
        subdivisions = holidays.country_holidays(country_code).subdivisions
        region = {name.upper(): name for name in subdivisions}.get(region, region)
        # The default language depends on the locale, and saved models identify holidays by name.
        return holidays.country_holidays(
            country_code, region or None, years=range(year - 1, year + 2), language="en_US"
        )
    except NotImplementedError:
        raise InvalidArgumentError(
            f"Unknown country={country!r}. Use an ISO code such as 'GB', or 'US-CA' for a region."
        ) from None

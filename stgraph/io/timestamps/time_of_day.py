"""Parsing of times of day, such as `6:30`, `6.30`, `0630`, `6 PM`, `6:00-6:59` and `06:30+01:00`."""

import dataclasses
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stgraph.io.tables.cells import as_text, sample_cells
from stgraph.io.timestamps.calendar_names import WEEKDAY_PRECONDITION, get_weekday_pattern
from stgraph.io.timestamps.regex_fields import extract_groups, parse_integers
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.time_grid import DAY, HOUR, MINUTE, SECOND

NAT_DURATION = np.timedelta64("NaT", "us")
_NOON = 12 * HOUR

_MERIDIEM = r"[ap]\.?\s?m?\b\.?"
_UNIT = r"(?:uhr|hrs?|h|時|时|分|秒)?"
_RANGE_SEPARATOR = r"\s*(?:-|–|—|to|bis)\s*"
_DATE_TIME_SEPARATOR = r"[-\s,.t_:@()日일]|at|um|à"
_SINGLE_TIME = (
    rf"[0-9]{{1,2}}(?:[:h][0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?|\s?(?:{_MERIDIEM}|h|uhr))"
)
_TIME_OF_DAY = re.compile(
    rf"(?:{_SINGLE_TIME}|[0-9]{{1,2}}(?:\.[0-9]{{2}})?(?={_RANGE_SEPARATOR}[0-9]))"
    rf"\s?{_UNIT}\s?(?:{_MERIDIEM})?"
    rf"(?:(?:{_RANGE_SEPARATOR}|\+)[0-9][0-9:.h]*\s?{_UNIT}\s?(?:{_MERIDIEM})?|z)?"
)
_RANGE_END = re.compile(
    rf"{_RANGE_SEPARATOR}(?P<hour>[0-9]{{1,2}})"
    rf"(?:[:.h]?(?P<minute>[0-9]{{2}})(?P<second>:[0-9]{{2}})?)?"
    rf"\s*{_UNIT}\s*(?P<meridiem>{_MERIDIEM})?"
)
_UTC_OFFSET = re.compile(
    r"(?:utc|gmt)?\s*([-+])([01]?[0-9])(?::?([0-5][0-9]))?(?:\s*(?:\[.*\]|\(.*\)|[a-z]+))?"
)
_UTC_NAMES = ("z", "utc")
_REPEATED_HOUR_MARKS = ("dst", "*")  # The order of the rows distinguishes the two hours.
_ZONE_ABBREVIATIONS_BY_HOURS = {
    -8: "pst",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt",
    -4: "edt",
    0: "z utc gmt wet",
    1: "west bst cet mez",
    2: "cest mesz eet",
    3: "eest",
    9: "jst",
    10: "aest",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
_UTC_OFFSET_BY_ABBREVIATION = {
    abbreviation: hours * HOUR
    for hours, abbreviations in _ZONE_ABBREVIATIONS_BY_HOURS.items()
    for abbreviation in abbreviations.split()
}


@dataclasses.dataclass(frozen=True)
class TimeOfDay:
    """An array of times of day with optional UTC offsets.

    Attributes:
        time: The duration since midnight, or NaT for an invalid value. A range is represented by
            its start, and `24:00` by a full day.
        utc_offset: The UTC offset, or NaT for a value without one.
        is_explicit_utc: Whether the values name UTC. An offset of 0 alone can be London in winter.
    """

    time: np.ndarray
    utc_offset: np.ndarray
    is_explicit_utc: bool = False

    @classmethod
    def from_durations(cls, durations: np.ndarray) -> "TimeOfDay":
        """Create times without UTC offsets from durations since midnight."""
        return cls(durations.astype("m8[us]"), np.full(len(durations), NAT_DURATION))

    def take(self, indices: np.ndarray) -> "TimeOfDay":
        """Select the elements at `indices`, like `np.take`."""
        return TimeOfDay(self.time[indices], self.utc_offset[indices], self.is_explicit_utc)


@dataclasses.dataclass(frozen=True)
class _TimeSuffix:
    """The text after the digits of a time. `-07:00` is both a UTC offset and the end of a range.

    Durations are in microseconds, and NaN if absent.

    Attributes:
        meridiem_start: 0 for AM and 12 hours for PM.
        range_end: The end of a range, if it has AM or PM.
        utc_offset: The UTC offset.
        is_range: Whether the suffix can be the end of a range.
        is_empty: Whether nothing follows the unit and AM or PM.
        is_explicit_utc: Whether the suffix names UTC.
    """

    meridiem_start: float
    range_end: float
    utc_offset: float
    is_range: bool
    is_empty: bool
    is_explicit_utc: bool

    @classmethod
    def from_text(cls, text: str) -> "_TimeSuffix":
        prefix_match = re.match(rf"\s*{_UNIT}\s*({_MERIDIEM})?\s*", text)
        assert prefix_match
        remainder = text[prefix_match.end() :].strip("() ")

        range_end = np.nan
        range_match = _RANGE_END.fullmatch(remainder)
        if range_match and range_match["meridiem"]:
            range_end = int(range_match["hour"]) % 12 * HOUR
            range_end += int(range_match["minute"] or 0) * MINUTE
            range_end += _parse_meridiem(range_match["meridiem"])

        utc_offset = _UTC_OFFSET_BY_ABBREVIATION.get(remainder, np.nan)
        offset_match = _UTC_OFFSET.fullmatch(remainder)
        if offset_match and np.isnan(range_end):
            sign, hours, minutes = offset_match.groups(default="0")
            magnitude = int(hours) * HOUR + int(minutes) * MINUTE
            utc_offset = -magnitude if sign == "-" else magnitude

        return cls(
            meridiem_start=_parse_meridiem(prefix_match[1]),
            range_end=range_end,
            utc_offset=utc_offset,
            is_range=bool(range_match),
            is_empty=not remainder or remainder in _REPEATED_HOUR_MARKS,
            is_explicit_utc=remainder in _UTC_NAMES,
        )


def is_time_of_day(value: object) -> bool:
    """Return whether `value` is a time of day without a date."""
    if isinstance(value, datetime.time | datetime.timedelta):
        return True
    return bool(_TIME_OF_DAY.fullmatch(normalize_id(value).lower()))


def parse_time_of_day_column(values: pd.Index) -> TimeOfDay:
    """Parse the unique values of a separate time column, in which integers are hours or `HHMM`."""
    if values.dtype.kind == "m":
        return TimeOfDay.from_durations(values.to_numpy())
    if values.dtype.kind == "M":
        # Spreadsheets store a time of day as a timestamp on their epoch date.
        return TimeOfDay.from_durations((values - values.min().normalize()).to_numpy())
    if values.dtype.kind == "f" and 0 < values.max() <= 1 and (values % 1).any():
        return TimeOfDay.from_durations(pd.to_timedelta(values, unit="D").round("s").to_numpy())
    text = as_text(values)
    is_integer = text.str.fullmatch("[0-9]+")
    if is_integer.any() and (width := text[is_integer].str.len().max()) > 2:
        text = text.where(~is_integer, text.str.zfill(width + width % 2))  # 630 is 0630.
    # In a separate column, an empty value is missing and must not be parsed as midnight.
    return parse_times_of_day(text.where(text != "", "?"))


def parse_times_of_day(text: pd.Index) -> TimeOfDay:
    """Parse unique strings as times of day. An empty string is midnight."""
    fields = _extract_time_fields(text)
    hour = parse_integers(fields["hour"])
    minute = parse_integers(fields["minute"])
    second = parse_integers(fields["second"])
    microsecond_digits = pc.utf8_slice_codeunits(pc.utf8_rpad(fields["fraction"], 6, "0"), 0, 6)
    time = hour.clip(0) * HOUR + minute.clip(0) * MINUTE + second.clip(0) * SECOND
    time += parse_integers(microsecond_digits)
    is_valid = (minute < 60) & (second <= 60) & (time <= DAY)
    is_valid &= (hour >= 0) | pc.equal(fields["suffix"], "").to_numpy(zero_copy_only=False)

    encoded_suffixes = fields["suffix"].dictionary_encode()
    suffix_codes = encoded_suffixes.indices.to_numpy()
    suffixes = [_TimeSuffix.from_text(suffix) for suffix in encoded_suffixes.dictionary.to_pylist()]

    def gather_field(name: str, dtype: type) -> np.ndarray:
        return np.array([getattr(suffix, name) for suffix in suffixes], dtype)[suffix_codes]

    meridiem_start = gather_field("meridiem_start", float)
    range_end = gather_field("range_end", float)
    utc_offset = gather_field("utc_offset", float)
    is_range = gather_field("is_range", bool)
    is_empty = gather_field("is_empty", bool)
    has_meridiem = ~np.isnan(meridiem_start)

    if _has_ranges(time[is_range], second[is_range], utc_offset[is_range], suffix_codes[is_range]):
        utc_offset[:] = np.nan
        is_valid &= is_range | is_empty
        # In 11:00-12:00PM, the half of the day follows from the end of the range.
        range_start = (range_end - (range_end - time) % _NOON) % DAY
        time = np.where(~has_meridiem & ~np.isnan(range_end), range_start, time).astype("i8")
    else:
        is_valid &= ~np.isnan(utc_offset) | is_empty
    is_valid &= (meridiem_start != 0) | (hour <= 12)  # 13 AM is invalid.
    time = np.where(has_meridiem, time % _NOON + np.nan_to_num(meridiem_start).astype("i8"), time)
    offset_durations = np.nan_to_num(utc_offset).astype("m8[us]")
    return TimeOfDay(
        time=np.where(is_valid, time.astype("m8[us]"), NAT_DURATION),
        utc_offset=np.where(np.isnan(utc_offset), NAT_DURATION, offset_durations),
        is_explicit_utc=any(suffix.is_explicit_utc for suffix in suffixes),
    )


def _extract_time_fields(text: pd.Index) -> dict[str, pa.Array]:
    """Split each string into `hour`, `minute`, `second`, `fraction` and `suffix`."""
    text = text.str.lower().str.replace("\u202f", " ").str.replace("\u00a0", " ")
    sample = " ".join(sample_cells(text))
    if re.search(r"\d\d-\d\d-\d\d", sample):
        text = text.str.replace(r"(\d\d)-(\d\d)-(\d\d)", r"\1:\2:\3", regex=True)
        sample = " ".join(sample_cells(text))
    has_colon_only_in_offset = re.search(r"\d{4}[-+]\d\d:", sample)  # As in 1830+01:00.
    if re.search(r"\d:\d", sample) and not has_colon_only_in_offset:
        separator = ":"
        digits = "[0-9]{1,2}"
    else:
        separator = "[.hm時时分]?"
        digits = "[0-9]{2}"
    prefix = _DATE_TIME_SEPARATOR
    if text.str.contains(WEEKDAY_PRECONDITION).any():
        prefix = f"{get_weekday_pattern()}|{prefix}"
    return extract_groups(
        text,
        rf"^(?:{prefix})*(?:(?P<hour>[0-9]{{1,2}})(?:{separator}(?P<minute>{digits})"
        rf"(?:{separator}(?P<second>{digits})(?:[.,](?P<fraction>[0-9]+))?)?)?)?(?P<suffix>.*)$",
    )


def _parse_meridiem(meridiem: str | None) -> float:
    if not meridiem:
        return np.nan
    return _NOON if meridiem.startswith("p") else 0


def _has_ranges(
    time: np.ndarray, second: np.ndarray, utc_offset: np.ndarray, suffix_codes: np.ndarray
) -> bool:
    """Return whether the suffixes are range ends, which vary with `time`, and not UTC offsets."""
    if not len(time):
        return False
    if np.isnan(utc_offset).any():
        return True
    has_seconds = (second >= 0).any()
    return not has_seconds and len(np.unique(time)) == len(np.unique(suffix_codes)) == len(time)

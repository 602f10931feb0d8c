"""The supported date formats, and the construction of dates from their fields."""

import dataclasses
import datetime
import functools
import re

import numpy as np
import pandas as pd

from stgraph.io.tables.numbers import is_numeral
from stgraph.io.timestamps.calendar_names import (
    WEEKDAY_PRECONDITION,
    get_weekday_pattern,
    parse_month_name,
)
from stgraph.io.timestamps.regex_fields import extract_groups, parse_integers

NAT_DATE = np.datetime64("NaT", "D")
_MAX_TWO_DIGIT_YEAR = 2069  # Similar to the POSIX rule.

_PREPOSITION = r"\b(?:of|de)\b"
_ORDINAL = r"([0-9])(?:st|nd|rd|th|er)\b"
_SEPARATOR = r"[-/.,\s'年月日년월일]"
_WORD = "[a-zà-ÿ]{3,}"
_TOKEN_PATTERNS = {
    "YYYY": "(?P<year>[12][0-9]{3})",
    "YY": "(?P<short_year>[0-9]{2})",
    "yy": "(?P<next_year>[0-9]{2})",
    "Month": f"{_SEPARATOR}*(?P<month_name>{_WORD}){_SEPARATOR}*",
    "MM": "(?P<month>[0-9]{1,2})",
    "Mmm": f"{_SEPARATOR}*m(?P<month>[0-9]{{1,2}})",
    "DDD": "(?P<day_of_year>[0-9]{3})",
    "DD": "(?P<day>[0-9]{1,2})",
    "WW": "(?P<week>[0-9]{2})",
    "Www": rf"{_SEPARATOR}*(?:w|wk|week|kw|cw)\s?(?P<week>[0-9]{{1,2}})",
    "Qq": f"{_SEPARATOR}*q(?P<quarter>[0-9])",
    "Q": "(?P<quarter>[0-9])",
    "D": "-?(?P<weekday>[0-9])",
    "/": f"{_SEPARATOR}+",
    " ": "",
}


@dataclasses.dataclass(frozen=True)
class DateFormat:
    """A date format.

    Attributes:
        name: The sequence of tokens. `/` is any separator, and a space is an optional one. Model
            files store this name.
        priority: Of two formats that fit equally well, the one with the higher priority is chosen.
        requires_grid: Whether the format is chosen only if its dates fill a regular grid.
    """

    name: str
    priority: int = 0
    requires_grid: bool = False

    @functools.cached_property
    def pattern(self) -> str:
        """The regular expression, with a named group for each field."""
        any_token = "|".join(_TOKEN_PATTERNS)
        pattern = re.sub(any_token, lambda token: _TOKEN_PATTERNS[token[0]], self.name)
        if not self.name.isalpha():
            return pattern
        # Without separators, fields are distinguished only by their width and range.
        return pattern.replace("{1,2}", "{2}").replace("[12][0-9]{3}", "(?:1[89]|2[01])[0-9]{2}")

    @property
    def anchored_pattern(self) -> str:
        """`pattern` for a whole string, with optional separators at both ends."""
        return f"^{_SEPARATOR}*{self.pattern}{_SEPARATOR}*$"

    @property
    def dayfirst(self) -> bool | None:
        """Whether the day precedes the month; `None` unless both are numbers before the year."""
        return {"DDMM": True, "MMDD": False}.get(self.name.replace("/", "")[:4])

    def parse_dates(self, text: pd.Index) -> np.ndarray:
        """Return the dates, with NaT for strings that are not a valid date in this format."""
        groups = extract_groups(text, self.anchored_pattern)
        month_names = groups.pop("month_name", None)
        fields = {name: parse_integers(digits) for name, digits in groups.items()}
        if month_names is not None:
            codes, names = pd.factorize(month_names.to_numpy(zero_copy_only=False))
            fields["month"] = np.array([parse_month_name(name) for name in names])[codes]
        return compose_dates(fields)


# Full dates precede partial ones, so that the longest match is found first.
DELIMITED_FORMATS = (
    DateFormat("YYYY/MM/DD"),
    DateFormat("DD/MM/YYYY"),
    DateFormat("MM/DD/YYYY"),
    DateFormat("DD/MM/YY"),
    DateFormat("MM/DD/YY"),
    DateFormat("YY/MM/DD", requires_grid=True),
    DateFormat("DD Month YYYY"),
    DateFormat("Month DD/YYYY"),
    DateFormat("YYYY Month DD"),
    DateFormat("DD Month YY"),
    DateFormat("Month DD/YY"),
    DateFormat("YY Month DD", requires_grid=True),
    DateFormat("YYYY Www D"),
    DateFormat("YYYY Www"),
    DateFormat("Www/YYYY"),
    DateFormat("YYYY Qq"),
    DateFormat("Qq/YYYY"),
    DateFormat("Qq/YY"),
    DateFormat("YYYY Mmm"),
    DateFormat("YYYY/MM"),
    DateFormat("MM/YYYY"),
    DateFormat("Month YYYY"),
    DateFormat("YYYY Month"),
    DateFormat("Month YY"),
    DateFormat("YY Month"),
    DateFormat("YYYY/yy", priority=1),  # A season or a fiscal year, such as 2001-02.
    DateFormat("YYYY/WW", priority=-1, requires_grid=True),
    DateFormat("YYYY/DDD", requires_grid=True),
)
COMPACT_FORMATS = (
    DateFormat("YYYYMMDD"),
    DateFormat("YYYYMM"),
    DateFormat("YYYYWW", priority=-1, requires_grid=True),
    DateFormat("YYYYDDD", priority=-1, requires_grid=True),
    DateFormat("YYYYQ", priority=-1, requires_grid=True),
    DateFormat("DDMMYYYY", priority=-1, requires_grid=True),
    DateFormat("MMDDYYYY", priority=-1, requires_grid=True),
    DateFormat("YYMMDD", priority=-1, requires_grid=True),
    DateFormat("DDMMYY", priority=-1, requires_grid=True),
    DateFormat("MMDDYY", priority=-1, requires_grid=True),
)

_DELIMITED_DATE = "|".join(
    re.sub(r"\?P<\w+>", "?:", date_format.pattern) for date_format in DELIMITED_FORMATS
)
# The last field of a date must not be the prefix of a longer number, nor the hour of a time.
_DATE_BOUNDARY = "(?![0-9:]{2}[0-9]?$|[0-9])"
_COMPACT_DATE_BEFORE_TIME = "[0-9]{8}(?=[t_ :-][0-9])|[0-9]{6}(?= [0-9]+:)"
_LEADING_DATE = re.compile(
    f"{_SEPARATOR}*(?:(?:{_DELIMITED_DATE}){_DATE_BOUNDARY}|{_COMPACT_DATE_BEFORE_TIME})"
)


_YEAR_LABEL = re.compile(
    r"(?:(?:year|yr|fy|cy|y|x)[ _]?)?((?:1[89]|20)[0-9]{2})\s*(?:年度?|년|г\.?|\[yr[0-9]{4}\])?",
    re.IGNORECASE,
)


def parse_year_label(text: str) -> str | None:
    """Return the digits of a year such as `2019`, `2019年`, `FY2019` or `2019 [YR2019]`."""
    match = _YEAR_LABEL.fullmatch(text)
    return match[1] if match else None


def find_leading_date(text: str) -> str | None:
    """Return the date at the start of `text`, normalized as by `normalize_dates`, or `None`."""
    # Every format has a year of at least two digits.
    if is_numeral(text) or not re.search("[0-9]{2}", text):
        return None
    text = text.lower()
    if re.search(WEEKDAY_PRECONDITION, text):
        text = re.sub(_get_stop_word_pattern(), "", text)
    match = _LEADING_DATE.match(re.sub(_ORDINAL, r"\1", text))
    if not match:
        return None
    words = re.findall(_WORD, match[0])
    return match[0] if all(word == "week" or parse_month_name(word) > 0 for word in words) else None


def normalize_dates(text: pd.Index) -> pd.Index:
    """Convert to lowercase, and remove weekdays, prepositions and ordinal suffixes."""
    text = text.str.lower().str.replace(_get_stop_word_pattern(), "", regex=True)
    return text.str.replace(_ORDINAL, r"\1", regex=True)


def _get_stop_word_pattern() -> str:
    return f"{get_weekday_pattern()}|{_PREPOSITION}"


def is_date(value: object) -> bool:
    """Return whether `value` is a date object, or a string that starts with a date."""
    if isinstance(value, str):
        return find_leading_date(value.strip()) is not None
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def compose_dates(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Build dates from integer fields, such as `year` and `month`, with NaT for invalid ones.

    A month, a quarter or an ISO week is represented by its first day.
    """
    year = fields["year"] if "year" in fields else expand_two_digit_years(fields["short_year"])
    ones = np.ones_like(year)
    is_valid = (year >= 1000) & (year <= 9999)
    year_start = (np.where(is_valid, year, 1970) - 1970).astype("M8[Y]")
    if "next_year" in fields:
        is_valid &= ((year + 1) % 100 == fields["next_year"]) & (len(year) > 1)
    if "day_of_year" in fields:
        dates = year_start.astype("M8[D]") + (fields["day_of_year"] - 1).astype("m8[D]")
        is_valid &= dates.astype("M8[Y]") == year_start
    elif "week" in fields:
        # An ISO week belongs to the year of its Thursday.
        first_thursday = np.busday_offset(
            year_start.astype("M8[D]"), 0, roll="forward", weekmask="Thu"
        )
        thursday = first_thursday + (7 * (fields["week"] - 1)).astype("m8[D]")
        weekday = fields.get("weekday", ones)
        dates = thursday + (weekday - 4).astype("m8[D]")
        is_valid &= (thursday.astype("M8[Y]") == year_start) & (weekday >= 1) & (weekday <= 7)
    else:
        quarter_start_month = 3 * fields.get("quarter", ones) - 2
        month = fields.get("month", quarter_start_month)
        month_start = year_start.astype("M8[M]") + (month - 1).astype("m8[M]")
        dates = month_start.astype("M8[D]") + (fields.get("day", ones) - 1).astype("m8[D]")
        is_valid &= (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == month_start)
    return np.where(is_valid, dates, NAT_DATE)


def expand_two_digit_years(short_years: np.ndarray) -> np.ndarray:
    """Choose the centuries that minimize the range of the years. Negative values become -1."""
    unique_years = np.unique(short_years[short_years >= 0])
    if not len(unique_years):
        return short_years
    cyclic_gaps = np.diff(unique_years, append=unique_years[0] + 100)
    last_short_year = unique_years[cyclic_gaps.argmax()]
    last_year = _MAX_TWO_DIGIT_YEAR - (_MAX_TWO_DIGIT_YEAR - last_short_year) % 100
    return np.where(short_years < 0, -1, last_year - (last_year - short_years) % 100)

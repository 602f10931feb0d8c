"""Parsing of the unique values of one column as timestamps or step numbers."""

import collections
import contextlib
import dataclasses
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stgraph.exceptions import DataError, InvalidArgumentError
from stgraph.io.tables.cells import UNNAMED, as_text, factorize_column, sample_cells, split_words
from stgraph.io.tables.numbers import coerce_numbers, detect_decimal_mark, is_numeral
from stgraph.io.timestamps.date_formats import find_leading_date, is_date, parse_year_label
from stgraph.io.timestamps.date_inference import DateHints, parse_dates
from stgraph.io.timestamps.regex_fields import extract_groups
from stgraph.io.timestamps.time_of_day import TimeOfDay, parse_times_of_day
from stgraph.io.timestamps.time_zones import UNIX_TIME_FORMAT, localize_by_offsets, normalize_zone

# Model files store these format names.
STEP_NUMBER_FORMAT = "step numbers"
_SPREADSHEET_FORMAT = "spreadsheet day numbers"
_ISO_FORMAT = "YYYY/MM/DD"

_MIN_UNIX_SECONDS = 3e8  # 1979
_MAX_UNIX_SECONDS = 5e9  # 2128
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MIN_SPREADSHEET_DAY = 20_000  # 1954
_MAX_SPREADSHEET_DAY = 80_000  # 2119
_SPREADSHEET_EPOCH = "1899-12-30"
_MIN_COMPACT_TIMESTAMP = 1e4  # YYYYQ
_MAX_COMPACT_TIMESTAMP = 1e14  # YYYYMMDDHHMMSS
_MAX_COUNTER_VALUE = 1e7  # Larger values are dates even in a column that is named like a counter.
_COUNTER_NAMES = {UNNAMED, "step", "index", "t"}
_DATE_WORDS = {"date", "datum", "fecha", "data", "datetime"}

_ISO_TIMESTAMP = re.compile(
    r"\d{4}(?P<separator>[-/.])\d\d(?P=separator)\d\d"
    r"(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?(?P<zone>Z|[-+]\d\d:?\d\d)?)?)?"
)
# Substitutions that normalize a string to a date followed by a time of day.
_SUBSTITUTIONS = (
    # A range, such as 2024-01-01 to 2024-01-07, is represented by its start.
    (
        r"^(.*[0-9])(?:\s+(?:-|–|to|bis)\s+|/)[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:\s.*)?$",
        r"\1",
    ),
    # Mon Jan 1 18:30:00 UTC 2024
    (r"^(.*[A-Za-z]\s+[0-9]{1,2})\s+([0-9]{1,2}:[0-9:]+(?:\s\S+)?)\s([0-9]{4})$", r"\1 \3 \2"),
    # 6:30 PM, 1/31/2024
    (r"^([0-9]{1,2}:[0-9:]+(?:\s?[AaPp][Mm])?),?\s+(.*[0-9]{2})$", r"\2 \1"),
)


@dataclasses.dataclass(frozen=True)
class ParsedTimestamps:
    """The parsed timestamps or step numbers of the unique values of a column.

    Attributes:
        values: The results, with NaT or NaN for invalid values.
        format: The name of the date format, or `None` if the values were timestamps already.
        has_fixed_offset: Whether all values have one UTC offset, which does not determine a zone.
        has_hour_24: Whether a time of day is 24:00, which labels the end of an interval.
    """

    values: pd.Index
    format: str | None = None
    has_fixed_offset: bool = False
    has_hour_24: bool = False

    @classmethod
    def from_dates_and_times(
        cls, dates: np.ndarray, time_of_day: TimeOfDay, format_name: str | None
    ) -> "ParsedTimestamps":
        """Add times of day to dates, and apply their UTC offsets if most have one."""
        local_times = dates.astype("M8[us]") + time_of_day.time
        has_offset = ~np.isnat(time_of_day.utc_offset)
        is_zone_aware = 2 * np.count_nonzero(has_offset) > np.count_nonzero(~np.isnat(local_times))
        # Naive and aware timestamps are not comparable, so the minority is invalid.
        local_times[has_offset != is_zone_aware] = "NaT"
        has_hour_24 = bool((time_of_day.time == np.timedelta64(24, "h")).any())
        if not is_zone_aware or np.isnat(local_times).all():
            return cls(pd.DatetimeIndex(local_times), format_name, has_hour_24=has_hour_24)
        has_single_offset = len(pd.unique(time_of_day.utc_offset[has_offset])) == 1
        return cls(
            localize_by_offsets(local_times, time_of_day.utc_offset),
            format_name,
            has_fixed_offset=has_single_offset and not time_of_day.is_explicit_utc,
            has_hour_24=has_hour_24,
        )


def is_timestamp(value: object) -> bool:
    """Return whether `value` is a date or a timestamp. Numbers are not."""
    if isinstance(value, str):
        for pattern, replacement in _SUBSTITUTIONS:
            value = re.sub(pattern, replacement, value)
    return is_date(value)


def parse_timestamps(
    values: pd.Index, hints: DateHints, time_format: str | None = None
) -> ParsedTimestamps:
    """Parse unique `values` with the `strptime` format `time_format`, or with an inferred one."""
    if isinstance(values, pd.PeriodIndex):
        values = values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex):
        return ParsedTimestamps(normalize_zone(values))
    if isinstance(values, pd.TimedeltaIndex):
        raise DataError(
            f"Column {hints.column_name!r} contains durations, not timestamps. Add the start time "
            "to them."
        )
    if time_format:
        return _parse_with_format(as_text(values), time_format)
    if pd.api.types.is_numeric_dtype(values):
        return _parse_numbers(values, hints)
    text = as_text(values)
    sample = sample_cells(text)
    if 2 * sum(map(_is_number, sample)) > len(sample):
        return _parse_numbers(_to_numbers(text), hints)
    if 2 * sum(bool(parse_year_label(value)) for value in sample) > len(sample):
        years = pd.Index([parse_year_label(value) or "" for value in text], dtype="str")
        return _parse_numbers(_to_numbers(years), hints)
    return _parse_text(text, sample, hints)


def _is_number(text: str) -> bool:
    """Return whether `text` is numeric, excluding months such as `01.2024` and `2024.01`."""
    return is_numeral(text) and not re.fullmatch(r"\d\d?\.[12]\d{3}|[12]\d{3}\.\d\d", text)


def _to_numbers(text: pd.Index) -> pd.Index:
    if text.str.fullmatch("-?[0-9]{1,18}|1[0-9]{18}").all():
        return pd.Index(pa.array(text).cast(pa.int64()).to_numpy())
    return pd.Index(coerce_numbers(text, detect_decimal_mark(text)))


def _parse_with_format(text: pd.Index, time_format: str) -> ParsedTimestamps:
    if "%y" not in time_format.lower() and "%G" not in time_format:
        raise InvalidArgumentError(
            f"time_format={time_format!r} has no year directive. Example: '%d/%m/%Y %H:%M'."
        )
    has_offset = "%z" in time_format
    times = pd.to_datetime(text, format=time_format, errors="coerce", utc=has_offset)
    if not has_offset:
        return ParsedTimestamps(times, time_format)
    naive_format = time_format.replace("%z", "")
    local_times = pd.to_datetime(text, format=naive_format, errors="coerce", exact=False)
    utc_offsets = (local_times - times.tz_localize(None)).to_numpy()
    time_of_day = TimeOfDay(np.zeros(len(text), "m8[us]"), utc_offsets)
    return ParsedTimestamps.from_dates_and_times(local_times.to_numpy(), time_of_day, time_format)


def _parse_text(text: pd.Index, sample: list[str], hints: DateHints) -> ParsedTimestamps:
    if sample and all(map(_ISO_TIMESTAMP.fullmatch, sample)):
        with contextlib.suppress(pa.ArrowInvalid):
            return _parse_iso(text, sample[0])
    for pattern, replacement in _SUBSTITUTIONS:
        if any(re.match(pattern, value) for value in sample):
            text = text.str.replace(pattern, replacement, regex=True)
    date_text, time_text = _split_date_and_time(text)
    return _parse_date_and_time(date_text, time_text, hints)


def _parse_iso(text: pd.Index, example: str) -> ParsedTimestamps:
    """Parse a column without invalid values faster than the general path, with the same result."""
    match = _ISO_TIMESTAMP.fullmatch(example)
    assert match
    zone = match["zone"] or ""
    if match["separator"] != "-":
        text = text.str.replace(match["separator"], "-", n=2, regex=False)
    naive_text = text.str[: -len(zone)] if zone else text
    local_times = pa.array(naive_text).cast(pa.timestamp("us")).to_numpy()
    if not zone:
        return ParsedTimestamps(pd.DatetimeIndex(local_times), _ISO_FORMAT)
    utc_offsets = local_times - pa.array(text).cast(pa.timestamp("us", "UTC")).to_numpy()
    time_of_day = TimeOfDay(np.zeros_like(utc_offsets), utc_offsets, is_explicit_utc=zone == "Z")
    return ParsedTimestamps.from_dates_and_times(local_times, time_of_day, _ISO_FORMAT)


def _split_date_and_time(text: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Split each string after as many numeric fields as most of the sampled dates have."""
    dates = list(filter(None, map(find_leading_date, sample_cells(text))))
    field_counts = collections.Counter(len(re.findall("[0-9]+", date)) for date in dates)
    field_count = max(field_counts, key=field_counts.__getitem__, default=0)
    if not field_count or (field_count == 1 and not any(date.isdigit() for date in dates)):
        return text, pd.Index([""] * len(text), dtype="str")
    date_pattern = "[^0-9]*" + "[0-9]+[^0-9]+" * (field_count - 1) + "[0-9]+"
    groups = extract_groups(text, f"^(?P<date>{date_pattern})(?P<time>[^0-9].*)?$")
    return pd.Index(groups["date"], dtype="str"), pd.Index(groups["time"], dtype="str")


def _parse_date_and_time(
    date_text: pd.Index, time_text: pd.Index, hints: DateHints
) -> ParsedTimestamps:
    date_codes, unique_dates = factorize_column(date_text)
    time_codes, unique_times = factorize_column(time_text)
    time_of_day = parse_times_of_day(unique_times.str.lstrip("月월"))
    is_intraday = hints.is_intraday or pd.Series(time_of_day.time).nunique() > 1
    hints = dataclasses.replace(hints, is_intraday=is_intraday)
    dates, format_name = parse_dates(unique_dates, hints)
    return ParsedTimestamps.from_dates_and_times(
        dates[date_codes], time_of_day.take(time_codes), format_name
    )


def _parse_numbers(numbers: pd.Index, hints: DateHints) -> ParsedTimestamps:
    """Try dates such as 20240131, Unix times, spreadsheet day numbers, and then step numbers."""
    values = numbers.to_numpy("f8", na_value=np.nan)
    valid_values = values[~np.isnan(values)]
    if not len(valid_values):
        return ParsedTimestamps(pd.Index(values), STEP_NUMBER_FORMAT)
    median = np.median(valid_values)
    is_integral = bool((valid_values % 1 == 0).all())
    is_counter = hints.column_name.lower() in _COUNTER_NAMES and median < _MAX_COUNTER_VALUE

    if (
        is_integral
        and _MIN_COMPACT_TIMESTAMP <= median < _MAX_COMPACT_TIMESTAMP
        and not is_counter
        and hints.previous_format != STEP_NUMBER_FORMAT
    ):
        digit_count = len(str(int(median)))
        parsed = _parse_compact_timestamps(np.nan_to_num(values).astype("i8"), digit_count, hints)
        if 2 * parsed.values.notna().sum() > len(valid_values):
            return parsed

    for unit, units_per_second in _UNITS_PER_SECOND.items():
        if _MIN_UNIX_SECONDS <= median / units_per_second < _MAX_UNIX_SECONDS:
            times = pd.to_datetime(numbers, unit=unit, errors="coerce")
            return ParsedTimestamps(times.as_unit("us"), UNIX_TIME_FORMAT)

    can_be_date = not is_integral or _DATE_WORDS & set(split_words(hints.column_name))
    if can_be_date and _MIN_SPREADSHEET_DAY < median < _MAX_SPREADSHEET_DAY:
        times = pd.to_datetime(values, unit="D", origin=_SPREADSHEET_EPOCH, errors="coerce")
        return ParsedTimestamps(times.round("s"), _SPREADSHEET_FORMAT)

    if not is_integral:
        raise DataError(
            f"Column {hints.column_name!r} contains fractional numbers, which are neither "
            "timestamps nor step numbers. Convert it, or pass another column as time=."
        )
    has_missing = len(valid_values) < len(values)
    return ParsedTimestamps(
        pd.Index(values) if has_missing else numbers.astype("i8"), STEP_NUMBER_FORMAT
    )


def _parse_compact_timestamps(
    values: np.ndarray, digit_count: int, hints: DateHints
) -> ParsedTimestamps:
    """Parse integers of about `digit_count` digits; those after the eighth are the time of day."""
    if digit_count > 8:
        century = np.median(values) // 10 ** (digit_count - 2)
        if digit_count % 2 or not 19 <= century <= 21:
            return ParsedTimestamps(pd.DatetimeIndex([]))
        time_width = digit_count - 8
        date_digits, time_digits = np.divmod(values, 10**time_width)
        return _parse_date_and_time(
            _pad_with_zeros(date_digits, 8), _pad_with_zeros(time_digits, time_width), hints
        )
    # A spreadsheet drops the leading zero of 050124.
    widths = dict.fromkeys([digit_count, digit_count + digit_count % 2])
    results = [parse_dates(_pad_with_zeros(values, width), hints) for width in widths]
    dates, format_name = min(results, key=lambda result: np.isnat(result[0]).sum())
    return ParsedTimestamps(pd.DatetimeIndex(dates.astype("M8[us]")), format_name)


def _pad_with_zeros(values: np.ndarray, width: int) -> pd.Index:
    return pd.Index(pc.ascii_lpad(pa.array(values).cast(pa.string()), width, "0"), dtype="str")

"""Assembly of timestamps from one or more columns, such as year, month, day and hour."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.options import ReadOptions
from stgraph.io.tables.cells import as_text, factorize_column, factorize_rows
from stgraph.io.tables.numbers import is_numeral
from stgraph.io.timestamps.calendar_names import parse_month_name
from stgraph.io.timestamps.column_parsing import ParsedTimestamps, is_timestamp, parse_timestamps
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.date_formats import compose_dates, expand_two_digit_years
from stgraph.io.timestamps.date_inference import DateHints, is_dense_grid
from stgraph.io.timestamps.regex_fields import extract_groups, parse_integers
from stgraph.io.timestamps.time_of_day import (
    NAT_DURATION,
    TimeOfDay,
    is_time_of_day,
    parse_time_of_day_column,
)
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.time_grid import MINUTE, SECOND

INFERENCE_ROW_COUNT = 2000  # The leading rows from which the content of a column is inferred.
_SAMPLE_SIZE = 20
_SAMPLE_STRIDE = 7  # Coprime with 24 and 12, so that the sample covers all hours and months.
_TIME_OF_DAY_ROLES = ("hour", "minute", "second")
_NEXT_ROLE = {"year": "month", "month": "day", "hour": "minute", "minute": "second"}
_ROLE_BY_PREFIX = {"q": "quarter", "w": "week", "m": "month"}  # As in Q1, W05 and M12.


def parse_time_columns(
    frame: pd.DataFrame, time_columns: Sequence[str], options: ReadOptions
) -> tuple[np.ndarray, ParsedTimestamps]:
    """Parse `time_columns`, and return the code of each row and the values that the codes index."""
    hints = DateHints(time_columns[0], options.dayfirst, options.inferred.time_format)
    codes, columns = factorize_rows(frame, time_columns)
    if len(time_columns) == 1:
        return codes, parse_timestamps(columns[0], hints, options.time_format)
    if options.time_format:
        text = as_text(columns[0]).str.cat([as_text(column) for column in columns[1:]], sep=" ")
        return codes, parse_timestamps(text, hints, options.time_format)

    components = dict(zip(_infer_roles(time_columns, columns), columns))
    time_of_day = _parse_time_components(components, len(columns[0]))
    if "date" in components:
        return codes, _combine_date_and_time(components["date"], time_of_day, hints)
    dates = _parse_date_components(components)
    format_name = ", ".join(components)
    has_positional_roles = infer_time_role(time_columns[1]) is None and not options.inferred.time
    if has_positional_roles and not is_dense_grid(dates):
        raise DataError(
            f"Parsed as {format_name}, the columns {format_names(time_columns)} leave most steps "
            "empty. Name each column after its component: year, quarter, month, week, day, hour "
            "or minute."
        )
    return codes, ParsedTimestamps.from_dates_and_times(dates, time_of_day, format_name)


def infer_role_from_values(values: pd.Series | pd.Index) -> str | None:
    """Return the most frequent role in a sample of `values`, such as `"date"` or `"hour"`."""
    strided_values = values.array[:INFERENCE_ROW_COUNT:_SAMPLE_STRIDE]
    sample = [value for value in strided_values if normalize_id(value)]
    roles = [_classify_value(value) for value in sample[:_SAMPLE_SIZE]]
    return max(roles, key=roles.count, default=None)


def _classify_value(value: object) -> str | None:
    text = normalize_id(value).lower()
    if is_time_of_day(value) or text.startswith("1899-12-3"):
        return "hour"
    if is_timestamp(value) or (text.isdigit() and len(text) == 8):
        return "date"
    if is_numeral(text):
        return None
    if parse_month_name(text) > 0:
        return "month"
    return _ROLE_BY_PREFIX.get(text[0]) if text[1:].isdigit() else None


def _infer_roles(names: Sequence[str], columns: list[pd.Index]) -> list[str]:
    """Infer the role of each column from its values, its name, or else its position."""
    roles: list[str] = []
    for name, values in zip(names, columns):
        role = infer_role_from_values(values) or infer_time_role(name)
        if not roles and role in (None, "timestamp") and as_text(values).str.len().max() > 4:
            role = "date"
        elif role in (None, "timestamp", *roles):
            role = _NEXT_ROLE.get(roles[-1], "hour") if roles else "year"
        roles.append(str(role))

    subject = f"The time columns {format_names(names)}"
    if len(set(roles)) < len(roles):
        raise DataError(
            f"{subject} repeat a component: {', '.join(roles)}. Pass each component once in time=."
        )
    if "year" in roles and not {"month", "week", "quarter", "day_of_year"} & set(roles):
        roles = ["day_of_year" if role == "day" else role for role in roles]
    if not {"date", "year"} & set(roles):
        raise DataError(f"{subject} contain no year. Add a year column to time=.")
    if "date" in roles and (redundant_roles := set(roles) - {"date", *_TIME_OF_DAY_ROLES}):
        raise DataError(
            f"{subject} contain both a date and its {min(redundant_roles)}. Remove one of them "
            "from time=."
        )
    return roles


def _combine_date_and_time(
    date_values: pd.Index, time_of_day: TimeOfDay, hints: DateHints
) -> ParsedTimestamps:
    codes, unique_values = factorize_column(date_values)
    is_intraday = len(pd.unique(time_of_day.time)) > 1
    dates = parse_timestamps(unique_values, dataclasses.replace(hints, is_intraday=is_intraday))
    if not isinstance(dates.values, pd.DatetimeIndex):
        raise DataError(
            f"Column {hints.column_name!r} contains neither dates nor years. Pass the date or "
            "year column first in time=."
        )
    zone = dates.values.tz
    local_dates = dates.values.tz_localize(None)
    # A constant time of day in the date column is a placeholder.
    if (local_dates - local_dates.normalize()).nunique() == 1:
        local_dates = local_dates.normalize()
    parsed = ParsedTimestamps.from_dates_and_times(
        local_dates.to_numpy()[codes], time_of_day, dates.format
    )
    if zone is None or parsed.values.tz is not None:
        return parsed
    times = parsed.values.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return dataclasses.replace(dates, values=times)


def _parse_component(values: pd.Index) -> np.ndarray:
    """Return the integer in each value, or the number of the month that it names, or -1."""
    codes, unique_values = factorize_column(values)
    text = as_text(unique_values)
    digits = extract_groups(text, r"^[^0-9-]*(?P<digits>[0-9]{1,4})(?:\.0*)?$")["digits"]
    return np.maximum(parse_integers(digits), [parse_month_name(value) for value in text])[codes]


def _parse_date_components(components: dict[str, pd.Index]) -> np.ndarray:
    fields = {
        role: _parse_component(values)
        for role, values in components.items()
        if role not in _TIME_OF_DAY_ROLES
    }
    if fields["year"].max() < 100:
        fields["year"] = expand_two_digit_years(fields["year"])
    if "week" in fields and "day" in fields:
        fields["weekday"] = fields.pop("day")
    return compose_dates(fields)


def _parse_time_components(components: dict[str, pd.Index], row_count: int) -> TimeOfDay:
    if "hour" in components:
        codes, unique_values = factorize_column(components["hour"])
        time_of_day = parse_time_of_day_column(unique_values).take(codes)
        max_value = 60
    else:
        time_of_day = TimeOfDay.from_durations(np.zeros(row_count, "i8"))
        max_value = 24 * 60  # Without an hour column, minutes count from midnight.
    time = time_of_day.time
    for role, unit in ("minute", MINUTE), ("second", SECOND):
        if role in components:
            values = _parse_component(components[role])
            is_valid = (values >= 0) & (values <= max_value)
            time = np.where(is_valid, time + (values * unit).astype("m8[us]"), NAT_DURATION)
    return dataclasses.replace(time_of_day, time=time)

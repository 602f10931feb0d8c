"""Detection of the columns that determine the time of a row."""

import contextlib
import re

import pandas as pd

from stgraph.exceptions import AmbiguousFormatError
from stgraph.io.options import ReadOptions
from stgraph.io.tables.cells import (
    UNNAMED,
    factorize_column,
    find_column,
    matches_majority,
    require_column,
    sample_cells,
    split_words,
)
from stgraph.io.timestamps.column_parsing import (
    is_timestamp,
    parse_timestamps,
)
from stgraph.io.timestamps.column_roles import (
    END_WORDS,
    START_WORDS,
    contains_time_word,
    infer_time_role,
)
from stgraph.io.timestamps.components import INFERENCE_ROW_COUNT, infer_role_from_values
from stgraph.io.timestamps.date_formats import parse_year_label
from stgraph.io.timestamps.date_inference import DateHints
from stgraph.io.timestamps.time_of_day import is_time_of_day
from stgraph.io.timestamps.time_zones import UNIX_TIME_FORMAT
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import normalize_id

# The combinations of components that form a date, from the finest resolution to the coarsest.
_DATE_COMPONENT_SETS = (
    ("year", "month", "day"),
    ("year", "day_of_year"),
    ("year", "week", "day"),
    ("year", "day"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
)
# Numeric columns after these are tested for timestamps only if their name refers to time.
_LEADING_COLUMN_COUNT = 3
# Times of day that also parse as dates: 18.30.00, and a time on the epoch date of a spreadsheet.
_DATE_LIKE_TIME = re.compile(r"[0-2]?\d\.[0-5]\d\.00$|1899-12-3|1900-01-01 ")


def find_time_columns(frame: pd.DataFrame, options: ReadOptions) -> list[str]:
    """Return the time columns: none, a timestamp, a date and a time of day, or components."""
    if options.time:
        return [require_column(frame.columns, name) for name in options.time]
    assigned_names = (*options.sensor, *options.targets, *options.past, *options.known)
    assigned_columns = {find_column(frame.columns, name) for name in assigned_names}
    candidates = [name for name in frame.columns if name not in assigned_columns]
    previous_columns = [
        column for name in options.inferred.time if (column := find_column(candidates, name))
    ]
    if len(previous_columns) == len(options.inferred.time) > 1:
        return previous_columns

    column_by_role = _map_roles_to_columns(candidates)
    text_columns = [
        name for name, dtype in frame.dtypes[candidates].items() if dtype.kind not in "fiub"
    ]
    timestamp_columns = [
        name for name in text_columns if matches_majority(frame[name], is_timestamp)
    ]
    timestamp_columns[1:] = [
        name
        for name in timestamp_columns[1:]
        if not matches_majority(frame[name], _is_date_like_time)
    ]
    date_columns = (
        _choose_timestamp_column(timestamp_columns, previous_columns)
        or _find_date_components(frame, column_by_role)
        or _find_numeric_timestamp_column(frame, candidates)
    )
    if not date_columns:
        return previous_columns or _find_counter_column(frame, candidates, column_by_role)
    time_text_columns = [
        name
        for name in text_columns
        if name not in date_columns and matches_majority(frame[name], is_time_of_day)
    ]
    return date_columns + _find_time_of_day_columns(
        frame, date_columns, time_text_columns, candidates, options
    )


def _map_roles_to_columns(names: list[str]) -> dict[str | None, str]:
    """Map each role to the first column whose name implies it."""
    return {infer_time_role(name): name for name in reversed(names)}


def _is_date_like_time(value: object) -> bool:
    return bool(_DATE_LIKE_TIME.match(normalize_id(value)))


def _choose_timestamp_column(columns: list[str], previous_columns: list[str]) -> list[str]:
    if len(columns) < 2:
        return columns
    if previous_columns and previous_columns[0] in columns:
        return previous_columns[:1]
    is_start_and_end = (
        len(columns) == 2
        and START_WORDS.intersection(split_words(columns[0]))
        and END_WORDS.intersection(split_words(columns[1]))
    )
    if is_start_and_end:
        return columns[:1]
    raise AmbiguousFormatError(
        f"The columns {format_names(columns)} all contain timestamps. Choose one with time=."
    )


def _find_date_components(frame: pd.DataFrame, column_by_role: dict[str | None, str]) -> list[str]:
    for roles in _DATE_COMPONENT_SETS:
        if all(role in column_by_role for role in roles):
            return [column_by_role[role] for role in roles]
    if (
        "year" in column_by_role
        and "timestamp" in column_by_role
        and infer_role_from_values(frame[column_by_role["timestamp"]])
    ):
        return [column_by_role["year"], column_by_role["timestamp"]]
    return []


def _find_numeric_timestamp_column(frame: pd.DataFrame, candidates: list[str]) -> list[str]:
    """Find a column of numeric timestamps, such as 20240131, whatever its name."""
    for index, name in enumerate(candidates):
        has_time_word = contains_time_word(name)
        if index >= _LEADING_COLUMN_COUNT and not has_time_word:
            continue
        leading_values = frame[name].iloc[:INFERENCE_ROW_COUNT].astype(object)
        numbers = pd.to_numeric(leading_values, errors="coerce").dropna()
        # Too many six-digit readings are valid dates to accept them without a matching name.
        min_median = 1e5 if has_time_word else 1e7
        if not len(numbers) or numbers.astype("f8").median() < min_median:
            continue
        if infer_time_role(name) == "timestamp":
            return [name]
        with contextlib.suppress(ValueError):
            parsed = parse_timestamps(
                factorize_column(frame[name])[1], DateHints(name, dayfirst=True)
            )
            if isinstance(parsed.values, pd.DatetimeIndex) and (
                _has_regular_spacing(parsed.values)
                or (has_time_word and parsed.format != UNIX_TIME_FORMAT)
            ):
                return [name]
    return []


def _has_regular_spacing(times: pd.DatetimeIndex) -> bool:
    """Return whether the median gap is in whole minutes, and most gaps are within 10% of it."""
    gaps = pd.Series(times.dropna().sort_values()).diff().dropna().dt.total_seconds()
    median_gap = gaps.median()
    return (
        len(gaps) > 1
        and median_gap % 60 == 0
        and gaps.between(0.9 * median_gap, 1.1 * median_gap).mean() > 0.5
    )


def _find_counter_column(
    frame: pd.DataFrame, candidates: list[str], column_by_role: dict[str | None, str]
) -> list[str]:
    """Find a column whose name implies timestamps or step numbers."""
    for role in "timestamp", "year", "month", "week":
        name = column_by_role.get(role)
        if name is not None and (role == "timestamp" or find_column([name], role)):
            return [name]
    if (name := column_by_role.get("year")) is not None and any(
        parse_year_label(normalize_id(cell)) for cell in sample_cells(frame[name])
    ):
        return [name]
    name = find_column(candidates[:1], "day", "hour", "minute", "index", "t")
    if name is not None and frame[name].dtype.kind in "iu" and frame[name].is_monotonic_increasing:
        return [name]
    return [UNNAMED] if UNNAMED in candidates else []


def _find_time_of_day_columns(
    frame: pd.DataFrame,
    date_columns: list[str],
    time_text_columns: list[str],
    candidates: list[str],
    options: ReadOptions,
) -> list[str]:
    """Find the columns that add a time of day to `date_columns`."""
    remaining_columns = [name for name in candidates if name not in date_columns]
    column_by_role = _map_roles_to_columns(remaining_columns)
    hour_column = (
        time_text_columns[0]
        if time_text_columns
        else column_by_role.get("hour") or column_by_role.get("timestamp")
    )
    if hour_column is None or (len(date_columns) == 1 and _is_intraday(frame[date_columns[0]])):
        return []
    key_columns = [*date_columns, *(require_column(frame.columns, name) for name in options.sensor)]
    is_unambiguous = contains_time_word(hour_column) if time_text_columns else len(date_columns) > 2
    if not (is_unambiguous or frame[key_columns].duplicated().any()):
        return []  # With one row per day, the column is a variable.
    if time_text_columns:
        return [hour_column]

    remaining_columns.remove(hour_column)
    minute_column = column_by_role.get("minute") or find_column(remaining_columns, "mm")
    if minute_column is None:
        return [hour_column]
    if find_column([minute_column], "min") and find_column(candidates, "max"):
        return [hour_column]  # Next to "max", "min" is a minimum.
    if "second" in column_by_role:
        return [hour_column, minute_column, column_by_role["second"]]
    return [hour_column, minute_column]


def _is_intraday(column: pd.Series) -> bool:
    """Return whether a date column contains more than one time of day."""
    unique_values = factorize_column(column.iloc[:INFERENCE_ROW_COUNT])[1]
    times = parse_timestamps(unique_values, DateHints(str(column.name), dayfirst=True)).values
    return isinstance(times, pd.DatetimeIndex) and (times - times.normalize()).nunique() > 1

"""Melting of tables that have one column per date, month or time of day."""

import collections
import dataclasses
import re

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, InvalidArgumentError
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.cells import (
    UNNAMED,
    find_column,
    matches_majority,
    require_column,
    split_words,
)
from stgraph.io.tables.non_data import drop_non_data_rows
from stgraph.io.tables.numbers import is_categorical, parse_numbers
from stgraph.io.tables.validity_flags import ValidityFlags
from stgraph.io.timestamps.calendar_names import parse_month_name
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.components import parse_time_columns
from stgraph.io.timestamps.date_formats import parse_year_label
from stgraph.io.timestamps.time_columns import find_time_columns
from stgraph.io.timestamps.time_of_day import is_time_of_day
from stgraph.utils.formatting import format_names, format_row_numbers
from stgraph.utils.identifiers import normalize_id

_HOUR_NAME = re.compile(r"(?:h|hr|hour|he|hora|stunde)[ _.]?(\d\d?)", re.IGNORECASE)
_COMPACT_DATE = re.compile(r"(1[89]|20)\d\d(\d\d){0,2}")
_NONZERO_TIME_OF_DAY = re.compile("[1-9]0?:|:0?[1-9]")
_NOTE = re.compile(r": |：|^[*#©`]")
_FULL_DAY_HOURS = [list(range(24)), list(range(1, 25))]


def melt_time_columns(table: RawTable, options: ReadOptions) -> tuple[RawTable, ReadOptions]:
    """Melt `table` to one timestamp per row if its column names are times, and update `options`."""
    if options.columns == "sensors" or table.inferred.is_headerless:
        return table, options
    frame = table.frame
    if time_by_column := _find_date_columns(frame, options):
        return _melt_table(table, options, time_by_column, [], "time")
    if time_by_column := _find_month_columns(frame):
        year_columns = [name for name in frame.columns if infer_time_role(name) == "year"]
        return _melt_table(table, options, time_by_column, year_columns[:1], "month")
    if time_by_column := _find_time_of_day_columns(frame, options):
        other_columns = frame.drop(columns=list(time_by_column))
        if date_columns := find_time_columns(other_columns, options):
            return _melt_table(table, options, time_by_column, date_columns, "time of day")
    if options.columns == "times":
        raise InvalidArgumentError(
            f"columns='times', but the column names {format_names(frame.columns)} are not times."
        )
    return table, options


def _find_date_columns(frame: pd.DataFrame, options: ReadOptions) -> dict[str, str]:
    first_column = frame.iloc[:, 0]
    has_time_column = (
        matches_majority(first_column, is_timestamp)
        or infer_time_role(first_column.name)
        or any(find_column(frame.columns, name) for name in options.time)
    )
    if has_time_column and not options.columns:
        return {}
    names = [name for name in frame.columns if name[-1].isalnum() and is_timestamp(name)]
    if not names and (options.columns or options.sensor or is_categorical(first_column)):
        dates = {name: parse_year_label(name) or name for name in frame.columns}
        dates = {name: date for name, date in dates.items() if _COMPACT_DATE.fullmatch(date)}
        return dates if len(dates) > 1 else {}
    return {name: name for name in names} if len(names) > 1 else {}


def _find_month_columns(frame: pd.DataFrame) -> dict[str, str]:
    if infer_time_role(frame.columns[0]) != "year" and not find_column(frame.columns, "year"):
        return {}
    names = [name for name in frame.columns if parse_month_name(name) > 0]
    has_all_months = [parse_month_name(name) for name in names] == list(range(1, 13))
    return {name: name for name in names} if has_all_months else {}


def _find_time_of_day_columns(frame: pd.DataFrame, options: ReadOptions) -> dict[str, str]:
    times = {name: name for name in frame.columns if name[0].isdigit() and is_time_of_day(name)}
    # Names such as 10-20 may also be road links or age groups.
    is_integer_ranges = all(re.fullmatch(r"\d+-\d+", name) for name in times)
    if len(times) > 1 and (not is_integer_ranges or len(times) == 24 or options.columns):
        return times
    hours = {name: match[1] for name in frame.columns if (match := _HOUR_NAME.fullmatch(name))}
    if hours and (options.columns or list(map(int, hours.values())) in _FULL_DAY_HOURS):
        return hours
    hours = {name: name for name in frame.columns if name.isdecimal()}
    if options.columns:
        return hours
    if list(map(int, hours)) not in _FULL_DAY_HOURS or not _has_daily_rows(frame):
        return {}
    if options.sensor:
        return hours
    raise AmbiguousFormatError(
        f"The 24 columns {format_names(hours, 3)} could be the hours of each day, or sensors. Pass "
        "columns='times' or columns='sensors'."
    )


def _has_daily_rows(frame: pd.DataFrame) -> bool:
    def is_midnight(cell: object) -> bool:
        return is_timestamp(cell) and not _NONZERO_TIME_OF_DAY.search(str(cell))

    return any(matches_majority(column, is_midnight) for _, column in frame.items())


def _melt_table(
    table: RawTable,
    options: ReadOptions,
    time_by_column: dict[str, str],
    date_columns: list[str],
    time_name: str,
) -> tuple[RawTable, ReadOptions]:
    """Create one row for each cell of the columns in `time_by_column`.

    Args:
        table: The table.
        options: The read options.
        time_by_column: The columns to melt, with the time that each represents.
        date_columns: The columns that hold the rest of the timestamp, such as the date or the year.
        time_name: The name of the new column, which holds the values of `time_by_column`.
    """
    melted_columns = list(time_by_column)
    table = _drop_footer(table.drop_empty_rows(), melted_columns)
    if date_columns:
        table = _drop_undated_rows(table, date_columns, options)
    frame = table.frame
    covariate_columns = [
        column for name in (*options.past, *options.known) if (column := find_column(frame, name))
    ]
    assigned_columns = (*melted_columns, *date_columns, *covariate_columns)
    other_columns = [name for name in frame.columns if name not in assigned_columns]
    flag_columns, flags = _melt_flags(frame, other_columns, len(melted_columns))
    other_columns = [name for name in other_columns if name not in flag_columns]
    sensor_columns = [require_column(other_columns, name) for name in options.sensor]
    sensor_columns = sensor_columns or _infer_sensor_columns(frame, other_columns, date_columns)

    row_indices = np.arange(len(frame)).repeat(len(melted_columns))
    column_indices = np.tile(range(len(melted_columns)), len(frame))
    long_frame = frame[[*date_columns, *sensor_columns, *covariate_columns]].take(row_indices)
    long_frame[time_name] = pd.Categorical(list(time_by_column.values())).take(column_indices)
    value_name = options.targets[0] if len(options.targets) == 1 else "value"
    long_frame[value_name] = frame[melted_columns].to_numpy().ravel()
    if flags:
        values = parse_numbers(
            long_frame[value_name], table.inferred.decimal, options.missing_value
        )
        long_frame[value_name] = flags.mask_readings(values, melted_columns[0])
        table = table.with_notes(
            f"Flags: {format_names(flag_columns)}; an invalid reading is missing"
        )

    table = table.with_frame(long_frame, sensor_columns=tuple(sensor_columns), file_row_counts=())
    table = table.with_notes(
        f"Layout: a column for each {time_name}, from {melted_columns[0]!r} to "
        f"{melted_columns[-1]!r}"
    )
    if unused_columns := [name for name in other_columns if name not in (*sensor_columns, UNNAMED)]:
        table = table.with_notes(f"Left out: the columns {format_names(unused_columns)}")
    return table, dataclasses.replace(options, time=(*date_columns, time_name))


def _melt_flags(
    frame: pd.DataFrame, candidates: list[str], melted_count: int
) -> tuple[list[str], ValidityFlags | None]:
    """Find one flag column for each melted column, such as V01 to V24 beside H01 to H24."""
    names_by_stem = collections.defaultdict(list)
    for name in candidates:
        names_by_stem[re.sub(r"[\d\W_]+", "", name)].append(name)
    for names in names_by_stem.values():
        if len(names) == melted_count:
            cells = pd.Series(frame[names].to_numpy().ravel(), name=names[0])
            if flags := ValidityFlags.from_column(cells):
                return names, flags
    return [], None


def _drop_undated_rows(table: RawTable, date_columns: list[str], options: ReadOptions) -> RawTable:
    """Drop totals and notes before melting, because a total is verifiable only as a whole row."""
    date_options = dataclasses.replace(options, time_format=None)
    try:
        codes, dates = parse_time_columns(table.frame, date_columns, date_options)
    except AmbiguousFormatError:  # the times of day may still resolve the format
        return table
    undated_rows = np.flatnonzero(dates.values.isna()[codes])
    if not len(undated_rows):
        return table
    return drop_non_data_rows(table, undated_rows, date_columns, [], dates.format)


def _drop_footer(table: RawTable, value_columns: list[str]) -> RawTable:
    """Drop the notes below the data, from a blank line or a line such as `Source: ...` on."""
    frame = table.frame
    data_rows = np.flatnonzero(frame[value_columns].notna().any(axis=1))
    if not table.has_line_numbers or not len(data_rows):
        return table
    # Above the notes, a row without values is a sensor without readings.
    labels = frame.iloc[data_rows[-1] + 1 :, 0]
    is_note = np.array([bool(_NOTE.search(normalize_id(label))) for label in labels], bool)
    note_offsets = np.flatnonzero(is_note | (np.diff(frame.index[data_rows[-1] :]) > 1))
    if not len(note_offsets):
        return table
    footer_rows = np.arange(data_rows[-1] + note_offsets[0] + 1, len(frame))
    note = f"Left out: {format_row_numbers(frame.index[footer_rows])}, below the data"
    return table.drop_rows(footer_rows).with_notes(note)


def _infer_sensor_columns(
    frame: pd.DataFrame, candidates: list[str], date_columns: list[str]
) -> list[str]:
    """Return one column that identifies the series, or else all text columns as a composite key."""
    if not candidates:
        return []
    text_columns = [name for name in candidates if is_categorical(frame[name])]
    if date_columns and not frame.duplicated(date_columns).any():
        return [name for name in text_columns if frame[name].nunique() == 1][:1]
    for name in text_columns + [name for name in candidates[:2] if name != UNNAMED]:
        column = frame[name]
        can_be_id = (name in text_columns or column.dtype.kind in "iu") and column.notna().all()
        if can_be_id and not frame.duplicated([name, *date_columns]).any():
            return [name]
    key_columns = text_columns
    if frame.duplicated([*text_columns, *date_columns] or candidates[:1]).any():
        key_columns = [
            name for name in candidates if name in text_columns or "id" in split_words(name)
        ]
    return key_columns or candidates[:1]

"""Assignment of a timestamp or a step number to each row of a table."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, InvalidArgumentError
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable, make_no_rows_error
from stgraph.io.tables.cells import UNNAMED, find_column, matches_majority, require_column
from stgraph.io.tables.non_data import drop_non_data_rows
from stgraph.io.tables.reshaping import melt_time_columns
from stgraph.io.timestamps import time_zones
from stgraph.io.timestamps.column_parsing import STEP_NUMBER_FORMAT, ParsedTimestamps, is_timestamp
from stgraph.io.timestamps.column_roles import infer_time_role, is_end_name
from stgraph.io.timestamps.components import parse_time_columns
from stgraph.io.timestamps.time_columns import find_time_columns
from stgraph.utils.formatting import format_names, format_row_numbers
from stgraph.utils.identifiers import normalize_id

_MIN_INTEGER_TIMESTAMP = 10**7  # An index such as 20240131 or a Unix time does not number steps.


@dataclasses.dataclass(frozen=True)
class TimedTable:
    """The data rows of a table, each with a timestamp or a step number.

    Attributes:
        table: The table, without the rows that are not data.
        sensor_columns: The columns that identify the sensor. A wide table has none.
        time_codes: The index of each row's timestamp in `unique_times`.
        unique_times: The unique timestamps or step numbers, before `tz` is applied.
        has_end_labels: Whether each time is known to label the end of its interval.
    """

    table: RawTable
    sensor_columns: list[str]
    time_codes: np.ndarray
    unique_times: pd.Index
    has_end_labels: bool = False

    @classmethod
    def from_raw_table(cls, table: RawTable, options: ReadOptions) -> "TimedTable":
        """Reshape `table` to one timestamp per row, and parse its timestamps."""
        if table.frame.empty:
            raise make_no_rows_error()
        table = _drop_skipped_rows(table, options)
        table, options = _move_index_to_columns(table, options)
        table, options = melt_time_columns(table, options)
        sensor_columns = [
            require_column(table.frame.columns, name)
            for name in table.sensor_columns or options.sensor
        ]
        time_columns = find_time_columns(
            table.frame, dataclasses.replace(options, sensor=sensor_columns)
        )
        index = table.frame.index
        if not time_columns and index.dtype.kind in "iu" and index.min() >= _MIN_INTEGER_TIMESTAMP:
            table, options = _use_index_as_time(table, options)
            time_columns = list(options.time)
        if not time_columns:
            if sensor_columns:
                raise AmbiguousFormatError(
                    f"The long table with the sensor columns {format_names(sensor_columns)} has no "
                    "recognized timestamp column. Name it with time=."
                )
            return cls._from_row_order(table)
        table = table.drop_empty_rows()
        codes, timestamps = _parse_timestamps(table, time_columns, options)
        times = timestamps.values
        if times.hasnans:
            untimed_rows = np.flatnonzero(times.isna()[codes])
            table = drop_non_data_rows(
                table, untimed_rows, time_columns, sensor_columns, timestamps.format
            )
            code_map = times.notna().cumsum() - 1
            codes = code_map[np.delete(codes, untimed_rows)]
            times = times.dropna()
            if not isinstance(times, pd.DatetimeIndex):
                times = times.astype("i8")
        table = table.with_inferred(
            time=tuple(time_columns),
            time_format=timestamps.format,
            has_fixed_offset=timestamps.has_fixed_offset and not options.tz,
        )
        if options.tz and isinstance(times, pd.DatetimeIndex):
            times = time_zones.mark_implicit_utc(times, table.inferred)
        has_end_labels = timestamps.has_hour_24 or any(map(is_end_name, time_columns))
        return cls(table, sensor_columns, codes, times, has_end_labels)

    @classmethod
    def _from_row_order(cls, table: RawTable) -> "TimedTable":
        if table.has_line_numbers and table.frame.shape[1] > 1:  # a blank line is not a step
            table = table.drop_empty_rows(keep_labels=table.missing_step_lines)
        index = table.frame.index
        if table.has_line_numbers or not (pd.api.types.is_integer_dtype(index) and index.is_unique):
            index = pd.RangeIndex(len(index))
        return cls(table, [], np.arange(len(index)), index)

    def drop_rows(self, row_indices: np.ndarray, reason: str) -> "TimedTable":
        """Return a copy without the rows at the positions `row_indices`, with a note on `reason`."""
        location, _ = self.table.describe_rows(row_indices)
        table = self.table.drop_rows(row_indices).with_notes(f"Left out: {location}, {reason}")
        time_codes, used_codes = pd.factorize(np.delete(self.time_codes, row_indices))
        return dataclasses.replace(
            self, table=table, time_codes=time_codes, unique_times=self.unique_times[used_codes]
        )

    def localize_times(
        self, tz: str | None, sensor_codes: np.ndarray
    ) -> tuple[np.ndarray, pd.Index]:
        """Return `time_codes` and `unique_times` in the time zone `tz`, given each row's sensor."""
        if tz and isinstance(self.unique_times, pd.DatetimeIndex):
            return time_zones.localize_rows(self.time_codes, self.unique_times, tz, sensor_codes)
        return self.time_codes, self.unique_times


def _drop_skipped_rows(table: RawTable, options: ReadOptions) -> RawTable:
    if not options.skip_rows:
        return table
    index = table.frame.index
    if unknown_rows := [label for label in options.skip_rows if label not in index]:
        raise InvalidArgumentError(
            f"skip_rows= contains {format_row_numbers(unknown_rows)}, which the table does not have."
        )
    table = table.drop_rows(np.flatnonzero(index.isin(options.skip_rows)))
    return table.with_notes(f"Left out: {format_row_numbers(options.skip_rows)}, as asked")


def _move_index_to_columns(table: RawTable, options: ReadOptions) -> tuple[RawTable, ReadOptions]:
    """Convert the frame's index to columns if it holds timestamps or sensor ids."""
    frame = table.frame
    index = frame.index
    level_names = [normalize_id(name) or UNNAMED for name in index.names]
    is_requested = any(find_column(level_names, name) for name in (*options.time, *options.sensor))
    has_times = index.dtype.kind in "mf" or matches_majority(index, is_timestamp)
    if has_times and not is_requested and index.nlevels == 1:
        if any(find_column(frame.columns, name) for name in options.time):
            return table, options
        return _use_index_as_time(table, options)
    has_ids = index.dtype.kind == "O" and is_timestamp(frame.columns[-1])
    is_key = is_requested or index.nlevels > 1 or has_ids or infer_time_role(index.name) == "year"
    if is_key and not set(level_names) & set(frame):
        return table.with_frame(frame.reset_index(names=level_names)), options
    return table, options


def _use_index_as_time(table: RawTable, options: ReadOptions) -> tuple[RawTable, ReadOptions]:
    frame = table.frame
    name = normalize_id(frame.index.name) or (options.time[0] if options.time else "time")
    if name in frame.columns:
        name = f"{name} (index)"
    # With a time index, integer column names are conventionally sensors, not hours.
    if not options.columns and all(column.isdecimal() for column in frame.columns):
        options = dataclasses.replace(options, columns="sensors")
    frame = pd.concat([frame.index.to_series(frame.index, name), frame], axis=1)
    return table.with_frame(frame), dataclasses.replace(options, time=[name])


def _parse_timestamps(
    table: RawTable, time_columns: list[str], options: ReadOptions
) -> tuple[np.ndarray, ParsedTimestamps]:
    """Parse the timestamps with one format, or with one format per file if that fails."""
    codes, timestamps = parse_time_columns(table.frame, time_columns, options)
    if len(table.file_row_counts) < 2 or not timestamps.values.hasnans:
        return codes, timestamps
    file_ends = np.cumsum(table.file_row_counts)
    file_results = [
        parse_time_columns(table.frame[end - row_count : end], time_columns, options)
        for row_count, end in zip(table.file_row_counts, file_ends)
        if row_count
    ]
    zone_names = {
        str(getattr(parsed.values, "tz", STEP_NUMBER_FORMAT)) for _, parsed in file_results
    }
    if len(zone_names) > 1:  # different zones, or timestamps and step numbers, cannot be merged
        return codes, timestamps
    file_times = [parsed.values[file_codes] for file_codes, parsed in file_results]
    codes, unique_times = pd.factorize(file_times[0].append(file_times[1:]), use_na_sentinel=False)
    _, last_timestamps = file_results[-1]
    return codes, dataclasses.replace(last_timestamps, values=unique_times)

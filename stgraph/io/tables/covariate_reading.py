"""Parsing of covariates, from columns of the readings and from a separate table."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.files import read_table
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable, Table
from stgraph.io.tables.categories import check_category_count, factorize_labels, match_labels
from stgraph.io.tables.cells import factorize_ids, find_column, matches_majority
from stgraph.io.tables.clock_changes import localize_table
from stgraph.io.tables.covariate_alignment import SignalAxes, mark_rows
from stgraph.io.tables.covariate_kinds import infer_covariate
from stgraph.io.tables.covariates import Covariate, CovariateRows, map_codes
from stgraph.io.tables.numbers import (
    get_text_cells,
    infer_decimal_mark,
    is_categorical,
    parse_numbers,
)
from stgraph.io.tables.row_index import RowIndex
from stgraph.io.tables.stray_times import check_stray_times
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.tables.units import check_unit, remove_unit
from stgraph.io.tables.validity_flags import find_flag_columns
from stgraph.io.timestamps import time_zones
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.io.timestamps.column_roles import is_end_name
from stgraph.io.timestamps.components import parse_time_columns
from stgraph.io.timestamps.frequency import GridAlignment, align_to_grid
from stgraph.utils import time_grid
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.time_grid import DAY, to_microseconds

_SHARED_OPTIONS = ("encoding", "tz", "dayfirst", "duplicates", "missing_value")


@dataclasses.dataclass(frozen=True)
class _SourceTable:
    """A table with covariate columns. `grid` and `durations` are as in `CovariateRows`."""

    row_index: RowIndex
    grid: GridAlignment | None
    options: ReadOptions
    is_readings: bool
    durations: np.ndarray | None = None


def read_covariates(
    readings: RowIndex,
    source: Table | None,
    options: ReadOptions,
    sensors: list[str],
    require_all: bool,
) -> tuple[dict[str, Covariate], ReadOptions]:
    """Read the covariates that `options` names, and align them with the readings.

    Args:
        readings: The table of readings.
        source: A separate table of covariates.
        options: The options of the readings.
        sensors: The sensor ids of the readings.
        require_all: Whether a past covariate that starts after the readings is an error.

    Returns:
        The covariates that either table has, and `options` with the formats of both tables.
    """
    own_grid = GridAlignment(np.arange(len(readings.times)), readings.times, readings.freq)
    tables = [_SourceTable(readings, own_grid, options, is_readings=True)]
    if source is not None:
        with _prefix_errors(is_readings=False):
            tables.append(_read_source_table(source, options, readings))
        tables[-1] = _align_time_zone(tables[-1], readings)
    axes = SignalAxes(readings.times, readings.freq, sensors)
    covariates = {}
    for name in *options.past, *options.known:
        if (covariate := _parse_covariate(name, tables, options)) is not None:
            covariates[name] = infer_covariate(covariate, readings, axes)
            if not covariate.sources[-1].is_readings_column:
                _check_overlap(covariates[name], axes, require_all)
                _check_stray_rows(covariates[name], tables[-1].row_index)
    text_names = tuple(name for name, item in covariates.items() if item.categories is not None)
    formats = [
        dataclasses.replace(table.row_index.table.inferred, categorical_columns=text_names)
        for table in tables
    ]
    changes = dict(zip(["inferred", "inferred_for_covariates"], formats))
    return covariates, dataclasses.replace(options, **changes)  # type: ignore[arg-type]


@contextlib.contextmanager
def _prefix_errors(is_readings: bool) -> Iterator[None]:
    try:
        yield
    except AmbiguousFormatError as error:
        if is_readings:
            raise
        raise AmbiguousFormatError(
            f"In the covariates: {error} Only the options {', '.join(_SHARED_OPTIONS)} and decimal "
            "apply to the covariates. For any other, read them with pandas and pass the DataFrame."
        ) from None


def _read_source_table(source: Table, options: ReadOptions, readings: RowIndex) -> _SourceTable:
    """Index the rows by their own timestamps, which need not lie on a grid."""
    table, options = _load_table(source, options)
    columns = [find_column(table.frame.columns, name) or name for name in options.past]
    if table.frame.empty:  # a list without events
        no_rows = RowIndex(table, columns, readings.times[:0], readings.freq, [], np.empty(0, int))
        return _SourceTable(no_rows, None, options, is_readings=False)
    timed_table = TimedTable.from_raw_table(table, options)
    value_columns = [name for name in columns if name in timed_table.table.frame]
    timed_table = localize_table(timed_table, value_columns, options)
    table = timed_table.table
    if isinstance(readings.freq, int) == isinstance(timed_table.unique_times, pd.DatetimeIndex):
        raise DataError("The readings and the covariates must both have timestamps, or neither.")
    sensor_codes = np.zeros(len(table.frame), int)
    sensors: list[str] = []
    if timed_table.sensor_columns:
        sensor_codes, sensors = factorize_ids(table.frame, timed_table.sensor_columns)
    time_indices, times = pd.factorize(timed_table.unique_times, sort=True)
    sensor_count = max(len(sensors), 1)
    grid = _find_grid(times, sensor_count)
    if grid is not None and 2 * len(grid.grid) < len(times):  # sensors report seconds apart
        time_indices = grid.step_indices[time_indices]
        times = grid.grid
        grid = grid._replace(step_indices=np.arange(len(times)))
    time_grid.check_element_count(len(times) * sensor_count, "The rows of the covariates")
    flat_indices = time_indices[timed_table.time_codes] * sensor_count + sensor_codes
    row_index = RowIndex(table, columns, times, readings.freq, sensors, flat_indices)
    durations = _read_durations(row_index, options)
    return _SourceTable(row_index, grid, options, is_readings=False, durations=durations)


def _read_durations(row_index: RowIndex, options: ReadOptions) -> np.ndarray | None:
    """Return `CovariateRows.durations`, from a column of timestamps with a name such as `end`."""
    frame = row_index.table.frame
    time_columns = row_index.table.inferred.time
    end_columns = [
        name
        for name in frame.columns.difference(time_columns)
        if is_end_name(name) and matches_majority(frame[name], is_timestamp)
    ]
    if len(end_columns) != 1 or len(time_columns) != 1 or isinstance(row_index.freq, int):
        return None
    end_options = dataclasses.replace(options, inferred=row_index.table.inferred)
    starts, ends = (
        timestamps.values[codes].tz_localize(None)
        for codes, timestamps in (
            parse_time_columns(frame, columns, end_options)
            for columns in (time_columns, end_columns)
        )
    )
    durations = ((ends - starts) / pd.Timedelta(1, "us")).to_numpy()
    durations = row_index.scatter_values(durations, end_columns[0], "max")
    return np.nan_to_num(durations).clip(0).astype("i8")


def _load_table(source: Table, options: ReadOptions) -> tuple[RawTable, ReadOptions]:
    """Return the covariate table, and the options of the readings that apply to it."""
    previous = options.inferred_for_covariates
    if options.decimal:  # only a default, because this table may use the other mark
        previous = dataclasses.replace(previous, decimal=options.decimal, sep=None)
    shared_options = {name: getattr(options, name) for name in _SHARED_OPTIONS}
    table_options = ReadOptions(**shared_options, inferred=previous)
    table = read_table(source, table_options, (*options.sensor, "sensor"))
    names = [*table.frame.columns, *map(normalize_id, table.frame.index.names)]
    sensor_columns = [find_column(names, name) for name in options.sensor or ["sensor"]]
    time_columns = [find_column(names, name) for name in options.time]
    table_options = dataclasses.replace(
        table_options,
        sensor=[name for name in sensor_columns if name] if all(sensor_columns) else (),
        time=[name for name in time_columns if name] if all(time_columns) else (),
        past=[name for name in (*options.past, *options.known) if find_column(names, name)],
        columns="sensors",
    )
    if not table_options.past:
        raise DataError(
            "No column of the covariates is used. Name the columns to use in past= or known=. "
            f"Available columns: {format_names(table.frame.columns, 30)}."
        )
    return table, table_options


def _find_grid(times: pd.Index, sensor_count: int) -> GridAlignment | None:
    """Return the grid on which most of the sorted `times` are consecutive, if there is one."""
    try:
        grid = align_to_grid(times, None, sensor_count)
    except DataError:  # the rows of a list can be arbitrarily far apart
        return None
    gaps = np.diff(np.unique(grid.step_indices) if sensor_count > 1 else grid.step_indices)
    return grid if 2 * np.count_nonzero(gaps == 1) > len(gaps) else None


def _align_time_zone(table: _SourceTable, readings: RowIndex) -> _SourceTable:
    """Make sub-daily times comparable with those of the readings, where either are in UTC."""
    times = table.row_index.times
    if not 0 < to_microseconds(readings.freq) < DAY:
        return table
    has_long_step = table.grid is not None and to_microseconds(table.grid.freq) >= DAY
    if has_long_step or not (time_grid.to_local_microseconds(times) % DAY).any():
        return table
    times_by_table = {
        name: time_zones.mark_implicit_utc(row_index.times, row_index.table.inferred)
        for name, row_index in [("covariates", table.row_index), ("readings", readings)]
    }
    for name, other_name in itertools.permutations(times_by_table):
        if time_zones.is_utc(times_by_table[name]) and times_by_table[other_name].tz is None:
            raise AmbiguousFormatError(
                f"The {name} are in UTC, but the timestamps of the {other_name} have no time zone. "
                "Pass their time zone, such as tz='Europe/Berlin' or tz='UTC'."
            )
    if times_by_table["readings"].tz is None or times_by_table["covariates"].tz is None:
        return table

    def convert_times(times: pd.Index) -> pd.Index:
        # Readings in implicit UTC have no zone, and converting to `None` gives UTC clock times.
        return (times if times.tz else times.tz_localize("UTC")).tz_convert(readings.times.tz)

    return dataclasses.replace(
        table,
        row_index=dataclasses.replace(table.row_index, times=convert_times(times)),
        grid=table.grid and table.grid._replace(grid=convert_times(table.grid.grid)),
    )


def _parse_covariate(
    name: str, tables: Sequence[_SourceTable], options: ReadOptions
) -> Covariate | None:
    """Return a covariate that has `sources` but no values yet, or `None` if no table has `name`."""
    columns = [
        (table, table.row_index.table.frame[column])
        for table in tables
        if (column := find_column(table.row_index.value_columns, name)) is not None
    ]
    if not columns:
        return None
    # In a covariate, 0 is a valid value, such as no rain or no holiday.
    markers = [marker for marker in options.missing_value if marker != 0]
    quantities = [remove_unit(cells, markers) for _, cells in columns]
    formats = options.inferred, options.inferred_for_covariates
    labels = unit = None
    row_values: list[np.ndarray] = []
    if any(name in item.categorical_columns for item in formats) or any(
        is_categorical(cells, markers) for cells, _ in quantities
    ):
        row_values, labels = _parse_labels(name, [cells for _, cells in columns], markers)
    else:
        for (table, _), (cells, column_unit) in zip(columns, quantities):
            check_unit(name, column_unit, unit)
            unit = unit or column_unit
            with _prefix_errors(table.is_readings):
                row_values.append(parse_numbers(cells, _get_decimal_mark(table, cells), markers))
    sources = tuple(
        _make_rows(table, str(cells.name), values, labels)
        for (table, cells), values in zip(columns, row_values)
    )
    return Covariate(name, name in options.known, np.empty((0, 1)), unit=unit, sources=sources)


def _parse_labels(
    name: str, columns: Sequence[pd.Series], markers: Sequence[float | str]
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Return the codes of each of `columns`, and the labels that they all index."""
    factorized_columns = [factorize_labels(cells, markers) for cells in columns]
    all_labels = [label for _, labels in factorized_columns for label in labels]
    _, labels = factorize_labels(pd.Series(all_labels, dtype=object))
    check_category_count(name, labels)
    row_codes = [
        map_codes(codes, match_labels(column_labels, labels))
        for codes, column_labels in factorized_columns
    ]
    return row_codes, labels


def _get_decimal_mark(table: _SourceTable, cells: pd.Series) -> str | None:
    """The table's mark was inferred without the columns that have a unit."""
    inferred = table.row_index.table.inferred
    if inferred.decimal or cells.dtype.kind != "O":
        return inferred.decimal
    previous = table.options.inferred
    default_mark = previous.decimal if previous.sep in (None, inferred.sep or "") else None
    return infer_decimal_mark([get_text_cells(cells)], inferred.sep or "", default_mark)


def _make_rows(
    table: _SourceTable, column: str, row_values: np.ndarray, labels: tuple[str, ...] | None
) -> CovariateRows:
    aggregation = table.options.duplicates
    if aggregation and labels is not None:
        aggregation = "first"
    elif aggregation == "sum":
        aggregation = "mean"
    row_index = table.row_index
    frame = row_index.table.frame
    input_names = (*table.options.past, *table.options.known)
    input_columns = {find_column(frame.columns, name) for name in input_names}
    if flags := find_flag_columns(frame, list(frame.columns), input_columns).get(column):
        row_values = flags.mask_invalid_values(row_values)
    with _prefix_errors(table.is_readings):
        values = row_index.scatter_values(row_values, column, aggregation)
    return CovariateRows(
        times=row_index.times,
        grid=table.grid,
        sensors=row_index.sensors,
        values=values,
        present_mask=row_index.present_mask,
        labels=labels,
        is_readings_column=table.is_readings,
        durations=table.durations,
    )


def _check_overlap(covariate: Covariate, axes: SignalAxes, require_all: bool) -> None:
    """Reject a separate table that has no row for the readings or their future."""
    rows = covariate.sources[-1]
    # With a model, a list whose events are all earlier is valid for a short table of readings.
    if not len(rows.times) or (covariate.is_list and not require_all):
        return
    times = axes.times
    is_after_readings = time_grid.count_steps_until(times, rows.times[0]) == len(times)
    if is_after_readings and not covariate.known and not require_all:
        return  # the future values of a past covariate are not used
    if mark_rows(covariate, rows, axes).any():
        return
    sensor_suffix = f" of {format_names(axes.sensors)}" if rows.sensors else ""
    raise DataError(
        f"The covariate {covariate.name!r} runs from {rows.times[0]} to {rows.times[-1]}, and has "
        f"no value for the readings{sensor_suffix}, from {times[0]} to {times[-1]}."
    )


def _check_stray_rows(covariate: Covariate, row_index: RowIndex) -> None:
    """Reject a mistyped time among evenly spaced rows. Those of a list may be far apart."""
    gaps = np.diff(time_grid.to_ticks(row_index.times))
    if covariate.is_event or not len(gaps):
        return
    if 2 * np.count_nonzero(gaps == np.median(gaps)) <= len(gaps):
        return
    time_codes = row_index.flat_indices // row_index.shape[1]
    try:
        check_stray_times(row_index.table, row_index.times, time_codes)
    except DataError as error:
        raise DataError(f"In the covariate {covariate.name!r}: {error}") from None

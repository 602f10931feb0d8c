"""Conversion of a table of readings, and optional covariates, to the fields of a `Signal`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.files import read_table
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable, Table
from stgraph.io.tables.cells import find_column, require_column
from stgraph.io.tables.covariate_reading import read_covariates
from stgraph.io.tables.numbers import (
    detect_decimal_mark,
    get_text_cells,
    is_categorical,
    parse_numbers,
)
from stgraph.io.tables.row_index import RowIndex
from stgraph.io.tables.stray_times import check_stray_times
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.tables.units import remove_unit
from stgraph.io.tables.validity_flags import ValidityFlags, find_flag_columns
from stgraph.io.timestamps import time_zones
from stgraph.utils import time_grid
from stgraph.utils.formatting import format_names
from stgraph.utils.validation import make_unknown_name_error

_BATCH_CELL_COUNT = 100_000


def read_readings(
    source: Table, covariates: Table | None, options: ReadOptions, *, require_all: bool = True
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """Read a table of readings and its covariates.

    Args:
        source: The table of readings, which may also have covariate columns.
        covariates: A separate table of covariates.
        options: The read options.
        require_all: Whether a missing covariate, or a missing sensor of a wide table, is an error.

    Returns:
        The fields of a `Signal`, and the `sensor,row,col` table if `source` implies one.
    """
    table = read_table(source, options, (*options.time, *options.sensor))
    timed_table = TimedTable.from_raw_table(table, options)
    check_stray_times(timed_table.table, timed_table.unique_times, timed_table.time_codes)
    row_index = RowIndex.from_timed_table(timed_table, options)
    flags_by_column = _find_flags(row_index, options)
    targets = _select_targets(row_index, options, require_all)
    values = _parse_values(row_index, targets, flags_by_column, options)
    sensors = row_index.sensors or targets

    input_names = (*options.past, *options.known)
    inputs, options = read_covariates(row_index, covariates, options, sensors, require_all)
    if require_all and (missing_names := [name for name in input_names if name not in inputs]):
        error = make_unknown_name_error("input column", missing_names[0], row_index.value_columns)
        raise AmbiguousFormatError(f"{error} If it is in another table, pass that as covariates=.")
    fields = {
        "values": values,
        "times": row_index.times,
        "freq": row_index.freq,
        "sensors": sensors,
        "variables": targets if row_index.sensors else ["value"],
        "inputs": tuple(inputs.values()),
        "options": options,
        "has_integer_ids": _has_integer_ids(timed_table, sensors),
        "notes": (*_describe_format(row_index, options), *row_index.table.notes),
    }
    return fields, table.grid


def _has_integer_ids(timed_table: TimedTable, sensors: list[str]) -> bool:
    table = timed_table.table
    if not timed_table.sensor_columns:
        return table.integer_names.issuperset(sensors)
    if table.inferred.sep or len(timed_table.sensor_columns) > 1:
        return False  # a text file has no types, and a composite key is text
    dtype = table.frame[timed_table.sensor_columns[0]].dtype
    return pd.api.types.is_integer_dtype(dtype.categories if dtype == "category" else dtype)


def _find_flags(row_index: RowIndex, options: ReadOptions) -> dict[str | None, ValidityFlags]:
    """Return the flags of each column, and remove the flag columns from the value columns."""
    columns = row_index.value_columns
    assigned_names = (*options.targets, *options.past, *options.known)
    assigned_columns = {find_column(columns, name) for name in assigned_names}
    flags_by_column = find_flag_columns(row_index.table.frame, columns, assigned_columns)
    if names := [flags.name for flags in flags_by_column.values() if flags.is_recognized]:
        row_index.value_columns = [name for name in columns if name not in names]
        row_index.table = row_index.table.with_notes(
            f"Flags: {format_names(names)}; an invalid reading is missing"
        )
    return flags_by_column


def _select_targets(row_index: RowIndex, options: ReadOptions, require_all: bool) -> list[str]:
    columns = row_index.value_columns
    requested = options.targets
    if not require_all and not row_index.sensors:
        requested = [name for name in requested if find_column(columns, name)] or requested
    if requested:
        return [require_column(columns, name) for name in requested]
    covariate_columns = {find_column(columns, name) for name in (*options.past, *options.known)}
    if targets := [name for name in columns if name not in covariate_columns]:
        return targets
    raise DataError(
        f"The table has no column of readings, only {format_names(row_index.table.frame)}."
    )


def _parse_values(
    row_index: RowIndex,
    targets: list[str],
    flags_by_column: dict[str | None, ValidityFlags],
    options: ReadOptions,
) -> np.ndarray:
    """Parse the `targets` columns into a `[time, sensor, variable]` array."""
    table = row_index.table
    time_grid.check_element_count(row_index.present_mask.size * len(targets), "The table's steps")
    values = np.empty((len(targets), *row_index.shape), "f4")
    aggregation = row_index.aggregation
    row_flags = flags_by_column.get(None)
    if row_flags and row_flags.name in targets:  # a sensor with a name such as QC
        row_flags = None
    observed_rows = np.zeros(len(table.frame), bool)
    for index, (name, row_values) in enumerate(
        zip(targets, _iter_parsed_columns(table, targets, options))
    ):
        if flags := flags_by_column.get(name, row_flags):
            row_values = flags.mask_readings(row_values, name)
        values[index] = row_index.scatter_values(row_values, name, options.duplicates)
        if aggregation:
            is_observed = ~np.isnan(row_values)
            observed_rows |= is_observed
            is_sum = options.duplicates == "sum"
            incomplete_mask = aggregation.find_incomplete_periods(
                is_observed, row_index.shape[1], is_sum
            )
            values[index, incomplete_mask] = np.nan
    if options.absent == "zero":
        np.copyto(values, 0, where=~row_index.present_mask)
    if aggregation:
        values[:, aggregation.find_partial_steps(observed_rows)] = np.nan
    # The target columns are variables in a long table, and sensors in a wide table.
    return np.ascontiguousarray(values.transpose((1, 2, 0) if row_index.sensors else (1, 0, 2)))


def _iter_parsed_columns(
    table: RawTable, names: list[str], options: ReadOptions
) -> Iterator[np.ndarray]:
    """Yield the values of each column. Short numeric columns are faster to parse in batches."""
    batch_size = _BATCH_CELL_COUNT // len(table.frame) + 1
    for start in range(0, len(names), batch_size):
        batch = table.frame[names[start : start + batch_size]]
        if batch.shape[1] > 1 and batch.dtypes.isin([np.dtype("f8"), np.dtype("i8")]).all():
            with contextlib.suppress(DataError):  # the loop below names the column and the row
                cells = pd.Series(batch.to_numpy().ravel(order="F"))
                yield from parse_numbers(cells, None, options.missing_value).reshape(
                    batch.shape[1], -1
                )
                continue
        for _, column in batch.items():
            yield _parse_column(column, table.inferred.decimal, options)


def _parse_column(column: pd.Series, decimal: str | None, options: ReadOptions) -> np.ndarray:
    try:
        return parse_numbers(column, decimal, options.missing_value)
    except ValueError as error:
        cells, unit = remove_unit(column, options.missing_value)
        if unit:
            decimal = decimal or detect_decimal_mark(get_text_cells(cells))
            return parse_numbers(cells, decimal, options.missing_value)
        if options.targets or not is_categorical(column):
            raise
        raise AmbiguousFormatError(
            f"{error} If this column holds no readings, name it in sensor=, past= or known=, "
            "or list the columns to forecast in targets=."
        ) from None


def _describe_format(row_index: RowIndex, options: ReadOptions) -> list[str]:
    """Describe the inferred format, in lines for `Signal.summary`."""
    inferred = row_index.table.inferred
    time_source = format_names(inferred.time) or "the order of the rows"
    format_suffix = f", as {inferred.time_format}" if inferred.time_format else ""
    lines = [f"Time: from {time_source}{format_suffix}"]
    if isinstance(row_index.times, pd.DatetimeIndex):
        zone_name = time_zones.get_zone_name(row_index.times)
        zone_name = zone_name or "none, so the times are local clock times"
        offset_suffix = ", as a UTC offset only" if inferred.has_fixed_offset else ""
        lines.append(f"Zone: {zone_name}{offset_suffix}")
    if inferred.decimal:
        lines.append(f"Decimal mark: {inferred.decimal!r}")
    if row_index.aggregation:
        lines.append(
            f"Steps: the {options.duplicates} of the rows in each period; a partial period is missing"
        )
    elif row_index.has_duplicates:
        duplicate_count = len(row_index.flat_indices) - row_index.present_mask.sum()
        action = f"combined by their {options.duplicates}" if options.duplicates else "counted once"
        lines.append(f"Repeated rows: {duplicate_count:,}, {action}")
    if options.absent == "zero":
        absent_count = row_index.present_mask.size - row_index.present_mask.sum()
        lines.append(f"Absent rows: {absent_count:,}, read as 0")
    return lines

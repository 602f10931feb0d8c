"""Detection of rows and columns that are not data: notes, units, totals and redundant times."""

import functools

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.cells import matches_majority
from stgraph.io.tables.numbers import coerce_numbers
from stgraph.io.timestamps.column_parsing import is_timestamp
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.time_of_day import is_time_of_day
from stgraph.utils.formatting import format_row_numbers
from stgraph.utils.identifiers import normalize_id

_AGGREGATIONS = ("sum", "mean", "min", "max", "median", "count", "std")
_MIN_AGGREGATED_ROWS = 2  # a row that equals the only other row is not evidence of a total


def drop_non_data_rows(
    table: RawTable,
    untimed_rows: np.ndarray,
    time_columns: list[str],
    sensor_columns: list[str],
    time_format: str | None,
) -> RawTable:
    """Drop the rows without a valid timestamp, if each is a header, a note or a total.

    Args:
        table: The table.
        untimed_rows: The positions of the rows without a valid timestamp.
        time_columns: The timestamp columns.
        sensor_columns: The columns that identify the sensor.
        time_format: The format of the valid timestamps, for the error message.

    Raises:
        AmbiguousFormatError: If one of the rows may be data.
    """
    frame = table.frame
    columns = [name for name in frame.columns if name not in (*time_columns, *sensor_columns)]
    decimal = table.inferred.decimal
    untimed_values = _coerce_frame(frame[columns].iloc[untimed_rows], decimal)
    untimed_values = untimed_values.set_axis(untimed_rows)

    @functools.cache  # converts the whole table, which only a possible total requires
    def get_data_values() -> pd.DataFrame:
        return _coerce_frame(frame[columns], decimal).drop(index=untimed_rows)

    total_rows = []
    for block_start, row in zip(np.r_[-1, untimed_rows], untimed_rows):
        cells = frame.iloc[row]
        label = " ".join(normalize_id(cell) for cell in cells[time_columns]).strip()
        values = untimed_values.loc[row].dropna()
        if label and list(cells.map(normalize_id)) == list(frame.columns):
            continue  # a repeated header
        if values.empty and (cells[columns].isna().all() or not any(map(str.isdigit, label))):
            continue  # a note, or units
        can_be_total = len(values) and not label[:1].isdigit()
        if can_be_total and _is_total(values, get_data_values(), block_start, bool(label)):
            total_rows.append(row)
            continue
        raise _make_invalid_time_error(time_columns, label, frame.index[row], time_format)
    rows_by_description = {
        "totals": total_rows,
        "neither a time nor a number": list(np.setdiff1d(untimed_rows, total_rows)),
    }
    notes = [
        f"Left out: {format_row_numbers(frame.index[rows])}, with {description}"
        for description, rows in rows_by_description.items()
        if len(rows)
    ]
    return table.drop_rows(untimed_rows).with_notes(*notes)


def _make_invalid_time_error(
    time_columns: list[str], text: str, row_label: object, time_format: str | None
) -> AmbiguousFormatError:
    problem = f"holds {text!r}, which cannot be read as a time," if text else "has no time"
    format_hint = f" The other rows were read as {time_format}." if time_format and text else ""
    return AmbiguousFormatError(
        f"Column {' + '.join(time_columns)!r} {problem} in row {row_label}.{format_hint} Correct "
        f"it, or if the row is not data, pass skip_rows={row_label}."
    )


def _coerce_frame(frame: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    columns = {name: coerce_numbers(pd.Index(column), decimal) for name, column in frame.items()}
    return pd.DataFrame(columns, index=range(len(frame)), copy=False)


def _is_total(row: pd.Series, data: pd.DataFrame, block_start: int, has_label: bool) -> bool:
    """Return whether `row` is a total outside `data`, or a labeled subtotal since `block_start`."""
    is_outside_data = not len(data) or not data.index[0] < row.name < data.index[-1]
    if is_outside_data and _matches_aggregates(row, data, has_label):
        return True
    return has_label and _matches_aggregates(row, data.loc[block_start : row.name], has_label)


def _matches_aggregates(row: pd.Series, data: pd.DataFrame, has_label: bool) -> bool:
    """Return whether each value is its column's sum or, with a label, any rounded aggregate."""
    if len(data) < _MIN_AGGREGATED_ROWS:
        return False
    decimal_places = np.array([len(f"{value:.6f}".rstrip("0").partition(".")[2]) for value in row])
    tolerance = 0.5 * 10.0**-decimal_places if has_label else 0
    aggregates = data[row.index].agg(list(_AGGREGATIONS) if has_label else ["sum"])
    return bool(np.isclose(aggregates, row, rtol=1e-6, atol=tolerance).any(axis=0).all())


def is_redundant_time_column(
    column: pd.Series, unique_times: pd.Index, time_codes: np.ndarray
) -> bool:
    """Return whether `column` holds times, or a component of each row's timestamp such as the year."""
    if column.dtype.kind in "mM":
        return True
    if column.dtype.kind == "O" and matches_majority(column, _is_date_or_time):
        return True
    component = infer_time_role(column.name)
    if component in (None, "timestamp") or not isinstance(unique_times, pd.DatetimeIndex):
        return False
    if component == "week":
        expected = unique_times.isocalendar().week
    else:
        expected = getattr(unique_times, str(component))
    actual = coerce_numbers(pd.Index(column), None)
    return bool((np.asarray(expected, "f8")[time_codes] == actual).all())


def _is_date_or_time(cell: object) -> bool:
    return is_timestamp(cell) or is_time_of_day(cell)

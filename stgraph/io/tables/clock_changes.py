"""Localization of a table whose local times span the start or the end of daylight saving time."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError
from stgraph.io.options import ReadOptions
from stgraph.io.tables.cells import factorize_ids, find_column
from stgraph.io.tables.numbers import coerce_numbers
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.timestamps import time_zones


def localize_table(
    timed_table: TimedTable, value_columns: list[str], options: ReadOptions
) -> TimedTable:
    """Return `timed_table` with its times in the zone `options.tz`.

    A label is read on the clock that starts at it, or else on the clock that ends at it, whichever
    the rows at the clock changes contradict less. Placeholder rows for skipped times are dropped.
    """
    labels = timed_table.unique_times
    if not options.tz or not isinstance(labels, pd.DatetimeIndex):
        return timed_table
    if labels.tz is not None:
        zone = time_zones.parse_zone(options.tz)
        return dataclasses.replace(timed_table, unique_times=labels.tz_convert(zone))

    if labels.has_duplicates:  # such as 02:00 and 02:00 DST
        code_map, labels = pd.factorize(labels)
        time_codes = code_map[timed_table.time_codes]
        timed_table = dataclasses.replace(timed_table, time_codes=time_codes, unique_times=labels)
    instants = {
        is_end: time_zones.localize_labels(labels, options.tz, is_end) for is_end in (False, True)
    }
    # NaT differs from itself, so this selects the skipped and the repeated labels.
    is_affected = np.any([earlier != later for earlier, later in instants.values()], axis=0)
    row_indices = np.flatnonzero(is_affected[timed_table.time_codes])
    codes = timed_table.time_codes[row_indices]
    rows = timed_table.table.frame.iloc[row_indices]
    sensor_codes = np.zeros(len(timed_table.time_codes), np.int32)
    if timed_table.sensor_columns and len(rows):
        sensor_codes[row_indices] = factorize_ids(rows, timed_table.sensor_columns)[0]
    has_reading = _has_reading(rows[value_columns], timed_table.table.inferred.decimal, options)
    is_repeated = pd.DataFrame({"time": codes, "sensor": sensor_codes[row_indices]}).duplicated()

    def count_contradictions(is_end: bool) -> tuple[int, int, bool]:
        earlier, later = (times[codes] for times in instants[is_end])
        is_skipped = earlier.isna()
        if is_end and not timed_table.has_end_labels:
            # A table that stops at a skipped time does not show which label it omits.
            is_skipped |= instants[False][0][codes].isna() & (labels[codes] == labels.max())
        conflict_count = (is_skipped & has_reading).sum() + (is_repeated & (earlier == later)).sum()
        return conflict_count, is_skipped.sum(), is_end != timed_table.has_end_labels

    is_end = min(instants, key=count_contradictions)
    is_skipped = instants[is_end][0][codes].isna()
    if (conflict_mask := is_skipped & has_reading).any():
        raise _make_skipped_time_error(timed_table, row_indices[conflict_mask], options.tz)
    skipped_rows = row_indices[is_skipped]
    if len(skipped_rows):
        timed_table = timed_table.drop_rows(skipped_rows, "at a local time that does not exist")
        sensor_codes = np.delete(sensor_codes, skipped_rows)
    time_codes, unique_times = time_zones.localize_rows(
        timed_table.time_codes, timed_table.unique_times, options.tz, sensor_codes, is_end
    )
    return dataclasses.replace(
        timed_table,
        time_codes=time_codes,
        unique_times=unique_times,
        has_end_labels=timed_table.has_end_labels or is_end,
    )


def _has_reading(rows: pd.DataFrame, decimal: str | None, options: ReadOptions) -> np.ndarray:
    """Return whether each row has a target value other than 0, a common placeholder."""
    covariates = {find_column(rows.columns, name) for name in (*options.past, *options.known)}
    targets = [column for name in options.targets if (column := find_column(rows.columns, name))]
    targets = targets or [name for name in rows if name not in covariates] or list(rows)
    cells = rows[targets].to_numpy(object)
    values = coerce_numbers(pd.Index(cells.ravel(), dtype=object), decimal).reshape(cells.shape)
    markers = [marker for marker in options.missing_value if not isinstance(marker, str)]
    return ~np.isin(np.nan_to_num(values), [0, *markers]).all(axis=1)


def _make_skipped_time_error(
    timed_table: TimedTable, row_indices: np.ndarray, tz: str
) -> AmbiguousFormatError:
    time = timed_table.unique_times[timed_table.time_codes[row_indices[0]]]
    location, removal_advice = timed_table.table.describe_rows(row_indices)
    return AmbiguousFormatError(
        f"The local time {time} does not exist in tz={tz!r}, because daylight saving time starts "
        f"then, but it has readings in {location}. If they are filler, {removal_advice}. If the "
        "table ignores daylight saving time, read it without tz=."
    )

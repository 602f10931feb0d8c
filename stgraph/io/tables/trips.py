"""Aggregation of trip records to counts per grid cell and time step."""

import numpy as np
import pandas as pd

from stgraph.exceptions import (
    DataError,
    DataWarning,
    InvalidArgumentError,
    SizeLimitError,
    warn_user,
)
from stgraph.io.files import read_table
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import Table
from stgraph.io.tables.arrays import make_grid_table
from stgraph.io.tables.cells import require_column
from stgraph.io.tables.numbers import parse_numbers
from stgraph.io.tables.sensor_tables import KM_PER_DEGREE, MAX_DEGREES
from stgraph.io.tables.stray_times import check_stray_times
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.timestamps.calendar_periods import assign_periods, find_partial_periods
from stgraph.utils import time_grid

MAX_GRID_CELLS = 250_000
_QUANTILE_SAMPLE_SIZE = 200_000
_MIN_MARGIN_DEGREES = 0.01  # about 1 km, for trips that nearly all start at one location


def count_trips(
    table: Table,
    options: ReadOptions,
    lat: str,
    lon: str,
    cell_km: float,
    bounds: tuple[float, float, float, float] | None,
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[str, ...]]:
    """Count the trips in each grid cell and step. `Signal.from_trips` documents the arguments.

    Returns:
        A wide table of counts, the `sensor,row,col,lat,lon` table of the cells, and the notes for
        `Signal.summary`.
    """
    timed_table = TimedTable.from_raw_table(read_table(table, options), options)
    frame = timed_table.table.frame
    decimal = timed_table.table.inferred.decimal
    columns = [frame[require_column(frame.columns, name)] for name in (lat, lon)]
    coordinates = np.stack([parse_numbers(column, decimal, dtype="f8") for column in columns])
    if bounds is None:
        lower, upper = _infer_bounds(coordinates)
    else:
        lower, upper = np.array(bounds, float).reshape(2, 2)
    cell_size, row_count, column_count = _compute_grid_size(lower, upper, cell_km)
    inside_mask = ((coordinates >= lower[:, None]) & (coordinates <= upper[:, None])).all(0)
    if not inside_mask.any():
        raise DataError(f"No trip lies within the bounds (south, west, north, east) = {bounds}.")
    offsets = coordinates[:, inside_mask] - lower[:, None]
    row, column = (offsets / cell_size[:, None]).astype(np.int64)
    cell_indices = np.minimum(row, row_count - 1) * column_count
    cell_indices += np.minimum(column, column_count - 1)

    cell_count = row_count * column_count
    step_indices, times, partial_mask = _assign_steps(timed_table, options, cell_count)
    flat_indices = step_indices[inside_mask] * cell_count + cell_indices
    flat_counts = np.bincount(flat_indices, minlength=len(times) * cell_count)
    counts = flat_counts.astype("f4").reshape(len(times), cell_count)
    counts[partial_mask] = np.nan
    grid = make_grid_table(row_count, column_count)
    grid[["lat", "lon"]] = lower + (grid[["row", "col"]].to_numpy() + 0.5) * cell_size
    notes = timed_table.table.notes
    if dropped_count := len(inside_mask) - len(cell_indices):
        note = (
            f"Left out {dropped_count} of {len(inside_mask)} trips: outside the grid or without "
            "coordinates."
        )
        warn_user(note, DataWarning)
        notes = (*notes, note)
    notes += tuple(
        f"Missing: the step {time}, which the trips cover only in part"
        for time in times[partial_mask]
    )
    return pd.DataFrame(counts, times, grid.sensor), grid, notes


def _compute_grid_size(
    lower: np.ndarray, upper: np.ndarray, cell_km: float
) -> tuple[np.ndarray, int, int]:
    """Return the height and width of a cell in degrees, and the numbers of rows and columns."""
    if not cell_km > 0:
        raise InvalidArgumentError(f"cell_km must be positive, got {cell_km!r}.")
    if not (lower <= upper).all():
        raise InvalidArgumentError(
            f"bounds must be (south, west, north, east), got {(*lower.tolist(), *upper.tolist())}."
        )
    center_latitude = np.radians(lower[0] + upper[0]) / 2
    cell_size = cell_km / KM_PER_DEGREE / np.array([1, np.cos(center_latitude)])
    row_count, column_count = map(int, np.maximum(np.ceil((upper - lower) / cell_size - 1e-9), 1))
    if row_count * column_count > MAX_GRID_CELLS:
        raise SizeLimitError(
            f"cell_km={cell_km} from {lower} to {upper} gives a grid of {row_count} × "
            f"{column_count}, which exceeds the limit of {MAX_GRID_CELLS:,} cells. Pass a larger "
            "cell_km, or narrower bounds."
        )
    return cell_size, row_count, column_count


def _infer_bounds(coordinates: np.ndarray) -> np.ndarray:
    """Return the trips' bounding box, excluding (0, 0) and outliers far from the central 90%."""
    valid_mask = (np.abs(coordinates) <= MAX_DEGREES[:, None]).all(0) & coordinates.any(0)
    points = coordinates[:, valid_mask]
    if not points.size:
        raise DataError("No trip has a latitude and a longitude in degrees.")
    sample = points[:, :: points.shape[1] // _QUANTILE_SAMPLE_SIZE + 1]
    lower = np.quantile(sample, 0.05, axis=1, method="higher", keepdims=True)
    upper = np.quantile(sample, 0.95, axis=1, method="lower", keepdims=True)
    margin = 2 * (upper - lower).max() + _MIN_MARGIN_DEGREES
    inliers = points[:, ((points >= lower - margin) & (points <= upper + margin)).all(0)]
    return np.stack([inliers.min(1), inliers.max(1)])


def _assign_steps(
    timed_table: TimedTable, options: ReadOptions, cell_count: int
) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """Return the step that contains each trip, the time grid, and a mask of its partial steps."""
    freq = time_grid.parse_freq(options.freq)
    if not isinstance(freq, pd.offsets.Tick | pd.offsets.Day):
        raise InvalidArgumentError(
            f"freq must be in minutes, hours or days to count trips, got {options.freq!r}. "
            "Resample the result to get longer steps."
        )
    trip_indices = np.arange(len(timed_table.time_codes))
    time_codes, unique_times = timed_table.localize_times(options.tz, trip_indices)
    if not isinstance(unique_times, pd.DatetimeIndex):
        raise DataError(f"Column {options.time[0]!r} holds no timestamps.")
    check_stray_times(timed_table.table, unique_times, time_codes)
    step_indices, times, _ = assign_periods(unique_times, freq, cell_count)
    partial_mask = find_partial_periods(unique_times[time_codes], None, times, freq)
    return step_indices[time_codes], times, partial_mask

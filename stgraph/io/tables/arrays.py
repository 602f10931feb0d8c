"""Validation of arrays of readings, and their conversion to tables."""

from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.raw_table import RawTable, normalize_column_names
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.time_grid import check_element_count


def make_variable_names(count: int) -> list[str]:
    """Return the default names of `count` variables."""
    return [f"value{index}" for index in range(count)] if count > 1 else ["value"]


def make_grid_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return the `sensor,row,col` table of a full grid, in row-major order."""
    rows, columns = np.indices((row_count, column_count)).reshape(2, -1)
    sensors = [f"r{row}c{column}" for row, column in zip(rows, columns)]
    return pd.DataFrame({"sensor": sensors, "row": rows, "col": columns})


def to_readings_array(values: Any) -> np.ndarray:
    """Convert an array or a tensor to float32 `[time, sensor, variable]`, as a view if possible."""
    if hasattr(values, "detach"):  # detects a tensor without importing torch
        values = values.detach().cpu()
    values = _expand_to_3d(np.asanyarray(values))
    if values.dtype != np.float32:
        check_element_count(values.size, f"The axes {values.shape}")
        with np.errstate(over="ignore"):
            values = np.asarray(values, np.float32)
    # Unlike np.isinf(values), the reductions allocate no mask of the array's size.
    if np.isinf([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]).any():
        step_index = next(index for index, row in enumerate(values) if np.isinf(row).any())
        raise DataError(
            f"The array holds an infinite or out-of-range value in row {step_index}. Use NaN for a "
            "missing value."
        )
    return values


def to_raw_table(values: np.ndarray, times: Any = None, sensors: Any = None) -> RawTable:
    """Convert an array to a wide table if it has one variable, and otherwise to a long table."""
    grid = None
    if values.ndim == 4 and times is not None:  # [time, variable, row, col]
        grid = make_grid_table(*values.shape[2:])
        values = values.reshape(*values.shape[:2], -1).transpose(0, 2, 1)
        sensors = grid.sensor
    values = _expand_to_3d(values)
    step_count, sensor_count, variable_count = values.shape
    for name, labels, size in ("times", times, step_count), ("sensors", sensors, sensor_count):
        if labels is not None and len(labels) != size:
            raise DataError(
                f"the file has {len(labels)} {name} for an array of shape {values.shape}."
            )
    ids = [normalize_id(sensor) for sensor in (range(sensor_count) if sensors is None else sensors)]
    index = pd.RangeIndex(step_count) if times is None else pd.Index(times, name="time")
    inferred = InferredFormat(sep="", is_headerless=sensors is None)
    if variable_count == 1:
        frame = normalize_column_names(pd.DataFrame(values[:, :, 0], index, ids, copy=False))
        return RawTable(frame if times is None else frame.reset_index(), inferred, grid=grid)
    variables = make_variable_names(variable_count)
    frame = pd.DataFrame(values.reshape(-1, variable_count), columns=variables)
    sensor_codes = np.tile(np.arange(sensor_count), step_count)
    frame.insert(0, "sensor", pd.Categorical.from_codes(sensor_codes, ids))
    frame.insert(0, "step" if times is None else "time", index.repeat(sensor_count))
    return RawTable(frame, inferred, sensor_columns=("sensor",), grid=grid)


def _expand_to_3d(values: np.ndarray) -> np.ndarray:
    """Validate an array of one to three dimensions, and view it as `[time, sensor, variable]`."""
    if not 1 <= values.ndim <= 3 or not values.size:
        raise DataError(
            "An array of readings must be non-empty, with the shape [time, sensor] or "
            f"[time, sensor, variable], got {values.shape}."
        )
    if values.dtype.kind not in "fiub":
        raise DataError(f"An array of readings must hold numbers, got dtype {values.dtype}.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype("f4"), np.nan)
    if isinstance(values, np.matrix):
        values = np.asarray(values)
    while values.ndim < 3:
        values = values[..., np.newaxis]
    return values

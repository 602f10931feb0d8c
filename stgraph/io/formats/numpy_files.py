"""The readers of `.npy` and `.npz` files. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.arrays import to_raw_table
from stgraph.io.tables.cells import find_column
from stgraph.utils.formatting import format_names
from stgraph.utils.time_grid import check_element_count
from stgraph.utils.validation import make_unknown_name_error

_TIME_KEYS = ("time", "times", "timestamp", "timestamps", "date", "dates")
_SENSOR_KEYS = ("sensors", "sensor", "sensor_ids", "ids")
_SPARSE_MATRIX_KEYS = {"format", "shape", "data"}
_STEPS_PER_DAY_CHOICES = (24, 48, 96)


def make_pickle_error(subject: str, load_expression: str) -> DataError:
    """Return the error for pickled data, with code that converts it through `load_expression`."""
    return DataError(
        f"{subject} is a pickle, which can run code when it is loaded. If you trust it, convert "
        "it:\n"
        f"    data = {load_expression}\n"
        "    pd.DataFrame(data).to_csv('converted.csv')  # if data is a list, select an item first"
    )


def read_npy(path: Path) -> RawTable:
    """Read the array of readings in an `.npy` file."""
    with path.open("rb") as file:
        return to_raw_table(_load_array(file, f"np.load({str(path)!r}, allow_pickle=True)"))


def read_npz(path: Path, key: str | None) -> RawTable:
    """Read the array `key` of an `.npz` file, with its timestamps and sensor ids if present."""
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}

        def load_member(name: str) -> np.ndarray:
            with archive.open(members[name]) as file:
                return _load_array(file, f"np.load({str(path)!r}, allow_pickle=True)[{name!r}]")

        shapes = {}
        for name, member in members.items():
            with archive.open(member) as file:
                shapes[name], _ = _read_shape_and_dtype(file)
        if _SPARSE_MATRIX_KEYS.issubset(shapes):
            raise DataError(
                "the file holds a sparse matrix. Pass scipy.sparse.load_npz(path) as graph=."
            )
        return read_named_arrays(shapes, load_member, key)


def _read_shape_and_dtype(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def _load_array(file: IO[bytes], unpickle_expression: str) -> np.ndarray:
    # np.load allocates the declared shape before it reads any data, so the size is checked first.
    shape, dtype = _read_shape_and_dtype(file)
    if dtype.hasobject:
        raise make_pickle_error("its array of Python objects", unpickle_expression)
    check_element_count(math.prod(shape), f"the axes {shape}")
    file.seek(0)
    return np.load(file, allow_pickle=False)


def select_key(key: str | None, candidate_keys: list[str], all_keys: list[str]) -> str:
    """Return `key`, which must be in `all_keys`, or by default `"data"` or the only candidate."""
    if key is not None:
        if (name := key.strip("/")) not in all_keys:
            raise make_unknown_name_error("key", key, all_keys)
        return name
    if "data" in candidate_keys:
        return "data"
    if len(candidate_keys) == 1:
        return candidate_keys[0]
    raise AmbiguousFormatError(
        f"the file holds {format_names(all_keys) or 'no arrays'}. Choose the readings with key=."
    )


def read_named_arrays(
    shapes: Mapping[str, tuple[int, ...]], load_array: Callable[[str], np.ndarray], key: str | None
) -> RawTable:
    """Build a table from the array of readings, and those of timestamps and ids if present."""
    time_key = find_column(shapes, *_TIME_KEYS)
    sensor_key = find_column(shapes, *_SENSOR_KEYS)
    value_keys = [name for name in shapes if name not in (time_key, sensor_key)]
    matrix_keys = [name for name in value_keys if len(shapes[name]) > 1]
    key = select_key(key, matrix_keys or value_keys, list(shapes))
    table = to_raw_table(
        load_array(key),
        times=_to_time_index(load_array(time_key)) if time_key else None,
        sensors=decode_strings(load_array(sensor_key)) if sensor_key else None,
    )
    if unused_keys := [name for name in value_keys if name != key]:
        return table.with_notes(f"Left out: the arrays {format_names(unused_keys)}")
    return table


def decode_strings(values: np.ndarray) -> list[Any]:
    """Convert `values` to a list, and decode its byte strings as UTF-8."""
    return [value.decode() if isinstance(value, bytes) else value for value in values.tolist()]


def _to_time_index(values: np.ndarray) -> pd.Index:
    if values.dtype.kind not in "SUO":
        return pd.Index(values)
    text = pd.Index(decode_strings(values), dtype="str")
    # The city grid benchmarks append the 1-based step of the day to the date, as in 2013070148.
    if text.str.fullmatch("[0-9]{10}").all():
        step_of_day = text.str[8:].astype(int)
        if step_of_day.min() >= 1 and step_of_day.max() in _STEPS_PER_DAY_CHOICES:
            dates = pd.to_datetime(text.str[:8], format="%Y%m%d")
            return dates + (step_of_day - 1) * (pd.Timedelta(days=1) / step_of_day.max())
    return text

"""The reader of HDF5 files. It uses h5py, because `pd.read_hdf` unpickles a file's attributes."""

import datetime
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.formats.numpy_files import (
    decode_strings,
    make_pickle_error,
    read_named_arrays,
    select_key,
)
from stgraph.io.raw_table import RawTable, normalize_column_names
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.utils.optional_imports import OptionalDependency
from stgraph.utils.time_grid import check_element_count

H5PY = OptionalDependency("h5py", "h5py")
_PICKLED_NONE = "N."
_ORDINAL_OF_EPOCH = datetime.date(1970, 1, 1).toordinal()
_PERIOD_OFFSETS = {
    name: getattr(pd.offsets, name)
    for name in ("Second", "Minute", "Hour", "Day", "Week", "MonthEnd", "QuarterEnd", "YearEnd")
}


def read_hdf5(path: Path, key: str | None) -> RawTable:
    """Read a frame in pandas' fixed format, or plain datasets if the file has no frame."""
    h5py = H5PY.load()
    with h5py.File(path, "r") as file:
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)
        if frame_keys := [name for name, item in items.items() if "pandas_type" in item.attrs]:
            key = select_key(key, frame_keys, frame_keys)
            if not _is_pickle_free(items[key]):
                raise make_pickle_error(
                    f"a part of the frame {key!r}", f"pd.read_hdf({str(path)!r}, {key!r})"
                )
            frame = normalize_column_names(_read_frame(items[key]))
            return RawTable(frame, InferredFormat(sep=""))
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        shapes = {name: dataset.shape for name, dataset in datasets.items()}
        return read_named_arrays(shapes, lambda name: _load_dataset(datasets[name]), key)


def _load_dataset(dataset: Any) -> np.ndarray:
    check_element_count(dataset.size, f"the axes {dataset.shape}")
    return dataset[()]


def _get_attribute(item: Any, name: str) -> str:
    value = item.attrs.get(name, b"")
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _is_series(group: Any) -> bool:
    return set(group) == {"index", "values"}


def _is_pickle_free(group: Any) -> bool:
    is_fixed_format = _is_series(group) or {"axis0", "axis1"} <= set(group)
    return is_fixed_format and not any(dataset.dtype.hasobject for dataset in group.values())


def _read_frame(group: Any) -> pd.DataFrame:
    index_dataset = group["index" if _is_series(group) else "axis1"]
    index = _restore_dtype(
        _load_dataset(index_dataset),
        _get_attribute(index_dataset, "kind"),
        _get_attribute(index_dataset, "tz"),
    )
    if _get_attribute(index_dataset, "index_class") == "period":
        freq = _parse_period_freq(_get_attribute(index_dataset, "freq"))
        index = pd.PeriodIndex.from_ordinals(index, freq=freq)
    if _is_series(group):
        return pd.DataFrame({"0": _load_dataset(group["values"])}, index)
    columns = {}
    for block_index in range(int(group.attrs["nblocks"])):  # pandas stores one block per dtype
        names = decode_strings(_load_dataset(group[f"block{block_index}_items"]))
        block = group[f"block{block_index}_values"]
        dtype_name = _get_attribute(block, "value_type")
        time_zone = _get_attribute(block, "tz")
        for name, column in zip(names, _load_dataset(block).T):
            columns[name] = _restore_dtype(column, dtype_name, time_zone)
    ordered_names = decode_strings(_load_dataset(group["axis0"]))
    return pd.DataFrame({name: columns[name] for name in ordered_names}).set_axis(index)


def _restore_dtype(values: np.ndarray, dtype_name: str, time_zone: str) -> pd.Index:
    """Convert stored values to the pandas dtype `dtype_name`, such as `datetime64[us, UTC]`."""
    if dtype_name.startswith("period"):
        return pd.PeriodIndex.from_ordinals(values, freq=pd.PeriodDtype(dtype_name).freq)
    if dtype_name == "date":
        return pd.DatetimeIndex((values - _ORDINAL_OF_EPOCH).astype("M8[D]"))
    if not dtype_name.startswith(("datetime64", "timedelta64")):
        return pd.Index(decode_strings(values) if values.dtype.kind == "S" else values)
    unit = match[1] if (match := re.search(r"\[(\w+)", dtype_name)) else "ns"
    times = pd.Index(np.ascontiguousarray(values).view(f"{dtype_name.partition('[')[0]}[{unit}]"))
    if time_zone in ("", _PICKLED_NONE):
        return times
    zone = _parse_pickled_zone(time_zone) if "\n" in time_zone else time_zone
    return times.tz_localize("UTC").tz_convert(zone)


def _list_integers_by_class(pickled_text: str) -> dict[str, list[int]]:
    """Return the integers that follow each class name in a pickle, without executing it."""
    integers_by_class: dict[str, list[int]] = {}
    integers: list[int] = []
    for opcode, argument, _ in pickletools.genops(pickled_text.encode("latin-1")):
        if opcode.name == "GLOBAL":
            integers = integers_by_class.setdefault(str(argument).split()[-1], [])
        elif opcode.name in ("INT", "LONG") and argument is not None:
            integers.append(argument)
    return integers_by_class


def _parse_pickled_zone(pickled_text: str) -> datetime.timezone:
    """Convert a fixed offset of `datetime`, dateutil or pytz. pandas stores other zones by name."""
    match _list_integers_by_class(pickled_text):
        case {"tzlocal": _} | {"tzstr": _} | {"tzrange": _}:
            pass
        case {"timedelta": [days, seconds, *_]}:
            return datetime.timezone(datetime.timedelta(days, seconds))
        case {"FixedOffset": [minutes]}:
            return datetime.timezone(datetime.timedelta(minutes=minutes))
        case {"_UTC": _} | {"tzutc": _}:
            return datetime.UTC
    raise _make_attribute_error("time zone")


def _parse_period_freq(pickled_text: str) -> pd.DateOffset:
    for name, arguments in _list_integers_by_class(pickled_text).items():
        if name in _PERIOD_OFFSETS and arguments:
            return _PERIOD_OFFSETS[name](*arguments)
    raise _make_attribute_error("period frequency")


def _make_attribute_error(description: str) -> DataError:
    return DataError(
        f"the frame's {description} is a pickle, which can run code when it is loaded. If you "
        "trust the file, pass the result of pd.read_hdf."
    )

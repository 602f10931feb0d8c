"""Normalization and lookup of sensor ids and column names."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

# A spreadsheet evaluates text that starts with one of these, unless `'` precedes it.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ESCAPED_PREFIXES = tuple(f"'{prefix}" for prefix in FORMULA_PREFIXES)


def normalize_id(value: Any) -> str:
    """Convert a cell to an id, without surrounding whitespace or the `.0` of a float.

    The parts of a tuple are joined by `/`, and a missing value becomes the empty string. The `'`
    that CSV output puts before formula-like text is removed.
    """
    if isinstance(value, tuple):
        return "/".join(map(normalize_id, value))
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str) and pd.isna(value):
        return ""
    text = unicodedata.normalize("NFC", str(value)).strip()
    return text[1:] if text.startswith(_ESCAPED_PREFIXES) else text


def restore_integer_ids(labels: pd.Index, sensors: Sequence[str]) -> pd.Index:
    """Convert the `labels` that are integer ids of `sensors`. Others, such as groups, stay text."""
    integer_ids = {sensor for sensor in sensors if sensor.removeprefix("-").isdecimal()}
    codes, unique_labels = pd.factorize(labels)
    restored = [int(label) if label in integer_ids else label for label in unique_labels]
    return pd.Index(restored, name=labels.name).take(codes)


def find_indices(ids: Iterable[str], sensors: Sequence[str]) -> np.ndarray:
    """Return the index of each id in `sensors`, or -1.

    `7` matches `007` if that is unambiguous, because spreadsheets drop leading zeros.
    """
    ids = list(ids)
    index_by_id = {sensor: index for index, sensor in enumerate(sensors)}
    exact_ids = set(ids)
    padded_ids = [
        sensor
        for sensor in sensors
        if sensor not in exact_ids and sensor.isdecimal() and sensor.startswith("0")
    ]
    unpadded_ids = pd.Index([str(int(sensor)) for sensor in padded_ids])
    ambiguous_mask = unpadded_ids.duplicated(keep=False)
    for unpadded_id, padded_id, is_ambiguous in zip(unpadded_ids, padded_ids, ambiguous_mask):
        if not is_ambiguous:
            index_by_id.setdefault(unpadded_id, index_by_id[padded_id])
    return np.array([index_by_id.get(sensor_id, -1) for sensor_id in ids], dtype=np.int64)

"""The option `stuck="missing"` in reading, which can be undone to judge each origin on its own."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from stgraph.data.quality.mask import QualityMask
from stgraph.utils.identifiers import find_indices
from stgraph.utils.time_grid import Freq

if TYPE_CHECKING:
    from stgraph.data.signal import Signal


class HiddenReadings(NamedTuple):
    """Readings that were replaced by NaN. They are labeled, so that they outlast slicing.

    Attributes:
        indices: The index of each reading in `times`, `sensors` and `variables`.
    """

    freq: Freq
    times: pd.Index
    sensors: list[str]
    variables: list[str]
    indices: tuple[np.ndarray, ...]
    values: np.ndarray


def apply_stuck_option(signal: "Signal") -> "Signal":
    """Return `signal`, with NaN for stuck readings if it has the option `stuck="missing"`."""
    if signal.options.stuck == "keep":
        return signal
    quality = QualityMask(signal)
    stuck_mask = quality.build_mask(quality.stuck_runs)
    sensor_count = stuck_mask.any((0, 2)).sum()
    note = f"Stuck readings: {stuck_mask.sum():,} at {sensor_count:,} sensors, read as gaps"
    indices = np.unravel_index(np.flatnonzero(stuck_mask), stuck_mask.shape)
    labels = signal.freq, signal.times, signal.sensors, signal.variables
    return dataclasses.replace(
        signal,
        values=np.where(stuck_mask, np.float32("nan"), signal.values),
        notes=(*signal.notes, note),
        hidden_readings=HiddenReadings(*labels, indices, signal.values[indices]),
    )


def restore_hidden_readings(signal: "Signal") -> "Signal":
    """Undo `apply_stuck_option`, except in a resampled signal and in gaps that have been filled."""
    hidden = signal.hidden_readings
    if hidden is None or hidden.freq != signal.freq or not len(hidden.values):
        return signal
    index_maps = (
        signal.times.get_indexer(hidden.times),
        find_indices(hidden.sensors, signal.sensors),
        find_indices(hidden.variables, signal.variables),
    )
    indices = np.stack([index_map[old] for index_map, old in zip(index_maps, hidden.indices)])
    is_present = (indices >= 0).all(0)
    index = tuple(indices[:, is_present])
    values = signal.values.copy()
    values[index] = np.where(np.isnan(values[index]), hidden.values[is_present], values[index])
    return dataclasses.replace(signal, values=values, hidden_readings=None)

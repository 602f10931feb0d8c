"""Conversion between `Signal` and the signals of PyG Temporal."""

import importlib
import importlib.util
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stgraph.data.graph import Graph
from stgraph.data.windows.snapshot_dataset import SnapshotDataset
from stgraph.exceptions import DataError, MissingDependencyError
from stgraph.io.tables.arrays import make_variable_names
from stgraph.io.tables.edge_list import EdgeList

if TYPE_CHECKING:
    from torch_geometric_temporal.signal import (
        DynamicGraphTemporalSignal,
        StaticGraphTemporalSignal,
    )

type TemporalSignal = StaticGraphTemporalSignal | DynamicGraphTemporalSignal

_PACKAGE = "torch_geometric_temporal"


def import_pygt() -> types.ModuleType:
    """Import `torch_geometric_temporal`, even if torch-sparse is not installed.

    PyG Temporal imports that compiled package for one type annotation only, so a stub module
    replaces it for the duration of the import.

    Returns:
        The `torch_geometric_temporal` module.

    Raises:
        MissingDependencyError: If PyG Temporal is not installed.

    Examples:
        >>> pygt = sg.import_pygt()
        >>> train, test = pygt.signal.temporal_signal_split(sg.simulate(4, 1, "h"), train_ratio=0.8)
        >>> len(train), len(test)
        (18, 6)
    """
    if _PACKAGE not in sys.modules and importlib.util.find_spec(_PACKAGE) is None:
        raise MissingDependencyError(
            "PyG Temporal is not installed. Run: pip install --no-deps torch-geometric-temporal"
        )
    importlib.import_module("stgraph.utils.pyg_setup")
    if _PACKAGE in sys.modules or importlib.util.find_spec("torch_sparse"):
        return importlib.import_module(_PACKAGE)
    # PyG is imported first, so that it does not mistake the stub for torch-sparse.
    pyg_typing = importlib.import_module("torch_geometric.typing")
    stub = types.ModuleType("torch_sparse")
    vars(stub)["SparseTensor"] = pyg_typing.SparseTensor
    sys.modules["torch_sparse"] = stub
    try:
        return importlib.import_module(_PACKAGE)
    finally:
        del sys.modules["torch_sparse"]


class _LazyArraySequence(Sequence):
    """A sequence with one array per snapshot, which is computed on access."""

    def __init__(
        self, dataset: SnapshotDataset, get_array: Callable[[SnapshotDataset, int], np.ndarray]
    ):
        self.dataset = dataset
        self.get_array = get_array

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _LazyArraySequence(self.dataset[index], self.get_array)
        return self.get_array(self.dataset, index)


def to_temporal_signal(dataset: SnapshotDataset) -> TemporalSignal:
    """Wrap `dataset` in a PyG Temporal signal, without materializing its snapshots."""

    def make_value_sequence(field: int) -> _LazyArraySequence:
        return _LazyArraySequence(
            dataset, lambda subset, index: subset.arrays(index)[field].astype("f4", order="C")
        )

    def make_edge_sequence(field: int) -> _LazyArraySequence:
        return _LazyArraySequence(dataset, lambda subset, index: subset.edges(index)[field].numpy())

    signal_module = import_pygt().signal
    graph = dataset.graph
    x, y, mask = map(make_value_sequence, range(3))
    if graph.times is None:
        return signal_module.StaticGraphTemporalSignal(
            graph.edge_index.numpy(), graph.edge_weight.numpy(), x, y, mask=mask
        )
    edge_indices, edge_weights = map(make_edge_sequence, range(2))
    return signal_module.DynamicGraphTemporalSignal(edge_indices, edge_weights, x, y, mask=mask)


def extract_signal_fields(signal: TemporalSignal) -> dict[str, Any]:
    """Reconstruct the series from lagged snapshots, as keyword arguments of `Signal`."""
    _validate_signal(signal)
    lag_count = len(_to_time_major(signal.features[0]))
    values = _append_targets(_merge_lags(signal.features), lag_count, signal)
    sensors = [str(node) for node in range(values.shape[1])]
    return {
        "values": values,
        "times": pd.RangeIndex(len(values), name="time"),
        "freq": 1,
        "sensors": sensors,
        "variables": make_variable_names(values.shape[2]),
        "graph": _extract_graph(signal, sensors, lag_count),
    }


def _validate_signal(signal: TemporalSignal) -> None:
    is_batched = hasattr(signal, "batches")
    if is_batched or not (hasattr(signal, "features") and hasattr(signal, "targets")):
        raise DataError(
            "temporal_signal must be a StaticGraphTemporalSignal or a DynamicGraphTemporalSignal, "
            f"got a {type(signal).__name__}. A Signal has one node type, with time-varying readings."
        )
    additional_keys = getattr(signal, "additional_feature_keys", [])
    if unsupported_keys := [key for key in additional_keys if key != "mask"]:
        raise DataError(
            f"temporal_signal has the additional features {unsupported_keys}, but from_pygt "
            "supports only 'mask'."
        )
    if not len(signal.features) or any(np.ndim(x) not in (2, 3) for x in signal.features):
        raise DataError(
            "temporal_signal.features must hold at least one snapshot, and each must have the shape "
            "[node, lag] or [node, feature, lag]."
        )


def _to_time_major(snapshot: ArrayLike) -> np.ndarray:
    """Convert `[node]`, `[node, lag]` or `[node, feature, lag]` to `[lag, node, feature]`."""
    array = np.asarray(snapshot, "f4")
    lag_count = array.shape[-1] if array.ndim > 1 else 1
    return array.reshape(len(array), -1, lag_count).transpose(2, 0, 1)


def _merge_lags(features: Sequence[ArrayLike]) -> np.ndarray:
    """Stack all lags of the first snapshot and the last lag of the others, `[time, node, feature]`."""
    steps = list(_to_time_major(features[0]))
    snapshot_pairs = itertools.pairwise(map(_to_time_major, features))
    for index, (previous, current) in enumerate(snapshot_pairs, start=1):
        if previous.shape != current.shape or not np.array_equal(
            previous[1:], current[:-1], equal_nan=True
        ):
            raise DataError(
                f"The features of snapshot {index} are not those of snapshot {index - 1} shifted by "
                "one step, so they are not lags of one series."
            )
        steps.append(current[-1])
    return np.stack(steps)


def _extract_graph(signal: TemporalSignal, sensors: list[str], lag_count: int) -> Graph | None:
    if hasattr(signal, "edge_index"):
        if signal.edge_index is None:
            return None
        return Graph(sensors, signal.edge_index, signal.edge_weight)
    edge_indices = []
    edge_weights = []
    for edge_index, edge_weight in zip(signal.edge_indices, signal.edge_weights):
        if edge_index is None or not np.size(edge_index):
            # An edge of weight 0 records the time of a snapshot without edges.
            edge_index = np.zeros((2, 1), np.int64)
            edge_weight = np.zeros(1)
        edge_index = np.asarray(edge_index, np.int64)
        edge_indices.append(edge_index)
        edge_weights.append(
            np.ones(edge_index.shape[1]) if edge_weight is None else np.ravel(edge_weight)
        )
    # The graph of a snapshot applies from its last lag, so that no earlier forecast can read it.
    start_steps = np.r_[0, lag_count + np.arange(len(edge_indices) - 1)]
    times = pd.Index(start_steps.repeat([len(edge_weight) for edge_weight in edge_weights]))
    edge_list = EdgeList(
        sensors, np.hstack(edge_indices), np.concatenate(edge_weights), times=times
    )
    return Graph(**edge_list.to_graph_arguments())


def _append_targets(values: np.ndarray, lag_count: int, signal: TemporalSignal) -> np.ndarray:
    """Extend `values` by the targets of the last snapshot, and set masked targets to NaN."""
    if signal.targets[-1] is None:
        return values
    last_targets = _to_time_major(signal.targets[-1])
    horizon, _, target_count = last_targets.shape
    values = np.concatenate([values, np.full((horizon, *values.shape[1:]), np.nan, "f4")])
    values[-horizon:, :, :target_count] = last_targets
    target_views = [
        values[start : start + horizon, :, :target_count]
        for start in range(lag_count, lag_count + len(signal.targets))
    ]
    for index, view in enumerate(target_views):
        if not np.allclose(view, _to_time_major(signal.targets[index]), rtol=1e-5, equal_nan=True):
            raise DataError(
                f"The targets of snapshot {index} are not the next steps of its features. Build the "
                "Signal with Signal.from_frame instead."
            )
    for view, mask in zip(target_views, getattr(signal, "mask", [])):
        view[_to_time_major(mask) == 0] = np.nan
    return values

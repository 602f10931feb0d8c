"""The out-of-core dataset, for a signal that is too large to copy."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.data.signal import Signal
from stgraph.data.windows.topology import Topology
from stgraph.data.windows.window import Layout, Window
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK, HistoryMask, WindowDataset
from stgraph.utils import memory

BLOCK_ELEMENTS = 2**23


class MemmapWindowDataset:
    """The interface of `WindowDataset` for a whole signal, without a copy of its readings.

    Each window is extracted on the CPU, from a `WindowDataset` of only the steps that it needs.

    Args:
        signal: The data, typically backed by a memory map.
        sensor_indices: The index of each node in `signal.sensors`.
        layout: The sizes of a window.
        topology: The graph over all steps, and the static features.
        lookback: The maximum number of steps that a window may read.
    """

    def __init__(
        self,
        signal: Signal,
        sensor_indices: np.ndarray,
        layout: Layout,
        topology: Topology | None,
        lookback: int | None,
    ):
        self.signal = signal
        self.sensor_indices = sensor_indices
        self.layout = layout
        self.topology = topology
        self.lookback = lookback or UNLIMITED_LOOKBACK
        self.device = torch.device("cpu")
        self._observed_count_cache: dict[bytes, Tensor] = {}

    def __len__(self) -> int:
        return len(self.signal)

    def to(self, device: torch.device) -> "MemmapWindowDataset":
        """Return a copy that delivers its windows and targets on `device`."""
        dataset = copy.copy(self)
        dataset.device = device
        if self.topology is not None:
            dataset.topology = self.topology.to(device)
        return dataset

    def select_nodes(self, nodes: slice) -> "MemmapWindowDataset":
        """Return a view of `nodes`, without a graph."""
        view = copy.copy(self)
        view.sensor_indices = self.sensor_indices[nodes]
        view.topology = None
        return view

    def get_windows(self, origins: Tensor, history_mask: HistoryMask | None = None) -> Window:
        """Return the windows that end at `origins`. They contain no later measurement."""
        if history_mask is None:
            history_mask = HistoryMask.from_lookback(origins, self.lookback)
        memory.release_freed_memory()
        windows = [
            self._extract_window(origin, lookback, outage_length)
            for origin, lookback, outage_length in zip(
                origins.tolist(),
                history_mask.lookback.tolist(),
                history_mask.outage_length.tolist(),
            )
        ]
        window = _collate_recursively(windows, self.device)
        if self.topology is None:
            return window
        steps = origins[:, None] + torch.arange(1 - self.layout.window, 1, device=origins.device)
        return window.replace(topology=self.topology.select_steps(steps.clamp_min(0)))

    def get_targets(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the readings of the horizon, with 0 in their gaps, and the observed mask."""
        steps = origins.cpu().numpy()[:, None] + np.arange(1, self.layout.reach + 1)
        readings = np.asarray(self.signal.values[steps]).take(self.sensor_indices, axis=2)
        values = torch.from_numpy(readings).to(self.device)
        return values.nan_to_num(), values.isfinite()

    def count_observed(self, node_mask: Tensor) -> Tensor:
        """Count the readings at each step among the nodes in `node_mask`, `[node, 1]`."""
        sensor_indices = self.sensor_indices[node_mask.flatten().cpu().numpy()]
        cache_key = sensor_indices.tobytes()
        if cache_key not in self._observed_count_cache:
            values = self.signal.values
            block_size = max(1, BLOCK_ELEMENTS // values[0].size)
            blocks = (
                values[start : start + block_size] for start in range(0, len(self), block_size)
            )
            counts = [
                np.isfinite(block).take(sensor_indices, axis=1).sum((1, 2)) for block in blocks
            ]
            self._observed_count_cache[cache_key] = torch.from_numpy(np.concatenate(counts))
        return self._observed_count_cache[cache_key].to(self.device)

    def get_prefix(self, step_count: int, max_elements: int = BLOCK_ELEMENTS) -> Window:
        """Return the end of the first `step_count` steps, with about `max_elements` readings."""
        length = max(max_elements // self.layout.series, self.layout.context)
        return self._extract_span(range(max(step_count - length, 0), step_count), slice(None))

    def iter_prefix_blocks(self, step_count: int) -> Iterator[tuple[slice, Window]]:
        """Yield each block of nodes with the window of its first `step_count` steps."""
        for nodes in self._iter_node_blocks():
            yield nodes, self._extract_span(range(step_count), nodes)

    def _extract_window(self, origin: int, lookback: int, outage_length: int) -> Window:
        span = range(max(origin - max(self.layout.context - 1, outage_length), 0), origin + 1)
        dataset = WindowDataset(
            self.signal, self.sensor_indices, self.layout, span, lookback=self.lookback
        )
        history_mask = HistoryMask(torch.tensor([lookback]), torch.tensor([outage_length]))
        return dataset.get_windows(torch.tensor([len(span) - 1]), history_mask)

    def _extract_span(self, span: range, nodes: slice) -> Window:
        sensor_indices = self.sensor_indices[nodes]
        layout = dataclasses.replace(self.layout, nodes=len(sensor_indices), periods=())
        return WindowDataset(self.signal, sensor_indices, layout, span).get_prefix(len(span))

    def _iter_node_blocks(self) -> Iterator[slice]:
        block_size = max(1, BLOCK_ELEMENTS // (len(self) * len(self.layout.variables)))
        for start in range(0, len(self.sensor_indices), block_size):
            yield slice(start, start + block_size)
            memory.release_freed_memory()


type AnyWindowDataset = WindowDataset | MemmapWindowDataset


def _collate_recursively(items: list[Any], device: torch.device) -> Any:
    """Concatenate windows, or the same field of each, along the batch dimension."""
    first_item = items[0]
    if isinstance(first_item, Tensor):
        return torch.cat(items).to(device)
    if isinstance(first_item, Window):
        field_tuples = [tuple(vars(window).values()) for window in items]
        return Window(*_collate_recursively(field_tuples, device))
    if not isinstance(first_item, tuple):
        return first_item
    fields = (_collate_recursively(list(field), device) for field in zip(*items))
    return type(first_item)(*fields) if hasattr(first_item, "_fields") else tuple(fields)

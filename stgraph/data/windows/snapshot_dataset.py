"""The sliding windows of a `Signal` as PyG snapshots."""

import copy
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.gap_filling import fill_gaps
from stgraph.data.graph import Graph
from stgraph.utils.validation import check_positive_int

if TYPE_CHECKING:
    from torch_geometric.data import Data

type Snapshot = Data | tuple[Tensor, Tensor, Tensor]


class SnapshotDataset(torch.utils.data.Dataset):
    """The sliding windows of a signal, which `Signal.windows` returns.

    Each snapshot is a PyG `Data` object with `x`, `y`, `mask`, `edge_index` and `edge_attr`, and is
    extracted on demand from one copy of the values. Values are in their original units. Gaps are
    filled from earlier readings, and with 0 before the first reading. `mask` is true where `y` was
    observed. For a dynamic graph, the edges are those at the last step of `x`.

    Args:
        values: The readings, with NaN where they are missing.
        times: The time of each step.
        graph: The graph, or `None` for snapshots without edges.
        window: The number of steps in `x`.
        horizon: The number of steps in `y`.

    Shapes:
        - `values`: `[time, sensor, variable]`
        - `x`: `[sensor, variable, window]`
        - `y`, `mask`: `[sensor, horizon]`, or `[sensor, variable, horizon]` for several variables

    Examples:
        >>> dataset = sg.simulate(sensors=4, days=1, freq="h").windows(window=6, horizon=3)
        >>> dataset[0]
        Data(x=[4, 1, 6], edge_index=[2, 4], edge_attr=[4], y=[4, 3], mask=[4, 3])
        >>> len(dataset[:10])
        10
    """

    def __init__(
        self, values: np.ndarray, times: pd.Index, graph: Graph | None, window: int, horizon: int
    ):
        self.window = check_positive_int("window", window)
        self.horizon = check_positive_int("horizon", horizon)
        self.values = values
        self.graph = graph or Graph([], [])
        self._graph_states = None if self.graph.times is None else self.graph.states(times)
        self._returns_tuples = False
        self._start_steps = range(max(0, len(values) - window - horizon + 1))

    @functools.cached_property
    def filled(self) -> np.ndarray:
        """`values` with its gaps filled."""
        filled_values = fill_gaps(self.values, 0, len(self.values))
        return np.nan_to_num(filled_values) if np.isnan(filled_values).any() else filled_values

    @property
    def snapshot_count(self) -> int:
        """The number of snapshots, as in PyG Temporal."""
        return len(self)

    def arrays(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values of one snapshot as NumPy arrays.

        Args:
            index: The index of the snapshot.

        Returns:
            `x`, `y` and `mask`. `x` and `y` are views of `filled`.

        Examples:
            >>> x, y, mask = sg.Signal.from_array(np.arange(5)[:, None]).windows(2, 1).arrays(1)
            >>> x.ravel(), y.ravel()
            (array([1., 2.], dtype=float32), array([3.], dtype=float32))
        """
        start = self._start_steps[index]
        input_steps = slice(start, start + self.window)
        target_steps = slice(input_steps.stop, input_steps.stop + self.horizon)
        x = self.filled[input_steps].transpose(1, 2, 0)
        y = self.filled[target_steps].transpose(1, 2, 0)
        mask = ~np.isnan(self.values[target_steps]).transpose(1, 2, 0)
        return (x, y[:, 0], mask[:, 0]) if y.shape[1] == 1 else (x, y, mask)

    def edges(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the graph of one snapshot.

        Args:
            index: The index of the snapshot.

        Returns:
            `edge_index`, `[2, edge]`, and the weights, `[edge]`.

        Examples:
            >>> edge_index, edge_weight = sg.simulate(sensors=4, days=1).windows(6, 3).edges(0)
            >>> edge_index.shape
            torch.Size([2, 4])
        """
        if self._graph_states is None:
            return self.graph.edge_index, self.graph.edge_weight
        state = self._graph_states[self._start_steps[index] + self.window - 1]
        edge_weight = self.graph.weights_in(state)
        edge_mask = edge_weight > 0
        return self.graph.edge_index[:, edge_mask], edge_weight[edge_mask]

    def tensors(self) -> "SnapshotDataset":
        """Return the same windows as tuples, which `torch.utils.data.DataLoader` can batch.

        Returns:
            A dataset whose items are `(x, y, mask)`.

        Examples:
            >>> dataset = sg.simulate(sensors=4, days=1).windows(6, 3).tensors()
            >>> x, y, mask = next(iter(torch.utils.data.DataLoader(dataset, batch_size=8)))
            >>> x.shape
            torch.Size([8, 4, 1, 6])
        """
        dataset = self[:]
        dataset._returns_tuples = True
        return dataset

    def __len__(self) -> int:
        return len(self._start_steps)

    @overload
    def __getitem__(self, index: int) -> Snapshot: ...
    @overload
    def __getitem__(self, index: slice) -> "SnapshotDataset": ...
    def __getitem__(self, index: int | slice) -> "Snapshot | SnapshotDataset":
        if isinstance(index, slice):
            subset = copy.copy(self)
            subset._start_steps = self._start_steps[index]
            subset.filled = self.filled  # computed once for all subsets
            return subset
        x, y, mask = (torch.from_numpy(array.copy()) for array in self.arrays(index))
        if self._returns_tuples:
            return x, y, mask
        from torch_geometric.data import Data

        edge_index, edge_weight = self.edges(index)
        return Data(x=x, edge_index=edge_index, edge_attr=edge_weight, y=y, mask=mask)

    def __iter__(self) -> Iterator[Snapshot]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"SnapshotDataset({len(self)} snapshots, window={self.window}, horizon={self.horizon})"
        )


class SingleStepDataset(SnapshotDataset):
    """Snapshots in which `x` is one step, `[sensor, variable]`, and `y` is the next step."""

    def __init__(self, values: np.ndarray, times: pd.Index, graph: Graph | None):
        super().__init__(values, times, graph, window=1, horizon=1)

    def arrays(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `x`, `y` and `mask`, without a time dimension."""
        step = self._start_steps[index]
        return self.filled[step], self.filled[step + 1], ~np.isnan(self.values[step + 1])

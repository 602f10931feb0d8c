"""The intermediate representation between an edge table and a `Graph`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError, DataWarning, warn_user
from stgraph.utils.formatting import format_names
from stgraph.utils.time_grid import check_element_count


@dataclasses.dataclass(frozen=True)
class EdgeList:
    """Directed edges, each with a weight or a distance.

    Attributes:
        ids: The sensor ids.
        index: `[2, edge]`, the indices of the sources and the targets in `ids`.
        values: `[edge]`, the weights or the distances.
        by_position: Whether the table had no ids, so that `ids` holds row numbers.
        is_matrix: Whether the table was a dense adjacency matrix.
        columns: The edge features.
        times: For a time-varying graph, the timestamp of each edge.
    """

    ids: list[str]
    index: np.ndarray
    values: np.ndarray
    by_position: bool = False
    is_matrix: bool = False
    columns: pd.DataFrame | None = None
    times: pd.Index | None = None

    @property
    def self_loop_mask(self) -> np.ndarray:
        """`[edge]`, whether each edge is a self-loop."""
        return self.index[0] == self.index[1]

    @property
    def column_names(self) -> list[str]:
        """The names of the edge features."""
        return [] if self.columns is None else list(self.columns)

    def select_edges(self, mask: np.ndarray) -> "EdgeList":
        """Return the edges for which `mask` is true."""
        return dataclasses.replace(
            self,
            index=self.index[:, mask],
            values=self.values[mask],
            columns=None if self.columns is None else self.columns[mask],
            times=None if self.times is None else self.times[mask],
        )

    def to_graph_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of a `Graph` whose weights are `values`."""
        if self.times is None:
            edges = {
                "edge_index": self.index,
                "edge_weight": self.values,
                "edge_columns": self.columns,
            }
        else:
            edges = self._group_by_time(self.times)
        return {"sensors": self.ids, "by_position": self.by_position, **edges}

    def _group_by_time(self, times: pd.Index) -> dict[str, Any]:
        """Return the unique edges, with a row of weights for each time at which they change."""
        edge_keys = self.index[1] * len(self.ids) + self.index[0]
        _, first_rows, edge_codes = np.unique(edge_keys, return_index=True, return_inverse=True)
        time_codes, unique_times = pd.factorize(times, sort=True)
        time_count = len(unique_times)
        edge_count = len(first_rows)
        check_element_count(
            time_count * edge_count, f"{time_count:,} graphs of {edge_count:,} edges"
        )
        weights = np.zeros((time_count, edge_count), "f4")
        weights[time_codes, edge_codes] = self.values
        if (conflict_mask := weights[time_codes, edge_codes] != self.values.astype("f4")).any():
            raise make_conflicting_weights_error(self.ids, self.index[:, conflict_mask.argmax()])
        warn_on_conflicting_features(self.columns, edge_keys)
        changed_mask = np.r_[True, (weights[1:] != weights[:-1]).any(1)]
        return {
            "edge_index": self.index[:, first_rows],
            "edge_weight": weights[changed_mask],
            "edge_columns": None if self.columns is None else self.columns.iloc[first_rows],
            "times": unique_times[changed_mask],
        }

    def check_values(self, row_labels: Sequence[object] | None = None) -> "EdgeList":
        """Return `self`, or raise `DataError` with the row of a negative or non-finite value."""
        if (invalid_mask := ~np.isfinite(self.values) | (self.values < 0)).any():
            edge = int(invalid_mask.argmax())
            source, target = (self.ids[node] for node in self.index[:, edge])
            row = self.index[0, edge] if self.is_matrix else edge
            row_label = row if row_labels is None else row_labels[row]
            raise DataError(
                f"The edge {source!r} -> {target!r} in row {row_label} has the weight "
                f"{self.values[edge]}. Weights and distances must be finite and non-negative; a "
                "weight of 0 means no edge."
            )
        return self


def make_conflicting_weights_error(ids: list[str], edge: np.ndarray) -> DataError:
    """Return the error for a duplicate `edge`, a pair of indices in `ids`, whose weights differ."""
    return DataError(f"The edge {ids[edge[0]]!r} -> {ids[edge[1]]!r} has two different weights.")


def warn_on_conflicting_features(columns: pd.DataFrame | None, edge_keys: np.ndarray) -> None:
    """Warn if rows with the same entry in `edge_keys` have different features in `columns`."""
    if columns is None:
        return
    if len(columns.assign(_edge=edge_keys).drop_duplicates()) > len(set(edge_keys)):
        warn_user(
            f"Some edges are listed again with other values of {format_names(columns)}. The first "
            "row of each edge is kept.",
            DataWarning,
        )

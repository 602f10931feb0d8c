"""The `Graph` class: directed, weighted edges between named sensors."""

import dataclasses
import datetime
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stgraph.data import graph_builders
from stgraph.data.interop import pyg
from stgraph.exceptions import (
    DataError,
    DataWarning,
    InvalidArgumentError,
    UnsupportedOperationError,
    warn_user,
)
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import Table
from stgraph.io.tables import sensor_tables
from stgraph.io.tables.edge_list import (
    EdgeList,
    make_conflicting_weights_error,
    warn_on_conflicting_features,
)
from stgraph.io.tables.edge_tables import read_distances, read_weights
from stgraph.io.timestamps.time_arguments import parse_time_argument
from stgraph.utils import time_grid
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices, normalize_id
from stgraph.utils.validation import check_positive_int

if TYPE_CHECKING:
    import networkx as nx
    from scipy.sparse import sparray
    from torch_geometric.data import Data

    from stgraph.data.signal import Signal

type GraphLike = Table | Graph | sparray | nx.Graph | Data
type TimeLike = str | int | np.integer | pd.Timestamp | datetime.date | np.datetime64

_PAIRWISE_WEIGHT_THRESHOLD = 0.1  # as in the published graphs of the traffic benchmarks
_MAX_LINKS_PER_NODE = 10  # on average; a table with more rows holds pairwise distances


class Graph:
    """A directed, weighted graph over named sensors. Messages flow from source to target.

    Edges are sorted by target and then by source. A dynamic graph, which has `times`, holds one
    row of weights for each time at which it changes.

    Args:
        sensors: The sensor ids.
        edge_index: The indices of the sources and the targets in `sensors`.
        edge_weight: The weights, 1 by default. Edges of weight 0 are dropped, and duplicate edges
            are merged.
        edge_columns: Additional columns, with one row per edge. Models use them as edge features.
        times: For a dynamic graph, the increasing times from which each row of `edge_weight`
            applies. There are no edges before the first time.
        by_position: Whether the ids only number the nodes. The nodes are then matched to the
            sensors of a `Signal` by position.

    Shapes:
        - `edge_index`: `[2, edge]`
        - `edge_weight`: `[edge]`, or `[time, edge]` with `times`

    Examples:
        >>> graph = sg.Graph(["a", "b", "c"], [[0, 1], [1, 2]], [0.5, 2.0])
        >>> graph
        Graph(3 sensors, 2 edges)
        >>> graph.edge_weight
        tensor([0.5000, 2.0000])
    """

    def __init__(
        self,
        sensors: Iterable[Hashable],
        edge_index: ArrayLike,
        edge_weight: ArrayLike | None = None,
        *,
        edge_columns: pd.DataFrame | None = None,
        times: pd.Index | Sequence[TimeLike] | None = None,
        by_position: bool = False,
    ):
        self.sensors = [normalize_id(sensor) for sensor in sensors]
        self.by_position = by_position
        self.times = None if times is None else pd.Index(times, name="time")
        index = np.asarray(edge_index, dtype=np.int64)
        if not index.size:
            index = index.reshape(2, 0)
        weight = np.ones(index.shape[-1]) if edge_weight is None else np.asarray(edge_weight)
        self._validate_edges(index, weight)
        edge_ids = self._find_unique_edges(index, np.atleast_2d(weight), edge_columns)
        self.edge_columns = (
            None if edge_columns is None else edge_columns.iloc[edge_ids].reset_index(drop=True)
        )
        self.edge_index = torch.from_numpy(np.ascontiguousarray(index[:, edge_ids]))
        self.edge_weight = torch.from_numpy(np.ascontiguousarray(weight[..., edge_ids], "f4"))

    @property
    def num_nodes(self) -> int:
        """The number of sensors."""
        return len(self.sensors)

    @property
    def num_edges(self) -> int:
        """The number of edges. For a dynamic graph, those that exist at any time."""
        return self.edge_index.size(1)

    @classmethod
    def from_edges(cls, edges: GraphLike, *, weight: str | bool | None = None) -> "Graph":
        """Build a graph from an edge list or an adjacency matrix.

        Additional columns of an edge list become edge features. A `time` column makes the graph
        dynamic: the rows of each time are the complete graph until the next time.

        Args:
            edges: A `source,target[,weight]` table, or a square matrix whose rows are the sources.
                A dense or sparse matrix without ids is matched to the sensors by position. A
                `Graph`, a networkx graph and a PyG `Data` are accepted too.
            weight: The name of the weight column, if it is not `weight`. `True` accepts values that
                look like distances as weights. `False` gives every edge the weight 1.

        Returns:
            The graph.

        Examples:
            >>> edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "trips": [5, 2]})
            >>> sg.Graph.from_edges(edges, weight="trips").edge_weight
            tensor([5., 2.])
        """
        if isinstance(edges, Graph):
            return edges
        # Duck typing avoids the slow imports of PyG and networkx.
        if hasattr(edges, "edge_stores"):
            return cls.from_pyg(edges)
        if hasattr(edges, "is_directed"):
            return cls.from_networkx(edges, weight if isinstance(weight, str) else "weight")
        if isinstance(edges, pd.DataFrame) and edges.empty:
            return cls([], [])
        return cls(**read_weights(edges, weight).to_graph_arguments())

    @classmethod
    def from_pyg(cls, data: "Data", sensors: Iterable[Hashable] | None = None) -> "Graph":
        """Convert a PyG `Data` object.

        Args:
            data: An object with `edge_index`, and optionally `edge_weight` and `edge_attr`. Without
                `edge_weight`, a one-dimensional `edge_attr` holds the weights.
            sensors: The node ids, `data.sensors` by default. Without ids, the nodes are matched to
                the sensors of a `Signal` by position.

        Returns:
            The graph.

        Examples:
            >>> from torch_geometric.data import Data
            >>> data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
            >>> sg.Graph.from_pyg(data, sensors=["a", "b", "c"])
            Graph(3 sensors, 2 edges)
        """
        return cls(**pyg.extract_graph_arguments(data, sensors))

    @classmethod
    def from_networkx(cls, graph: "nx.Graph", weight: str = "weight") -> "Graph":
        """Convert a networkx graph. An undirected edge becomes one edge in each direction.

        Args:
            graph: The graph, whose nodes are the sensor ids.
            weight: The edge attribute that holds the weight. An edge without it has the weight 1.

        Returns:
            The graph.

        Examples:
            >>> import networkx as nx
            >>> sg.Graph.from_networkx(nx.path_graph(3))
            Graph(3 sensors, 4 edges)
        """
        index_by_node = {node: index for index, node in enumerate(graph)}
        edges = list(graph.to_directed(as_view=True).edges(data=weight, default=1.0))
        sources = [index_by_node[source] for source, _, _ in edges]
        targets = [index_by_node[target] for _, target, _ in edges]
        return cls(index_by_node, [sources, targets], [value for _, _, value in edges])

    @classmethod
    def from_distances(
        cls,
        distances: Table,
        *,
        sensors: Iterable[Hashable] | None = None,
        sigma: float | None = None,
        threshold: float | None = None,
    ) -> "Graph":
        r"""Build a graph from distances, with a Gaussian kernel (Li et al., ICLR 2018).

        $$
        w_{ij} = \exp\left(-d_{ij}^2 / \sigma^2\right)
        $$

        A list of road links keeps all of its edges. A table of pairwise distances keeps only the
        close pairs, as the traffic benchmarks do. A table counts as pairwise if it has a sensor's
        distance to itself, every pair, or more than 10 rows per sensor. Self-loops are dropped.

        Args:
            distances: A `source,target,distance` table or a square matrix.
            sensors: Use only the distances among these sensors. They are also the ids of a matrix
                that has none.
            sigma: The kernel width. The default is the standard deviation of pairwise distances,
                zeros included, or the root mean square of the lengths of road links.
            threshold: Edges with a lower weight are dropped. The default is 0.1 for pairwise
                distances and 0 for road links.

        Returns:
            The graph.

        Examples:
            >>> links = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "distance": [1, 2]})
            >>> sg.Graph.from_distances(links, sigma=2).edge_weight
            tensor([0.7788, 0.3679])
        """
        edge_list = read_distances(distances)
        is_link_list = _is_link_list(edge_list)
        if sensors is not None:
            edge_list = _select_edges(edge_list, [normalize_id(sensor) for sensor in sensors])
        if not len(edge_list.values):
            raise DataError(
                f"The table has no distances among the sensors {format_names(edge_list.ids)}."
            )
        if is_link_list:
            weights = graph_builders.compute_link_weights(edge_list.values, sigma)
        else:
            weights = graph_builders.compute_gaussian_weights(edge_list.values, sigma)
        if threshold is None:
            threshold = 0 if is_link_list else _PAIRWISE_WEIGHT_THRESHOLD
        weights = np.where((weights >= threshold) & ~edge_list.self_loop_mask, weights, 0)
        return cls(**dataclasses.replace(edge_list, values=weights).to_graph_arguments())

    @classmethod
    def from_coordinates(
        cls, coordinates: Table, *, k: int | None = None, radius_km: float | None = None
    ) -> "Graph":
        r"""Connect each sensor to its nearest neighbors.

        The weight of an edge decreases with the distance $d_{ij}$ between its sensors on the globe.
        The mean is taken over all edges:

        $$
        w_{ij} = \max\left(\exp\left(-d_{ij}^2 / \operatorname{mean}(d^2)\right), 0.001\right)
        $$

        Args:
            coordinates: A `sensor,lat,lon` table, or `sensor,x,y` in meters. The id column may have
                any name.
            k: The number of incoming edges per sensor. The default is 8, or no limit if `radius_km`
                is set.
            radius_km: The maximum great-circle distance between connected sensors.

        Returns:
            The graph.

        Examples:
            >>> table = pd.DataFrame({"sensor": ["a", "b", "c"], "lat": 50, "lon": [0, 0.01, 0.1]})
            >>> sg.Graph.from_coordinates(table, radius_km=2).edge_index
            tensor([[1, 0],
                    [0, 1]])
        """
        sensors, locations = sensor_tables.read_coordinates(coordinates)
        if k is not None:
            k = check_positive_int("k", k)
        elif radius_km is None:
            k = graph_builders.DEFAULT_NEIGHBOR_COUNT
        return cls(sensors, *graph_builders.build_proximity_edges(locations, k, radius_km))

    @classmethod
    def from_grid(cls, grid: Table) -> "Graph":
        """Connect each cell of a grid to the eight cells around it.

        Args:
            grid: A `sensor,row,col` table.

        Returns:
            The graph, with the weight 1 on every edge.

        Examples:
            >>> grid = pd.DataFrame({"sensor": ["a", "b", "c"], "row": 0, "col": [0, 1, 2]})
            >>> sg.Graph.from_grid(grid)
            Graph(3 sensors, 4 edges)
        """
        sensors, grid_cells = sensor_tables.read_grid_cells(grid)
        return cls(sensors, graph_builders.build_grid_edges(grid_cells))

    @classmethod
    def from_correlation(cls, signal: "Signal", *, k: int = 8, threshold: float = 0.0) -> "Graph":
        """Connect each sensor to the sensors that have the highest Pearson correlation with it.

        Args:
            signal: The readings. All steps of its first variable are used, so pass only the
                training span.
            k: The maximum number of incoming edges per sensor.
            threshold: Edges whose correlation does not exceed this value are dropped.

        Returns:
            The graph, with the correlations as weights.

        Examples:
            >>> sg.Graph.from_correlation(sg.simulate(sensors=4, days=2), k=1)
            Graph(4 sensors, 4 edges)
        """
        if isinstance(signal, pd.DataFrame):
            raise InvalidArgumentError(
                "signal must be a Signal, got a DataFrame. Convert it with Signal.from_frame."
            )
        columns = graph_builders.normalize_columns(torch.tensor(signal.values[:, :, 0]))
        correlations, sources = graph_builders.find_top_k_products(
            columns, columns, check_positive_int("k", k)
        )
        targets = torch.arange(len(sources))[:, None].expand_as(sources)
        weights = correlations.clamp(0, 1).where(correlations > threshold, 0)
        return cls(signal.sensors, torch.stack([sources, targets]).flatten(1), weights.flatten())

    def select(self, sensors: Sequence[str]) -> "Graph":
        """Return the subgraph that `sensors` induce.

        Args:
            sensors: The ids, in the new node order. An unknown id becomes an isolated node.

        Returns:
            A graph whose nodes are `sensors`.

        Examples:
            >>> graph = sg.Graph(["a", "b", "c"], [[0, 1], [1, 2]])
            >>> graph.select(["c", "b"]).edge_index
            tensor([[1],
                    [0]])
        """
        edge_index = find_indices(self.sensors, sensors)[self.edge_index.numpy()]
        edge_mask = (edge_index >= 0).all(0)
        return type(self)(
            sensors,
            edge_index[:, edge_mask],
            self.edge_weight.numpy()[..., edge_mask],
            edge_columns=None if self.edge_columns is None else self.edge_columns[edge_mask],
            times=self.times,
        )

    def at(self, time: TimeLike) -> "Graph":
        """Return the static graph that applies at `time`.

        Args:
            time: A timestamp, or a step number if `times` holds step numbers.

        Returns:
            A graph without `times`. A static graph returns itself.

        Examples:
            >>> graph = sg.Graph(["a", "b"], [[0], [1]], [[0.5], [2.0]], times=[0, 10])
            >>> graph.at(12).edge_weight
            tensor([2.])
        """
        if self.times is None:
            return self
        if isinstance(time, str):
            time = parse_time_argument(time, self.times, ReadOptions())
        time_type: type = pd.Timestamp if isinstance(self.times, pd.DatetimeIndex) else int
        state = self.states(pd.Index([time_type(time)]))[0]
        edge_weight = self.weights_in(state)
        return Graph(self.sensors, self.edge_index, edge_weight, edge_columns=self.edge_columns)

    def weights_in(self, state: int) -> Tensor:
        """Return the edge weights of a dynamic graph in one state.

        Args:
            state: An index that `states` returned.

        Returns:
            The weights, `[edge]`. They are all 0 for the state -1.

        Examples:
            >>> graph = sg.Graph(["a", "b"], [[0], [1]], [[0.5], [2.0]], times=[0, 10])
            >>> graph.weights_in(0)
            tensor([0.5000])
        """
        return self.edge_weight[state] if state >= 0 else torch.zeros(self.num_edges)

    def states(self, times: pd.Index) -> np.ndarray:
        """Find the state of a dynamic graph at each of `times`.

        Args:
            times: Timestamps, or step numbers if the graph has step numbers.

        Returns:
            For each time, the index of the row of `edge_weight` that applies, or -1 before the first.

        Examples:
            >>> graph = sg.Graph(["a", "b"], [[0], [1]], [[0.5], [2.0]], times=[5, 10])
            >>> graph.states(pd.Index([0, 5, 12]))
            array([-1,  0,  1])
        """
        if self.times is None:
            raise UnsupportedOperationError("states requires a dynamic graph, but times is None.")
        if isinstance(self.times, pd.DatetimeIndex) != isinstance(times, pd.DatetimeIndex):
            raise DataError(
                "The column 'time' of the edges defines when the graph changes, but it has "
                f"{self.times[0]} where the readings have {times[0]}. If the column has another "
                "meaning, rename it."
            )
        return time_grid.find_preceding_indices(self.times, times)

    def matched(self, sensors: Sequence[str]) -> "Graph":
        """Align the graph with the sensors of a signal.

        Unlike `select`, this method matches a graph without ids by position, and it issues a
        `DataWarning` if edges are dropped.

        Args:
            sensors: The ids, in the new node order.

        Returns:
            A graph whose nodes are `sensors`.

        Raises:
            DataError: If no id of the graph is in `sensors`, or if a graph without ids has a
                different number of nodes.

        Examples:
            >>> sg.Graph([0, 1], [[0], [1]], by_position=True).matched(["a", "b"]).sensors
            ['a', 'b']
        """
        if self.by_position:
            _check_node_count(self.num_nodes, sensors)
            return Graph(
                sensors,
                self.edge_index,
                self.edge_weight,
                edge_columns=self.edge_columns,
                times=self.times,
            )
        matched_mask = find_indices(self.sensors, sensors) >= 0
        if self.sensors and not matched_mask.any():
            raise DataError(
                f"The graph shares no id with the readings: it has {format_names(self.sensors)}, "
                f"and the readings have {format_names(sensors)}."
            )
        subgraph = self.select(sensors)
        if dropped_count := self.num_edges - subgraph.num_edges:
            unmatched_sensors = format_names(np.array(self.sensors)[~matched_mask])
            warn_user(
                f"Dropped {dropped_count} edges of sensors without readings: {unmatched_sensors}.",
                DataWarning,
            )
        return subgraph

    def to_frame(self) -> pd.DataFrame:
        """Convert the graph to an edge list that `from_edges` can read.

        Returns:
            The columns `source`, `target` and `weight`, then `time` for a dynamic graph, then
            `edge_columns`.

        Examples:
            >>> sg.Graph(["a", "b", "c"], [[0, 1], [1, 2]], [0.5, 2.0]).to_frame()
              source target  weight
            0      a      b     0.5
            1      b      c     2.0
        """
        weights = np.atleast_2d(self.edge_weight.numpy())
        row_mask = weights > 0
        row_mask[:, :1] |= ~row_mask.any(1, keepdims=True)  # a time without edges needs a row too
        states, edge_ids = row_mask.nonzero()
        sources, targets = np.array(self.sensors, dtype=str)[self.edge_index.numpy()[:, edge_ids]]
        columns = {"source": sources, "target": targets, "weight": weights[states, edge_ids]}
        if self.times is not None:
            columns["time"] = self.times[states]
        if self.edge_columns is None:
            return pd.DataFrame(columns)
        features = self.edge_columns.rename(columns={name: f"given {name}" for name in columns})
        features = features.iloc[edge_ids].reset_index(drop=True)
        return pd.concat([pd.DataFrame(columns), features], axis=1)

    def to_pyg(self) -> "Data":
        """Convert a static graph to a PyG `Data` object.

        Returns:
            An object with `edge_index`, `edge_weight` and `sensors`, and with the numeric
            `edge_columns` as `edge_attr`.

        Examples:
            >>> sg.Graph(["a", "b", "c"], [[0, 1], [1, 2]]).to_pyg()
            Data(edge_index=[2, 2], num_nodes=3, edge_weight=[2], sensors=[3])
        """
        self._require_static("to_pyg")
        return pyg.to_pyg_data(self)

    def to_networkx(self) -> "nx.DiGraph":
        """Convert a static graph to a networkx graph.

        Returns:
            A directed graph whose nodes are the sensor ids, with the edge attribute `weight`.

        Examples:
            >>> sg.Graph(["a", "b"], [[0], [1]], [0.5]).to_networkx().edges["a", "b"]
            {'weight': 0.5}
        """
        import networkx as nx

        self._require_static("to_networkx")
        graph = nx.DiGraph()
        graph.add_nodes_from(self.sensors)
        edges = self.to_frame()[["source", "target", "weight"]]
        graph.add_weighted_edges_from(edges.itertuples(index=False))
        return graph

    def __repr__(self) -> str:
        suffix = "" if self.times is None else f", at {len(self.times)} times"
        return f"Graph({self.num_nodes} sensors, {self.num_edges} edges{suffix})"

    def _validate_edges(self, index: np.ndarray, weight: np.ndarray) -> None:
        if len(set(self.sensors)) < self.num_nodes:
            ids = pd.Index(self.sensors)
            duplicates = format_names(ids[ids.duplicated()].unique())
            raise DataError(f"sensors must have distinct ids, got duplicates of {duplicates}.")
        edge_count = weight.shape[-1]
        if index.shape != (2, edge_count):
            raise DataError(
                f"edge_index must have the shape [2, {edge_count}], got {list(index.shape)}."
            )
        if (invalid_mask := (index < 0) | (index >= self.num_nodes)).any():
            raise DataError(
                f"edge_index must hold indices of the {self.num_nodes} sensors, got "
                f"{index[invalid_mask][0]}."
            )
        expected_shape = [edge_count] if self.times is None else [len(self.times), edge_count]
        if list(weight.shape) != expected_shape:
            raise DataError(
                f"edge_weight must have the shape {expected_shape}, got {list(weight.shape)}. It is "
                "[edge] without times, and [time, edge] with times."
            )
        if self.times is not None and not self.times.is_monotonic_increasing:
            raise DataError(f"times must be increasing, got {format_names(self.times)}.")
        for reduction in np.min, np.max:
            EdgeList(self.sensors, index, reduction(np.atleast_2d(weight), axis=0)).check_values()

    def _find_unique_edges(
        self, index: np.ndarray, weights: np.ndarray, columns: pd.DataFrame | None
    ) -> np.ndarray:
        """Return the first occurrence of each edge with a nonzero weight, by target and source."""
        keys = index[1] * self.num_nodes + index[0]
        _, first_ids, inverse = np.unique(keys, return_index=True, return_inverse=True)
        if len(first_ids) < len(keys):
            conflict_mask = (weights != weights[:, first_ids[inverse]]).any(0)
            if conflict_mask.any():
                raise make_conflicting_weights_error(self.sensors, index[:, conflict_mask.argmax()])
            warn_on_conflicting_features(columns, keys)
        return first_ids[np.count_nonzero(weights, axis=0)[first_ids] > 0]

    def _require_static(self, method_name: str) -> None:
        if self.times is not None:
            raise UnsupportedOperationError(
                f"{method_name} requires a static graph, but this graph has {len(self.times)} "
                "states. Select one with graph.at(time)."
            )


class ImpliedGraph(Graph):
    """A graph that is derived from a grid or from coordinates. It never replaces a model's graph."""


def _is_link_list(edge_list: EdgeList) -> bool:
    """Return whether the distances belong to road links, as opposed to all (near) pairs."""
    node_count = len(edge_list.ids)
    edge_count = len(edge_list.values)
    undirected_count = np.unique(np.sort(edge_list.index, axis=0), axis=1).shape[1]
    # Two sensors that are linked both ways, or three in a ring, are a complete graph by coincidence.
    has_all_ordered_pairs = node_count > 2 and edge_count == node_count * (node_count - 1)
    has_all_pairs = node_count > 3 and undirected_count == node_count * (node_count - 1) // 2
    is_dense = edge_count > _MAX_LINKS_PER_NODE * node_count
    return not (
        edge_list.self_loop_mask.any() or has_all_ordered_pairs or has_all_pairs or is_dense
    )


def _select_edges(edge_list: EdgeList, sensors: list[str]) -> EdgeList:
    if edge_list.by_position:
        _check_node_count(len(edge_list.ids), sensors)
        return dataclasses.replace(edge_list, ids=sensors, by_position=False)
    index = find_indices(edge_list.ids, sensors)[edge_list.index]
    return dataclasses.replace(edge_list, ids=sensors, index=index).select_edges(
        (index >= 0).all(0)
    )


def _check_node_count(node_count: int, sensors: Sequence[str]) -> None:
    if node_count != len(sensors):
        raise DataError(
            f"A matrix without ids is matched by position, but it has {node_count} rows for "
            f"{len(sensors)} sensors. Add ids with pd.DataFrame(matrix, index=ids, columns=ids)."
        )

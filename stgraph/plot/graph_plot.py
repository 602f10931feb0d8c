"""The plot of a sensor graph."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import ScalarFormatter

from stgraph.data.graph import Graph
from stgraph.data.signal import Signal
from stgraph.forecasting.forecaster import Forecaster
from stgraph.plot.axes_setup import prepare_axes
from stgraph.plot.node_labels import draw_node_labels
from stgraph.utils.identifiers import find_indices

_MAX_LABELED_NODES = 40
_ARROW_GAP = 0.008  # A fraction of the plotted extent; about the diameter of a node marker.


def graph(
    source: Signal | Forecaster | Graph | pd.DataFrame,
    edges: pd.DataFrame | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the edges of a graph as arrows from source to target.

    Nodes are positioned by their coordinates, by their grid cells, or else by a force-directed
    layout. They are labeled if there are at most 40. The opacity of an arrow increases with its
    weight, and self-loops are omitted.

    Args:
        source: A `Signal`, a `Graph` or an edge table to plot its edges, or a fitted `Forecaster`
            to plot its learned edges. Of a time-varying graph, the last state is plotted.
        edges: A `source, target, weight` table that replaces the edges of `source`.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = sg.plot.graph(sg.simulate(sensors=4, days=1, freq="h"))
        >>> [label.get_text() for label in ax.texts]
        ['s0', 's1', 's2', 's3']
    """
    if isinstance(source, pd.DataFrame):
        source = Graph.from_edges(source)
    input_graph, coordinates, grid = _get_spatial_fields(source)
    if input_graph.times is not None:
        input_graph = input_graph.at(input_graph.times[-1])
    title = "Graph"
    if edges is None and isinstance(source, Forecaster):
        title = "Learned graph"
        edges = source.learned_graph()
    elif edges is None:
        edges = input_graph.to_frame()
    edges = edges[edges.source != edges.target]
    sensors = input_graph.sensors

    ax = prepare_axes(ax, title, figsize=(7.5, 6.5))
    if coordinates is not None:
        positions = coordinates[:, ::-1]
        _format_map_axes(ax, mean_latitude=coordinates[:, 0].mean())
    elif grid is not None:
        positions = grid[:, ::-1]
        ax.set(xlabel="column", ylabel="row", aspect=1)
    else:
        positions = _compute_spring_layout(sensors, edges)
        ax.set_axis_off()

    if len(edges):
        source_positions = positions[find_indices(edges.source, sensors)]
        target_positions = positions[find_indices(edges.target, sensors)]
        _draw_arrows(ax, source_positions, target_positions, edges.weight.to_numpy())
    has_labels = len(positions) <= _MAX_LABELED_NODES
    marker_area = 14 if has_labels else 5
    markers = ax.scatter(positions[:, 0], positions[:, 1], s=marker_area, color="0.2", zorder=3)
    if has_labels:
        draw_node_labels(ax, sensors, markers)
    return ax


def _get_spatial_fields(
    source: Signal | Forecaster | Graph,
) -> tuple[Graph, np.ndarray | None, np.ndarray | None]:
    """Return the graph, the `(lat, lon)` coordinates and the `(row, col)` grid of `source`."""
    if isinstance(source, Graph):
        return source, None, None
    fields = source._model.schema if isinstance(source, Forecaster) else source
    return fields.graph or Graph(fields.sensors, []), fields.coordinates, fields.grid


def _format_map_axes(ax: Axes, mean_latitude: float) -> None:
    ax.set(xlabel="longitude", ylabel="latitude")
    ax.set_aspect(1 / np.cos(np.radians(mean_latitude)), adjustable="datalim")
    ax.xaxis.set_major_formatter(ScalarFormatter(useOffset=False))
    ax.yaxis.set_major_formatter(ScalarFormatter(useOffset=False))
    ax.locator_params(nbins=5)  # Tick labels without an offset are long.


def _compute_spring_layout(sensors: Sequence[str], edges: pd.DataFrame) -> np.ndarray:
    import networkx as nx

    positions = nx.spring_layout(Graph.from_edges(edges).select(sensors).to_networkx(), seed=0)
    return np.array([positions[sensor] for sensor in sensors])


def _draw_arrows(ax: Axes, start: np.ndarray, end: np.ndarray, weight: np.ndarray) -> None:
    """Draw arrows that end just before the marker of their target."""
    vectors = (end - start).T
    length = np.hypot(*vectors)
    gap = _ARROW_GAP * np.ptp(np.r_[start, end], axis=0).max()
    length_scale = length / (length + (gap or 1))
    opacity = (weight / (weight.max() or 1)) ** 2
    ax.quiver(
        *start.T,
        *(vectors * length_scale),
        color=to_rgba_array(["C0"] * len(weight), alpha=opacity),
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.003,
    )

"""The spatial fields of a `Signal`: its graph, grid cells, coordinates and static features."""

from typing import Any

from stgraph.data import graph_builders
from stgraph.data.graph import Graph, GraphLike, ImpliedGraph
from stgraph.io.raw_table import Table
from stgraph.io.tables import sensor_tables


def read_spatial_fields(
    sensors: list[str],
    graph: "GraphLike | None" = None,
    grid: "Table | None" = None,
    coordinates: "Table | None" = None,
    static: "Table | None" = None,
) -> dict[str, Any]:
    """Read the tables in the order of `sensors`, and return them as keyword arguments of `Signal`.

    Without `graph`, a graph is derived from `grid`, or else from `coordinates`.
    """
    fields: dict[str, Any] = {}
    if grid is not None:
        grid_cells = sensor_tables.read_grid_cells(grid, sensors)
        fields["grid"] = sensor_tables.select_sensor_rows(sensors, grid_cells, "grid")
    if coordinates is not None:
        locations = sensor_tables.read_coordinates(coordinates, sensors)
        fields["coordinates"] = sensor_tables.select_sensor_rows(sensors, locations, "coordinates")
    if static is not None:
        fields["static"] = sensor_tables.read_static(static, sensors)
    if graph is not None:
        fields["graph"] = Graph.from_edges(graph).matched(sensors)
    elif grid is not None:
        fields["graph"] = ImpliedGraph(sensors, graph_builders.build_grid_edges(fields["grid"]))
    elif coordinates is not None:
        edge_index, edge_weight = graph_builders.build_proximity_edges(
            fields["coordinates"], graph_builders.DEFAULT_NEIGHBOR_COUNT, radius_km=None
        )
        fields["graph"] = ImpliedGraph(sensors, edge_index, edge_weight)
    return fields

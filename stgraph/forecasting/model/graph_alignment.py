"""Selection of the graph and the features that a model uses for a signal."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_dense_batch, to_undirected

from stgraph.data.features import encode_features
from stgraph.data.graph import Graph, ImpliedGraph
from stgraph.data.signal import Signal
from stgraph.data.windows.topology import Topology
from stgraph.forecasting.model.schema import Schema
from stgraph.utils.identifiers import find_indices

_NEIGHBOR_COUNT = 16


def build_topology(schema: Schema, signal: Signal, span: range) -> Topology:
    """Return the graph and the encoded features for the steps `span` of an aligned signal."""
    graph = select_graph(schema, signal)
    edge_weight, state_indices = _select_edge_weights(graph, signal.times[span.start : span.stop])
    edge_attr = encode_features(select_edge_features(schema, graph), schema.edge_features)
    static = encode_features(select_static_features(schema, signal), schema.static)
    return Topology(graph.edge_index, edge_weight, edge_attr, static, state_indices)


def select_graph(schema: Schema, signal: Signal) -> Graph:
    """Return the signal's explicit graph if the model uses one, or else the fitted graph."""
    if schema.graph.num_edges and not isinstance(signal.graph, ImpliedGraph | None):
        return signal.graph.select(schema.nodes)
    return schema.graph


def select_static_features(schema: Schema, signal: Signal) -> pd.DataFrame:
    """Return the signal's static features in node order, or else the fitted ones."""
    if signal.static is None:
        return schema.static
    return signal.static.iloc[find_indices(schema.nodes, signal.sensors)]


def select_edge_features(schema: Schema, graph: Graph) -> pd.DataFrame:
    """Return the edge features of `graph`, or else those that its edges had in fitting."""
    if not schema.edge_features.shape[1]:
        return pd.DataFrame(index=pd.RangeIndex(graph.num_edges))
    if graph.edge_columns is not None:
        return graph.edge_columns
    fitted_features = schema.edge_features.set_axis(_make_endpoint_index(schema.graph))
    return fitted_features.reindex(_make_endpoint_index(graph))


def list_neighbors(graph: Graph) -> Tensor:
    """Return `Spec.neighbors`. An edge of a dynamic graph counts with its mean weight."""
    node_count = graph.num_nodes
    nodes = torch.arange(node_count)[:, None]
    weight = torch.atleast_2d(graph.edge_weight).abs().mean(0)
    edges = remove_self_loops(graph.edge_index[:, weight > 0], weight[weight > 0])
    (target, source), weight = to_undirected(*edges, node_count, reduce="max")
    order = weight.argsort(descending=True, stable=True)
    order = order[target[order].argsort(stable=True)]
    neighbors, is_edge = to_dense_batch(
        source[order], target[order], max_num_nodes=_NEIGHBOR_COUNT, batch_size=node_count
    )
    return neighbors.where(is_edge, nodes)


def replace_incident_edges(graph: Graph, source: Graph, node_mask: Tensor) -> Graph:
    """Replace the edges of `graph` at the masked nodes by those of `source`.

    Both graphs have the same sensors. A dynamic `source` provides its weights at the times of
    `graph`, or its last weights if `graph` is static.
    """
    if not node_mask.any():
        return graph
    selections = [
        (graph, ~node_mask[graph.edge_index].any(0)),
        (source, node_mask[source.edge_index].any(0)),
    ]
    edge_columns = None
    if graph.edge_columns is not None:
        tables = [
            pd.DataFrame(item.edge_columns, range(item.num_edges))[edge_mask.numpy()]
            for item, edge_mask in selections
        ]
        edge_columns = pd.concat(tables, ignore_index=True)[list(graph.edge_columns)]
    edge_index = torch.cat([item.edge_index[:, edge_mask] for item, edge_mask in selections], dim=1)
    weights = [_sample_weights(item, graph.times)[..., edge_mask] for item, edge_mask in selections]
    edge_weight = torch.cat(weights, dim=-1)
    return Graph(
        graph.sensors, edge_index, edge_weight, edge_columns=edge_columns, times=graph.times
    )


def _sample_weights(graph: Graph, times: pd.Index | None) -> Tensor:
    """Return the weights at `times` as `[time, edge]`, or without `times` the last ones."""
    if times is None:
        return graph.edge_weight if graph.times is None else graph.edge_weight[-1]
    edge_weight, state_indices = _select_edge_weights(graph, times)
    return (
        edge_weight.expand(len(times), -1) if state_indices is None else edge_weight[state_indices]
    )


def _select_edge_weights(graph: Graph, times: pd.Index) -> tuple[Tensor, Tensor | None]:
    """For a dynamic graph, return only the states that `times` use, and the index for each time."""
    if graph.times is None:
        return graph.edge_weight, None
    states, indices = map(torch.from_numpy, np.unique(graph.states(times), return_inverse=True))
    return graph.edge_weight[states] * (states >= 0)[:, None], indices


def _make_endpoint_index(graph: Graph) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(graph.edge_index.numpy())

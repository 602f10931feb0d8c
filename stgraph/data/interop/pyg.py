"""Conversion between `Graph` and PyG's `Data`."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.exceptions import DataError

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from stgraph.data.graph import Graph


def to_pyg_data(graph: "Graph") -> "Data":
    """Copy a static graph into a `Data` object."""
    from torch_geometric.data import Data

    data = Data(edge_index=graph.edge_index.clone(), num_nodes=graph.num_nodes)
    data.edge_weight = graph.edge_weight.clone()
    if not graph.by_position:
        data.sensors = list(graph.sensors)
    if graph.edge_columns is not None:
        numeric_columns = graph.edge_columns.select_dtypes(["number", "bool"])
        if numeric_columns.shape[1]:
            data.edge_attr = torch.tensor(numeric_columns.to_numpy("f4"))
            # PyG would treat a bare list as a node attribute.
            data.feature_names = {"edge_attr": list(numeric_columns)}
    return data


def extract_graph_arguments(data: "Data", sensors: Iterable[Hashable] | None) -> dict[str, Any]:
    """Return the keyword arguments of the `Graph` that `data` describes."""
    if getattr(data, "edge_index", None) is None:
        raise DataError(
            f"data must be a homogeneous graph, but this {type(data).__name__} has no edge_index."
        )
    ids = getattr(data, "sensors", None) if sensors is None else list(sensors)
    if ids is not None and "num_nodes" in data and len(ids) != data.num_nodes:
        raise DataError(f"The graph has {data.num_nodes} nodes, but sensors has {len(ids)} ids.")
    edge_index = _to_numpy(data.edge_index)
    edge_weight = None if data.edge_weight is None else _to_numpy(data.edge_weight)
    edge_attr = None if data.edge_attr is None else _to_numpy(data.edge_attr)
    if edge_weight is None and edge_attr is not None and edge_attr.ndim == 1:
        edge_weight = edge_attr
        edge_attr = None
    feature_names = getattr(data, "feature_names", {}).get("edge_attr")
    return {
        "sensors": range(data.num_nodes) if ids is None else ids,
        "edge_index": edge_index,
        "edge_weight": _validate_edge_weight(edge_weight, edge_index.shape[1]),
        "edge_columns": None if edge_attr is None else _to_feature_table(edge_attr, feature_names),
        "by_position": ids is None,
    }


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _validate_edge_weight(edge_weight: np.ndarray | None, edge_count: int) -> np.ndarray | None:
    """Allow for PyG transforms that change the edges without updating their weights."""
    if edge_weight is not None and len(edge_weight) == edge_count:
        return edge_weight.ravel()
    if edge_weight is None or (edge_weight == 1).all():
        return None
    raise DataError(
        f"The graph has {edge_count} edges but {len(edge_weight)} weights, as after a transform "
        "that ignores edge_weight. Recompute edge_weight, or delete it for uniform weights."
    )


def _to_feature_table(edge_attr: np.ndarray, names: list[str] | None) -> pd.DataFrame:
    if edge_attr.ndim == 1:
        edge_attr = edge_attr[:, None]
    if names is None or len(names) != edge_attr.shape[1]:
        names = [f"feature {index}" for index in range(edge_attr.shape[1])]
    return pd.DataFrame(edge_attr.astype("f8"), columns=names)

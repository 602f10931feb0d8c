"""A fitted network's input, attention and learned graph."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.graph import Graph
from stgraph.exceptions import UnsupportedOperationError
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_last_origin,
    get_windows,
    select_origins,
)
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.nn import Batch, TopKGraphLearner
from stgraph.nn.protocols import SupportsAdjacency, SupportsEdgeAttention, SupportsTemporalAttention
from stgraph.utils.time_grid import extend_times


@torch.no_grad()
def make_last_batch(data: PredictionInput, count: int) -> Batch:
    """Return the network's input for the last `count` origins whose horizons lie in the signal."""
    start = max(len(data.signal) - data.model.config.max_horizon - count + 1, 0)
    return data.model.make_batch(get_windows(data, select_origins(data, start, 1)))


@torch.no_grad()
def extract_learned_graph(model: ForecastModel) -> pd.DataFrame:
    """Return the edges of the first module that learns a graph, the strongest first."""
    edge_index, edge_weight = _find_learned_edges(model)
    table = Graph(model.schema.nodes, edge_index.cpu(), edge_weight.cpu()).to_frame()
    return table.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


def _find_learned_edges(model: ForecastModel) -> tuple[Tensor, Tensor]:
    module: Any
    for module in model.strategy.modules():
        if isinstance(module, TopKGraphLearner):
            return module()
        if issubclass(type(module), SupportsAdjacency):
            by_source = module.adjacency().fill_diagonal_(0).T
            return by_source.nonzero().T, by_source[by_source != 0]
    raise UnsupportedOperationError(
        f"This {model.config.name} learns no graph. mtgnn and gwnet do, and so does atgraph with "
        "its default preset."
    )


@torch.no_grad()
def extract_attention(data: PredictionInput) -> pd.DataFrame:
    """Return the attention weights of the forecast from the last origin."""
    model = data.model
    network: Any = model.networks[0]
    batch = model.make_batch(get_windows(data, get_last_origin(data)))
    if issubclass(type(network), SupportsEdgeAttention):
        return _to_edge_table(model.schema.nodes, *network.edge_attention(batch))
    if issubclass(type(network), SupportsTemporalAttention):
        return _to_time_matrix(data, network.attention(batch)[0].cpu().numpy())
    raise UnsupportedOperationError(
        f"{model.config.name} has no attention. atgraph, lstm-aed and rgst do."
    )


def _to_edge_table(nodes: list[str], edge_index: Tensor, weights: Tensor) -> pd.DataFrame:
    source, target = np.array(nodes)[edge_index.cpu().numpy()]
    weight = weights[0].mean(1).cpu().numpy()
    table = pd.DataFrame({"source": source, "target": target, "weight": weight})
    table = table.groupby(["target", "source"], as_index=False).sum()
    return table.loc[table.weight > 1e-12, ["source", "target", "weight"]].reset_index(drop=True)


def _to_time_matrix(data: PredictionInput, weights: np.ndarray) -> pd.DataFrame:
    """Label a decoder's attention by the steps ahead, and self-attention by the window's steps."""
    model = data.model
    window = model.layout.window
    times = extend_times(data.signal.times[-window:], model.config.max_horizon, data.signal.freq)
    if weights.shape[1] == window:
        query_times = times[np.array(model.strategy.submodels[0].spec.ahead) + window - 1]
    else:
        query_times = times[1:window]
    key_times = times[: weights.shape[1]]
    return pd.DataFrame(weights, query_times.rename("time"), key_times.rename("attends to"))

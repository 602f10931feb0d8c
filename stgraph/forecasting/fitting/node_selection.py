"""Selection of related nodes by their correlations in the training span."""

import itertools

import numpy as np
import torch
from torch import Tensor

from stgraph.data.graph_builders import find_top_k_products, normalize_columns

_LEADING_NODE_COUNT = 8
_LAG_COUNT = 3
_MIN_SAMPLE_STEPS = 256
_MAX_SAMPLE_STEPS = 8192
_MAX_PRODUCT_COUNT = 10**11  # sampled steps × pairs of nodes
_OUTLIER_FACTOR = 10.0  # mean absolute residuals, beyond which a residual is clipped


def find_leading_nodes(residuals: Tensor) -> Tensor:
    """Return `[node, k]`, the nodes whose innovations best predict each node's.

    An innovation is the residual of an AR(1) model of `residuals`, `[time, node]`. The correlation
    at lag 1 has twice the weight of those at lags 0 and 2.
    """
    step_count, node_count = residuals.shape
    affordable_count = max(_MIN_SAMPLE_STEPS, _MAX_PRODUCT_COUNT // node_count**2)
    sample_count = min(step_count - _LAG_COUNT, _MAX_SAMPLE_STEPS, affordable_count)
    steps = torch.linspace(_LAG_COUNT, step_count - 1, max(sample_count, 0)).long()
    limit = _OUTLIER_FACTOR * residuals[steps].abs().nanmean(0).nan_to_num()
    lagged = [residuals[steps - lag].clamp(-limit, limit) for lag in range(_LAG_COUNT + 1)]
    autocorrelation = (normalize_columns(lagged[0]) * normalize_columns(lagged[1])).sum(0)
    lag0, lag1, lag2 = (
        normalize_columns(current - autocorrelation * previous)
        for current, previous in itertools.pairwise(lagged)
    )
    return find_top_k_products(lag0, lag0 / 2 + lag1 + lag2 / 2, _LEADING_NODE_COUNT)[1]


def select_input_nodes(
    values: np.ndarray, target_indices: np.ndarray, lag: int, input_sensors: int | float
) -> np.ndarray:
    """Return the targets, and the sensors that correlate best with a target `lag` steps later.

    An integer `input_sensors` is a count per target, including itself. A float is a threshold.
    """
    series = torch.tensor(values[:, :, 0])
    correlation = normalize_columns(series[lag:, target_indices]).T @ normalize_columns(
        series[:-lag]
    )
    correlation[np.arange(len(target_indices)), target_indices] = torch.inf
    if isinstance(input_sensors, int):
        return correlation.topk(min(input_sensors, series.size(1))).indices.unique().numpy()
    return np.flatnonzero((correlation > input_sensors).any(0))

"""Regression of each series on the simultaneous values of the most correlated other series."""

import numpy as np
import torch
from torch import Tensor

from stgraph.data.graph_builders import find_top_k_products, normalize_columns
from stgraph.transforms.estimators.reweighting import (
    MAX_INPUT_RMS,
    compute_leverage_weights,
    solve_reweighted,
)
from stgraph.transforms.estimators.statistics import subsample_steps
from stgraph.utils import linalg
from stgraph.utils.jit import compile_lazily

_NEIGHBOR_COUNT = 24
_CHUNK_ELEMENTS = 2**22
# The ridge penalty is a fraction of the mean diagonal, plus the equivalent of a number of samples.
_RIDGE_FRACTION = 1e-3
_RIDGE_SAMPLE_COUNT = 150.0
_REWEIGHTING_COUNT = 2


def predict_from_neighbors(deviation: Tensor, filled: Tensor, lag: int) -> Tensor:
    """Predict each series by a robust regression on the series that correlate best with it.

    At a step where some neighbors have gaps, the regression on the remaining neighbors is used.

    Args:
        deviation: `[time, series]`, with a scale of about 1 and with NaN in its gaps.
        filled: `deviation` with estimates in its gaps, which provides the regressors for the fit.
        lag: The regression is fitted to differences over this many steps, because nonstationary
            levels correlate spuriously.

    Returns:
        `[time, series]`, without NaN.
    """
    step_count, series_count = deviation.shape
    if series_count == 1:
        return torch.zeros_like(deviation)
    steps = subsample_steps(torch.arange(step_count))
    lagged_steps = (steps - lag) % step_count
    regressors = (filled[steps] - filled[lagged_steps]).T.contiguous()
    targets = (deviation[steps] - deviation[lagged_steps]).T.contiguous()
    columns = normalize_columns(regressors.T.clamp(-MAX_INPUT_RMS, MAX_INPUT_RMS))
    _, neighbors = find_top_k_products(columns, columns, _NEIGHBOR_COUNT)
    values = deviation.T.contiguous().numpy()
    prediction = np.empty((series_count, step_count), "f4")
    chunk_size = max(1, _CHUNK_ELEMENTS // (len(steps) * _NEIGHBOR_COUNT))
    for chunk in torch.arange(series_count).split(chunk_size):
        coefficients, precision = _fit_regressions(regressors[neighbors[chunk]], targets[chunk])
        prediction[chunk] = _apply_regressions(
            values, neighbors[chunk].numpy(), coefficients.numpy(), precision.numpy()
        )
    return torch.from_numpy(prediction).T


def _fit_regressions(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return coefficients and precision matrices for `[series, neighbor, sample]` regressors."""
    observed_mask = y.isfinite().float()
    y = y.nan_to_num()

    def solve_ridge(weights: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        weighted_x = x * weights[:, None]
        gram = (weighted_x @ x.mT).double()
        relative_penalty = _RIDGE_FRACTION + _RIDGE_SAMPLE_COUNT / (weights.sum(1) + 1)
        penalty = gram.diagonal(dim1=1, dim2=2).mean(1) * relative_penalty
        ridge = (penalty[:, None, None] + 1e-9) * torch.eye(x.size(1))
        precision = linalg.invert_matrices(gram + ridge)
        coefficients = precision @ (weighted_x @ y[..., None]).double()
        return (coefficients, precision), (y - (coefficients.float().mT @ x)[:, 0]).abs()

    initial_weights = compute_leverage_weights(x, observed_mask, feature_dim=1)
    coefficients, precision = solve_reweighted(
        solve_ridge, initial_weights, observed_mask, _REWEIGHTING_COUNT, epsilon=1e-9
    )
    return coefficients[..., 0].contiguous(), precision.contiguous()


@compile_lazily
def _apply_regressions(
    values: np.ndarray, neighbors: np.ndarray, coefficients: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Predict `[series, time]`. Coefficients are recomputed when the missing neighbors change."""
    prediction = np.zeros((len(neighbors), values.shape[1]), np.float32)
    for series in range(len(neighbors)):
        is_missing = np.zeros(neighbors.shape[1], np.bool_)
        active_coefficients = coefficients[series]
        for step in range(values.shape[1]):
            has_changed = False
            for index, neighbor in enumerate(neighbors[series]):
                has_changed |= np.isnan(values[neighbor, step]) != is_missing[index]
                is_missing[index] = np.isnan(values[neighbor, step])
            if has_changed:
                active_coefficients = _remove_regressors(
                    coefficients[series], precision[series], np.flatnonzero(is_missing)
                )
            for index, neighbor in enumerate(neighbors[series]):
                if not is_missing[index]:
                    prediction[series, step] += active_coefficients[index] * values[neighbor, step]
    return prediction


@compile_lazily
def _remove_regressors(
    coefficients: np.ndarray, precision: np.ndarray, removed_indices: np.ndarray
) -> np.ndarray:
    """Return the coefficients of the regression without some regressors, by Gaussian elimination."""
    coefficients = coefficients.copy()
    pivot_rows = precision[removed_indices]
    for row, removed_index in enumerate(removed_indices):
        pivot_row = pivot_rows[row]
        factor = coefficients[removed_index] / pivot_row[removed_index]
        for column in range(len(coefficients)):
            coefficients[column] -= factor * pivot_row[column]
        for later_row in range(row + 1, len(removed_indices)):
            factor = pivot_rows[later_row, removed_index] / pivot_row[removed_index]
            for column in range(len(coefficients)):
                pivot_rows[later_row, column] -= factor * pivot_row[column]
    return coefficients

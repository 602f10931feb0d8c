"""Estimates for long gaps, in which only the other sensors show the level of the season."""

import torch
from torch import Tensor

from stgraph.transforms.estimators.statistics import subsample_steps
from stgraph.utils import linalg

_NEIGHBOR_COUNT = 12
_MIN_RELATIVE_COVERAGE = 0.5  # of a neighbor's readings in the gaps, relative to the best neighbor
_RIDGE_PENALTY = 0.05  # relative to the variance of a neighbor
_RIDGE_SAMPLE_COUNT = 20  # a further penalty, equivalent to this many samples without correlation


def measure_gap_depth(values: Tensor) -> Tensor:
    """Return `[time, series]`, the number of steps to the nearest value that is not NaN."""
    steps = torch.arange(len(values), dtype=torch.float32)[:, None]
    previous = steps.where(values.isfinite(), -torch.inf).cummax(0).values
    following = steps.where(values.isfinite(), torch.inf).flip(0).cummin(0).values.flip(0)
    return (steps - previous).minimum(following - steps)


def regress_levels(values: Tensor, filled: Tensor, gap_mask: Tensor) -> Tensor:
    """Predict each series with gaps by a ridge regression on the values of the most similar series.

    The values include the daily cycle, which relates two sensors even within one season.

    Args:
        values: `[time, series]`, with NaN in the gaps.
        filled: `values` with estimates in the gaps.
        gap_mask: The values to predict. Neighbors are chosen among the series observed there.

    Returns:
        `[time, series]`. It is NaN for a series without such gaps or without a neighbor.
    """
    prediction = torch.full_like(values, torch.nan)
    observed_mask = values.isfinite()
    for series in gap_mask.any(0).nonzero()[:, 0].tolist():
        steps = subsample_steps(observed_mask[:, series].nonzero()[:, 0])
        coverage = observed_mask[gap_mask[:, series]].float().mean(0)
        coverage *= observed_mask[steps].float().mean(0)
        candidates = (coverage > _MIN_RELATIVE_COVERAGE * coverage.max()).nonzero()[:, 0]
        if len(candidates):
            neighbors, mean, weights = _fit_ridge(
                filled[steps][:, candidates], values[steps, series]
            )
            prediction[:, series] = (filled[:, candidates[neighbors]] - mean) @ weights
    return prediction


def _fit_ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the columns of `x` that correlate best with `y`, their means, and their weights."""
    mean = x.mean(0)
    scale = x.std(0, correction=0)
    scale = scale.where(scale > 0, torch.inf)
    x = ((x - mean) / scale).nan_to_num()
    covariance = (y - y.mean()) @ x / len(x)
    columns = covariance.topk(min(_NEIGHBOR_COUNT, len(covariance))).indices
    x = x[:, columns].double()
    penalty = _RIDGE_PENALTY + _RIDGE_SAMPLE_COUNT / len(x)
    gram = x.T @ x / len(x) + penalty * torch.eye(len(columns))
    weights = linalg.solve_systems(gram, covariance[columns, None].double())[:, 0].float()
    return columns, mean[columns], weights / scale[columns]

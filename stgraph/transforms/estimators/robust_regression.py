"""Batched robust linear regression with hierarchical shrinkage."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.transforms.estimators.reweighting import (
    compute_huber_weights,
    compute_leverage_weights,
    solve_reweighted,
)
from stgraph.utils import linalg

_RIDGE_PENALTIES = (1e-4, 1.0, 10.0, 100.0, 1000.0, 1e4, 1e6)
_REWEIGHTING_COUNT = 1
_JITTER = 1e-6  # as a fraction of the mean diagonal, so that collinear features can be solved


class RobustRegression(nn.Module):
    """One linear map for each series, fitted with the Huber loss.

    Each map is shrunk toward the pooled map of all series, and that toward a prior. Both ridge
    penalties are selected on the last third of the samples.
    """

    weight: Tensor

    def __init__(self, series_count: int, feature_count: int, output_count: int):
        super().__init__()
        self.register_buffer("weight", torch.zeros(series_count, feature_count, output_count))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[sample, series, feature]` to `[sample, series, output]`."""
        return torch.bmm(x.transpose(0, 1).contiguous(), self.weight).transpose(0, 1)

    def fit(
        self, x: Tensor, y: Tensor, sample_weights: Tensor, prior: Tensor, robust: bool = True
    ) -> None:
        """Solve for `weight` by iteratively reweighted least squares.

        Args:
            x: `[sample, series, feature]`, in time order.
            y: `[sample, series, output]`.
            sample_weights: `[sample, series]`.
            prior: `[feature, output]`.
            robust: If false, minimize the squared error instead.
        """
        x, y, sample_weights = (
            tensor.transpose(0, 1).contiguous() for tensor in (x, y, sample_weights)
        )
        y = y - x @ prior
        split = 2 * x.size(1) // 3

        def solve_ridge(weights: Tensor) -> tuple[Tensor, Tensor]:
            tensors = x * weights[..., None], x, y
            train = _NormalEquations.from_samples(*(tensor[:, :split] for tensor in tensors))
            holdout = _NormalEquations.from_samples(*(tensor[:, split:] for tensor in tensors))
            solution = _solve_hierarchically(train, holdout).float()
            return solution, _compute_rms(y - x @ solution)

        base_weights = compute_leverage_weights(x, sample_weights, feature_dim=2)
        if robust:
            weights = compute_huber_weights(_compute_rms(y), base_weights)
            solution = solve_reweighted(solve_ridge, weights, base_weights, _REWEIGHTING_COUNT)
        else:
            solution, _ = solve_ridge(base_weights)
        self.weight = solution + prior


def _compute_rms(residuals: Tensor) -> Tensor:
    return residuals.square().mean(2).sqrt()


class _NormalEquations(NamedTuple):
    """`XᵀWX` and `XᵀWY` for each series, in float64."""

    gram: Tensor
    cross: Tensor

    @classmethod
    def from_samples(cls, weighted_x: Tensor, x: Tensor, y: Tensor) -> "_NormalEquations":
        return cls((weighted_x.mT @ x).double(), (weighted_x.mT @ y).double())

    def pool_series(self) -> "_NormalEquations":
        return _NormalEquations(self.gram.sum(0, keepdim=True), self.cross.sum(0, keepdim=True))

    def solve_ridge(self, center: Tensor, penalty: float) -> Tensor:
        """Return the solution that is shrunk toward `center`."""
        jitter = _JITTER * self.gram.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
        ridge = (penalty + jitter) * torch.eye(self.gram.size(1))
        return center + linalg.solve_systems(self.gram + ridge, self.cross - self.gram @ center)

    def compute_squared_error(self, solution: Tensor) -> float:
        """Return the weighted squared error, up to a constant that is independent of `solution`."""
        return float((solution * (self.gram @ solution - 2 * self.cross)).sum())


def _solve_hierarchically(train: _NormalEquations, holdout: _NormalEquations) -> Tensor:
    """For the pooled level and then each series, select a penalty and refit on all samples."""
    combined = _NormalEquations(train.gram + holdout.gram, train.cross + holdout.cross)
    levels = (train.pool_series(), combined.pool_series()), (train, combined)
    train_solution = solution = torch.zeros_like(combined.cross[:1])
    for level_train, level_combined in levels:
        candidates = {
            penalty: level_train.solve_ridge(train_solution, penalty)
            for penalty in _RIDGE_PENALTIES
        }
        best_penalty = min(
            candidates, key=lambda penalty: holdout.compute_squared_error(candidates[penalty])
        )
        train_solution = candidates[best_penalty]
        solution = level_combined.solve_ridge(solution, best_penalty)
    return solution

"""Iteratively reweighted least squares (IRLS), and the sample weights that make it robust."""

from collections.abc import Callable

from torch import Tensor

MAX_INPUT_RMS = 5.0  # a sample with larger features is downweighted, or it would set the slope


def compute_leverage_weights(x: Tensor, weights: Tensor, feature_dim: int) -> Tensor:
    """Reduce `weights` where the root mean square of a sample's features exceeds `MAX_INPUT_RMS`."""
    return weights / (x.square().mean(feature_dim) / MAX_INPUT_RMS**2).clamp_min(1)


def compute_huber_weights(
    error: Tensor,
    weights: Tensor,
    sample_dim: int = 1,
    threshold: float = 0.5,
    epsilon: float = 1e-6,
) -> Tensor:
    """Reduce `weights` in proportion where `error` exceeds `threshold` times its weighted mean.

    Args:
        error: The absolute error of each sample.
        weights: The base weight of each sample, 0 for a gap.
        sample_dim: The dimension over which the mean is taken.
        threshold: The end of the quadratic range of the Huber loss, in mean errors.
        epsilon: A lower bound on that range, for series that are fitted exactly.
    """
    total_weight = weights.sum(sample_dim, keepdim=True).clamp_min(1e-6)
    mean_error = (error * weights).sum(sample_dim, keepdim=True) / total_weight
    return weights / (error / (threshold * mean_error + epsilon)).clamp_min(1)


def solve_reweighted[Solution](
    solve: Callable[[Tensor], tuple[Solution, Tensor]],
    initial_weights: Tensor,
    base_weights: Tensor,
    reweighting_count: int,
    epsilon: float = 1e-6,
) -> Solution:
    """Minimize the Huber loss by a sequence of weighted least-squares problems.

    Args:
        solve: Maps sample weights to a solution and to its absolute errors. Weights and errors are
            `[series, sample]`.
        initial_weights: The weights of the first problem.
        base_weights: The weights that later problems multiply by their Huber weights.
        reweighting_count: The number of problems after the first.
        epsilon: See `compute_huber_weights`.
    """
    solution, error = solve(initial_weights)
    for _ in range(reweighting_count):
        solution, error = solve(compute_huber_weights(error, base_weights, epsilon=epsilon))
    return solution

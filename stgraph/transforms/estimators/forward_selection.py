"""Robust forward selection of the significant effects of covariates."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.utils import linalg

_MAX_TERM_COUNT = 8
_MIN_SQUARED_T = 14.0  # plus twice the logarithm of the number of candidates
_HUBER_THRESHOLD = 2.0  # in standard deviations
_MAD_TO_STD = 1.5
_MAX_STD_RATIO = 4.0  # to the mean absolute error
_MIN_RELATIVE_STD = 0.01  # of the mean absolute target, for series that are fitted exactly
_REWEIGHTING_COUNT = 2
_BLOCK_COUNT = 64  # of consecutive samples, whose sums reveal the autocorrelation of the errors
_PREFERENCE = 4.0  # the squared t statistic by which the less plausible form must fit better
_MIN_SKEW = 0.9  # of a feature that deviates from 0 in only one direction
_JITTER = 1e-6


class _Fit(NamedTuple):
    """A Huber regression for each series. The last two fields are `[series, sample]`."""

    coefficients: Tensor
    std: Tensor
    residuals: Tensor
    weights: Tensor


def select_effects(values: Tensor, levels: Tensor, features: Tensor) -> Tensor:
    """Regress differences of `values` on those of `levels` and of the significant candidates.

    Each feature gives two candidates: itself, and its product with the level. The one that reduces
    the Huber loss most is added while its t statistic is significant. Nothing is shrunk, so an effect
    that occurred only twice keeps its size.

    Args:
        values: `[2, series, sample]`. The second of each pair is subtracted from the first.
        levels: `[2, series, sample]`, the expected values without any effect.
        features: `[2, series or 1, sample, feature]`, 0 for the typical value.

    Returns:
        `[2, series, feature]`, the additive and the multiplicative coefficients.
    """
    y = values[0] - values[1]
    mask = y.isfinite().float()
    y = y.nan_to_num()
    series = torch.arange(len(y))
    feature_count = features.size(3)
    threshold = _MIN_SQUARED_T + 2 * math.log(2 * feature_count)
    scorer = _CandidateScorer(levels, features)
    x = (levels[0] - levels[1])[..., None]
    fit = _fit_huber(x, y, mask, _compute_huber_weights(x.new_ones(len(y), 1), x, y, mask).weights)
    is_candidate = torch.ones(len(y), 2 * feature_count, dtype=torch.bool)
    selected = []
    for _ in range(_MAX_TERM_COUNT):
        score, index = (scorer.compute_scores(fit, threshold) * is_candidate).max(1)
        if not score.any():
            break
        is_candidate[series, index] = False
        column = scorer.build_column(index) * (score > 0)[:, None]
        x = torch.cat([x, column[..., None]], dim=2)
        new_fit = _fit_huber(x, y, mask, fit.weights)
        is_significant = _compute_last_squared_t(x, new_fit) > threshold
        x[~is_significant, :, -1] = 0
        fit = fit._replace(coefficients=torch.nn.functional.pad(fit.coefficients, (0, 1)))
        fit = _Fit(*(new.where(is_significant[:, None], old) for new, old in zip(new_fit, fit)))
        selected.append(index)
    coefficients = y.new_zeros(len(y), 2 * feature_count)
    if selected:
        coefficients.scatter_add_(1, torch.stack(selected, dim=1), fit.coefficients[:, 1:])
    return coefficients.unflatten(1, (2, -1)).transpose(0, 1)


class _CandidateScorer:
    """Scores all candidates by matrix products, without building the column of each series."""

    def __init__(self, levels: Tensor, features: Tensor):
        self.levels = levels
        self.features = features
        self.differences = features[0] - features[1]
        self.squared_differences = self.differences.square()
        self.products = self.differences * features[1]
        self.squares = features[1].square()
        self.skew = (features[0].sum(1) / features[0].abs().sum(1)).nan_to_num()

    def compute_scores(self, fit: _Fit, threshold: float) -> Tensor:
        """Return `[series, 2 × feature]`, about the squared t statistic, or 0 below `threshold`."""

        def sum_samples(weights: Tensor, features: Tensor) -> Tensor:
            return torch.einsum("ns,nsf->nf", weights, features)

        # A multiplicative column is `level * difference + level_change * features[1]`.
        level = self.levels[0]
        level_change = level - self.levels[1]
        gradient = fit.weights * fit.residuals / fit.std
        additive = sum_samples(gradient, self.differences)
        relative = sum_samples(gradient * level, self.differences)
        relative += sum_samples(gradient * level_change, self.features[1])
        additive_norm = sum_samples(fit.weights, self.squared_differences)
        relative_norm = sum_samples(fit.weights * level.square(), self.squared_differences)
        relative_norm += sum_samples(2 * fit.weights * level * level_change, self.products)
        relative_norm += sum_samples(fit.weights * level_change.square(), self.squares)
        scores = torch.cat([additive**2 / additive_norm, relative**2 / relative_norm], dim=1)
        scores = scores.nan_to_num(0, 0, 0)
        # At a constant level both forms fit. A closure stays one at any level, and for other
        # effects a factor would amplify the error of the level.
        is_reduction = additive.sign() * self.skew < -_MIN_SKEW
        preference = _PREFERENCE * torch.cat([~is_reduction, is_reduction], dim=1)
        return (scores + preference) * (scores > threshold)

    def build_column(self, index: Tensor) -> Tensor:
        """Return `[series, sample]`, the candidate `index` of each series."""
        feature_count = self.features.size(3)
        features = self.features.expand(-1, len(index), -1, -1).mT
        pair = features[:, torch.arange(len(index)), index % feature_count]
        pair = pair * self.levels.where((index >= feature_count)[:, None], 1)
        return pair[0] - pair[1]


def _fit_huber(x: Tensor, y: Tensor, mask: Tensor, weights: Tensor) -> _Fit:
    """Run iteratively reweighted least squares from `weights`."""
    for _ in range(_REWEIGHTING_COUNT):
        weighted_x = x * weights[..., None]
        cross = (weighted_x.mT @ y[..., None]).double()
        coefficients = (_invert_gram(weighted_x, x) @ cross)[..., 0].float()
        fit = _compute_huber_weights(coefficients, x, y, mask)
        weights = fit.weights
    return fit


def _compute_huber_weights(coefficients: Tensor, x: Tensor, y: Tensor, mask: Tensor) -> _Fit:
    residuals = (y - (x @ coefficients[..., None])[..., 0]) * mask
    error = residuals.abs()
    # Differences that are exactly 0, as at night, say nothing about the noise.
    is_informative = (mask > 0) & (y != 0)
    std = _MAD_TO_STD * error.where(is_informative, torch.nan).nanmedian(1, True).values
    # Without noise, only the effects cause differences.
    mean_error = error.sum(1, True) / mask.sum(1, True)
    min_std = _MIN_RELATIVE_STD * y.abs().mean(1, True)
    std = std.minimum(_MAX_STD_RATIO * mean_error).nan_to_num().maximum(min_std) + 1e-12
    return _Fit(
        coefficients, std, residuals, mask / (error / (_HUBER_THRESHOLD * std)).clamp_min(1)
    )


def _invert_gram(weighted_x: Tensor, x: Tensor) -> Tensor:
    """Return the inverse of `XᵀWX` in float64. The entries of a column of zeros are 0."""
    gram = (weighted_x.mT @ x).double()
    scale = gram.diagonal(dim1=1, dim2=2).rsqrt().nan_to_num(0, 0, 0)
    scales = scale[:, None] * scale[..., None]
    return linalg.invert_matrices(gram * scales + _JITTER * torch.eye(x.size(2))) * scales


def _compute_last_squared_t(x: Tensor, fit: _Fit) -> Tensor:
    """Return the squared t statistic of the last coefficient, allowing for autocorrelation."""
    weighted_x = x * fit.weights[..., None]
    last_row = _invert_gram(weighted_x, x)[:, -1].float()
    influence = (weighted_x @ last_row[..., None])[..., 0] * fit.residuals
    blocks = torch.arange(x.size(1)) * _BLOCK_COUNT // x.size(1)
    block_sums = influence.new_zeros(len(x), _BLOCK_COUNT).index_add_(1, blocks, influence)
    inflation = (block_sums.square().sum(1) / influence.square().sum(1)).nan_to_num(1).clamp_min(1)
    variance = last_row[:, -1] * fit.std[:, 0].square() * inflation
    return (fit.coefficients[:, -1].square() / variance).nan_to_num()

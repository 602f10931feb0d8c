"""Regressions of the differences of a series on those of its known covariates.

A nonstationary level correlates spuriously with any nonstationary covariate, and its differences do
not. The seasonal profile is a further regressor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from stgraph.data.windows.window import KnownValues
from stgraph.transforms.estimators.forward_selection import select_effects
from stgraph.transforms.estimators.robust_regression import RobustRegression
from stgraph.transforms.known_features import InputLimits, count_channels, encode_values

_MAX_SAMPLE_STEPS = 4096
_MAX_RARE_STEPS = 1024  # that are added to an even sample
_MAX_LAGGED_CATEGORIES = 32  # a covariate with more has no lagged effects
_LEVEL_HALF_WIDTH = 7  # in multiples of the lag of the differences
_SOLVER_MATRIX_COUNT = 4  # feature × feature matrices that the ridge solver holds for each series
_SELECTED_COLUMN_COUNT = 10  # that the forward selection holds for each series
_CHUNK_ELEMENTS = 2**22


def fit_significant_effects(
    values: Tensor,
    levels: Tensor,
    covariates: Sequence[tuple[KnownValues, InputLimits]],
    lags: list[int],
    difference_lag: int,
) -> Tensor:
    """Select the significant effects at any of `lags`, and estimate them without shrinkage.

    Args:
        values: `[time, node, target]`.
        levels: `[time, node, target]`, the expected values without any effect.
        covariates: The known covariates of a window of the same steps.
        lags: The lags at which a covariate may act, in ascending order.
        difference_lag: The number of steps over which differences are taken.

    Returns:
        `[2, lag, node, target, channel]`, the additive and the multiplicative coefficients.
    """
    step_count, node_count, target_count = values.shape
    steps = _sample_steps(step_count, difference_lag)
    rare_steps = _find_rare_steps([known for known, _ in covariates], lags, difference_lag)
    steps = torch.cat([steps, rare_steps[rare_steps < step_count]]).unique()
    step_pairs = torch.stack([steps, steps - difference_lag])
    lag_counts = [
        1 if known.category_count > _MAX_LAGGED_CATEGORIES else len(lags) for known, _ in covariates
    ]
    widths = [count_channels(known) for known, _ in covariates]
    feature_counts = [lag_count * width for lag_count, width in zip(lag_counts, widths)]
    is_shared = all(known.values.size(2) == 1 for known, _ in covariates)

    def build_features(nodes: Tensor) -> Tensor:
        """Return `[2, series or 1, sample, feature]`."""
        groups = []
        for (known, limits), lag_count in zip(covariates, lag_counts):
            table = known.values[0]
            if not is_shared:
                table = table.expand(-1, node_count, -1)[:, nodes].repeat_interleave(
                    target_count, 1
                )
            indices = step_pairs[..., None] + lags[-1] - torch.tensor(lags[:lag_count])
            lagged = table[indices].permute(0, 3, 1, 2, 4)
            groups.append(encode_values(lagged, known.category_count, limits).flatten(3))
        return torch.cat(groups, dim=3)

    column_count = _SELECTED_COLUMN_COUNT + (0 if is_shared else sum(feature_counts))
    chunk_size = max(1, _CHUNK_ELEMENTS // (target_count * len(steps) * column_count))
    chunks = []
    for nodes in torch.arange(node_count).split(chunk_size):
        index = step_pairs[..., None], nodes
        scale = values[index][0].abs().nanmean(0).flatten().nan_to_num() + 1e-12
        value_pairs, level_pairs = (
            (x[index].flatten(2) / scale).mT.contiguous() for x in (values, levels)
        )
        additive, relative = select_effects(value_pairs, level_pairs, build_features(nodes))
        chunks.append(torch.stack([additive * scale[:, None], relative]))
    coefficients = torch.cat(chunks, dim=1).unflatten(1, (node_count, target_count))
    weight = torch.zeros(2, len(lags), node_count, target_count, sum(widths))
    for source, target in zip(coefficients.split(feature_counts, 3), weight.split(widths, 4)):
        by_lag = source.unflatten(3, (-1, target.size(4))).movedim(3, 1)
        target[:, : by_lag.size(1)] = by_lag
    return weight


def fit_shrunken_effects(
    values: Tensor, profile: Tensor, covariates: list[Tensor], medians: Tensor, difference_lag: int
) -> Tensor:
    """Estimate the effects of all covariates without a lag, shrunk toward those of all series.

    Args:
        values: `[time, node, target]`.
        profile: `[time, node, target]`, their seasonal profile.
        covariates: Each `[time, node or 1, channel]`.
        medians: `[channel]`, the values that have no effect.
        difference_lag: The number of steps over which differences are taken.

    Returns:
        `[2, node, target, channel]`, the additive and the multiplicative coefficients.
    """
    step_count, node_count, target_count = values.shape
    steps = _sample_steps(step_count, difference_lag)
    step_pairs = torch.stack([steps, steps - difference_lag])
    feature_count = 1 + 2 * len(medians)
    row_count = max(len(steps), _SOLVER_MATRIX_COUNT * feature_count)
    chunk_size = max(1, _CHUNK_ELEMENTS // (target_count * feature_count * row_count))
    covariates = [covariate.expand(-1, node_count, -1) for covariate in covariates]
    weights = []
    for nodes in torch.arange(node_count).split(chunk_size):
        index = step_pairs[..., None], nodes
        u = torch.cat([covariate[index] for covariate in covariates], dim=3).nan_to_num()
        weights.append(_fit_ridge(values[index], profile[index], u - medians))
    return torch.cat(weights, dim=1)


def estimate_local_levels(values: Tensor, profile: Tensor, difference_lag: int) -> Tensor:
    """Add to `profile` the moving average of the deviations of `values` from it."""
    deviations = values - profile
    steps = torch.arange(len(values))
    half_width = _LEVEL_HALF_WIDTH * difference_lag
    start = (steps - half_width).clamp_min(0)
    stop = (steps + half_width).clamp_max(len(values) - 1)
    total, count = (
        x.cumsum(0, dtype=torch.float64) for x in (deviations.nan_to_num(), deviations.isfinite())
    )
    means = (total[stop] - total[start]) / (count[stop] - count[start]).clamp_min(1)
    return profile + means.float()


def _sample_steps(step_count: int, difference_lag: int) -> Tensor:
    """Return evenly spaced steps that have a difference."""
    sample_count = min(step_count - difference_lag, _MAX_SAMPLE_STEPS)
    return torch.linspace(difference_lag, step_count - 1, sample_count).long()


def _find_rare_steps(covariates: list[KnownValues], lags: list[int], difference_lag: int) -> Tensor:
    """Return the steps with the highest leverage, which an even sample would miss."""
    leverages = []
    for known in covariates:
        values = known.values[0, lags[-1] :, :, 0]
        if known.category_count:  # the inverse frequency of each step's category
            codes = values.nan_to_num(-1).long().clamp_min(-1) + 1
            values = codes.flatten().bincount().reciprocal()[codes]
        changes = (values[difference_lag:] - values[:-difference_lag]).nan_to_num().square()
        leverages.append((changes / changes.sum(0)).nan_to_num().mean(1))
    leverage = torch.stack(leverages).amax(0)
    indices = leverage.topk(min(_MAX_RARE_STEPS // len(lags), len(leverage))).indices
    return (indices[:, None] + difference_lag + torch.tensor(lags)).flatten()


def _fit_ridge(values: Tensor, profile: Tensor, u: Tensor) -> Tensor:
    """Regress the differences of `[2, sample, node, target or channel]` pairs."""
    difference = values[0] - values[1]
    scale = difference.abs().nanmean(0).nan_to_num() + 1e-12
    level = profile.abs().mean((0, 1)) + 1e-12
    u = u[:, :, :, None].expand(*values.shape, -1)
    features = torch.cat([(profile / scale)[..., None], u, u * (profile / level)[..., None]], dim=4)
    x = (features[0] - features[1]).flatten(1, 2)
    y = (difference / scale).flatten(1)
    regression = RobustRegression(x.size(1), x.size(2), output_count=1)
    profile_only_prior = torch.eye(x.size(2), 1)
    regression.fit(x, y.nan_to_num()[..., None], y.isfinite().float(), profile_only_prior)
    additive, relative = regression.weight[:, 1:, 0].unflatten(0, scale.shape).chunk(2, dim=2)
    return torch.stack([additive * scale[..., None], relative * (scale / level)[..., None]])

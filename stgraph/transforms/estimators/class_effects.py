"""Estimation of the effects of classes of days, of which most have none."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

NO_CLASS = 0  # the class of a day that a scheme does not classify
_MAX_ROUND_COUNT = 5
_MIN_EFFECT = 0.01  # in the units of the residuals


def fit_class_effects(
    residuals: Tensor, schemes: Tensor, thresholds: Tensor, reference_mask: Tensor
) -> Tensor:
    """Explain daily residuals as a sum of class effects, by forward selection of schemes.

    The effect of a class is the median of its residuals. Its evidence is the Chernoff bound on the
    negative log probability that as many of its days exceed half that median by chance, given how
    often the other days do. Outages and heavy tails therefore raise the requirement by themselves.
    Each round adds the significant classes of the one scheme with the most evidence for a series.

    Args:
        residuals: `[day, series]`. NaN is missing.
        schemes: `[scheme, day]`, the class of each day. Schemes share only `NO_CLASS`.
        thresholds: `[class]`, the evidence above which an effect is significant.
        reference_mask: `[day]`, the days whose residuals form the null distribution.

    Returns:
        `[class, series]`. It is NaN for a class with too few days for any effect to be significant.
    """
    effects = residuals.new_zeros(len(thresholds), residuals.size(1))
    class_schemes = torch.zeros(len(thresholds), dtype=torch.long)
    class_schemes[schemes] = torch.arange(len(schemes))[:, None]
    # A scheme without evidence for a series is not tested on it again.
    is_candidate = schemes.any(1)[:, None].expand(-1, residuals.size(1))
    for _ in range(_MAX_ROUND_COUNT):
        if not is_candidate.any():
            break
        remainder = residuals - sum_classes(effects, schemes.T)
        reference = remainder[reference_mask].T.contiguous().nan_to_num(torch.inf).sort().values
        proposals = torch.zeros_like(effects)
        gains = torch.zeros(is_candidate.shape)
        for classes, series, gain in zip(schemes, is_candidate, gains):
            if series.any():
                class_ids, medians, gain[series] = _test_classes(
                    remainder[:, series], classes, thresholds, reference[series], reference_mask
                )
                proposals[class_ids[:, None], series.nonzero()[:, 0]] = medians
        effects += proposals * (class_schemes[:, None] == gains.argmax(0))
        is_candidate = gains > 0
    day_counts = schemes.flatten().bincount(minlength=len(thresholds))
    is_testable = day_counts * reference_mask.sum().log() > thresholds
    effects[~is_testable] = torch.nan
    effects[NO_CLASS] = 0
    return effects


def sum_classes(table: Tensor, classes: Tensor) -> Tensor:
    """Sum the rows of `table`, `[class, ...]`, over the last dimension of `classes`."""
    sums = embedding_bag(classes.flatten(0, -2), table.flatten(1), mode="sum")
    return sums.view(*classes.shape[:-1], *table.shape[1:])


def _test_classes(
    residuals: Tensor,
    classes: Tensor,
    thresholds: Tensor,
    reference: Tensor,
    reference_mask: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the classes of a scheme, their significant effects, and each series' excess evidence.

    `reference` is `[series, day]`, sorted, with infinity for missing values.
    """
    is_classified = classes != NO_CLASS
    class_ids, index = classes[is_classified].unique(return_inverse=True)
    residuals = residuals[is_classified]
    is_reference = reference_mask[is_classified, None]
    median, day_count = _compute_class_medians(residuals, index)

    def count_days(mask: Tensor) -> Tensor:
        return torch.zeros_like(median).index_add_(0, index, mask.float())

    hit_mask = residuals / median[index] > 0.5
    reference_count = reference.isfinite().sum(1)
    rank = torch.searchsorted(reference, (median / 2).T.contiguous()).T
    other_hit_count = rank.where(median < 0, reference_count - rank)
    other_hit_count = other_hit_count - count_days(hit_mask & is_reference)
    other_day_count = reference_count - count_days(residuals.isfinite() & is_reference)
    null_rate = (other_hit_count.clamp_min(0) + 1) / (other_day_count + 2)
    hit_rate = count_days(hit_mask) / day_count
    divergence = hit_rate.xlogy(hit_rate / null_rate)
    divergence += (1 - hit_rate).xlogy((1 - hit_rate) / (1 - null_rate))
    gain = day_count * divergence - thresholds[class_ids, None]
    is_significant = (gain > 0) & (hit_rate > null_rate) & (median.abs() > _MIN_EFFECT)
    return class_ids, median.where(is_significant, 0), gain.where(is_significant, 0).sum(0)


def _compute_class_medians(residuals: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median that is nearest to 0 and the number of values, each `[class, series]`."""
    index, order = index.sort(stable=True)
    occurrence = torch.arange(len(index)) - torch.searchsorted(index, index)
    shape = int(index[-1]) + 1, residuals.size(1), int(occurrence.max()) + 1
    table = residuals.new_full(shape, torch.nan)
    table[index, :, occurrence] = residuals[order]
    lower, upper = table.nanmedian(2).values, -(-table).nanmedian(2).values
    return torch.zeros_like(lower).clamp(lower, upper).nan_to_num(), table.isfinite().sum(2)

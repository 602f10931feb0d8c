"""The features that the significant effects of known covariates are linear in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from stgraph.data.windows.window import KnownValues
from stgraph.transforms.effect_removal import has_nonzero_values
from stgraph.transforms.estimators.class_effects import sum_classes
from stgraph.transforms.estimators.statistics import compute_range

# An input extrapolates by one training range for every so many changes above the minimum.
_CHANGES_PER_RANGE = 4
_MIN_CHANGE_COUNT = 8
_RANGES_PER_VALUE = 3  # and by at most this many for each distinct value above the first
_MAX_RANGE_COUNT = 10
# The expected error beyond the training range, as a fraction of the effect that is extrapolated,
# and of the effect of up to one further range that is not.
_EXTRAPOLATED_ERROR = 0.1
_CLIPPED_ERROR = 0.5


class InputLimits(NamedTuple):
    """Statistics of the channels of a known covariate, in its own units. Each is `[channel]`.

    Attributes:
        center: The median. For a categorical covariate, 1 for the most frequent category.
        minimum: The minimum in training.
        maximum: The maximum in training.
        margin: The distance from the training range up to which an effect is extrapolated.
    """

    center: Tensor
    minimum: Tensor
    maximum: Tensor
    margin: Tensor


def count_channels(covariate: KnownValues) -> int:
    """Return the number of channels that `covariate` has in `Window.inputs`."""
    return max(covariate.category_count, 1)


def estimate_limits(covariate: KnownValues, difference_lag: int) -> Tensor:
    """Return the fields of `InputLimits` as `[4, channel]`, from a window of all training steps."""
    values = covariate.values[0, ..., 0]
    observed = values[values.isfinite()]
    limits = torch.zeros(len(InputLimits._fields), count_channels(covariate))
    if not len(observed):
        return limits
    if covariate.category_count:
        limits[0, observed.long().clamp_min(0).bincount().argmax()] = 1
        return limits
    minimum, maximum = compute_range(observed)
    changes = (values[difference_lag:] - values[:-difference_lag]).double().nan_to_num().square()
    # The effective number of days on which it changed. It is 6 if it deviated on three single days.
    change_count = (changes.sum(0).square() / changes.square().sum(0)).nanmedian().nan_to_num()
    range_count = (change_count / difference_lag - _MIN_CHANGE_COUNT) / _CHANGES_PER_RANGE
    max_range_count = min(_RANGES_PER_VALUE * (len(observed.unique()) - 1), _MAX_RANGE_COUNT)
    margin = range_count.float().clamp(0, max_range_count) * (maximum - minimum)
    return torch.stack([observed.median(), minimum, maximum, margin])[:, None]


def encode_values(values: Tensor, category_count: int, limits: InputLimits) -> Tensor:
    """Map `[..., 1]` to `[..., channel]`, which is 0 for the typical value and for a missing one."""
    if not category_count:
        return (_clip_values(values, limits) - limits.center).nan_to_num()
    # A summary of two categories has a fractional code, which gives each its share.
    categories = torch.arange(category_count, device=values.device)
    shares = (1 - (values - categories).abs()).relu()
    return (shares * (limits.center < 0.5)).nan_to_num()


def encode_errors(values: Tensor, limits: InputLimits) -> Tensor:
    """Return the change of a numeric covariate whose effect equals the error of extrapolation."""
    clipped = _clip_values(values, limits)
    width = limits.maximum - limits.minimum
    extrapolated = clipped - values.clamp(limits.minimum, limits.maximum)
    omitted = (values - clipped).clamp(-width, width)
    return (_EXTRAPOLATED_ERROR * extrapolated + _CLIPPED_ERROR * omitted).nan_to_num()


def encode_compactly(values: Tensor, category_count: int, limits: InputLimits) -> Tensor:
    """Like `encode_values`, but keep the codes of over two categories, as integers from -1."""
    if category_count > 2:
        return values.nan_to_num(-1).round().long().clamp_min(-1)
    return encode_values(values, category_count, limits)


def sum_effects(inputs: Sequence[tuple[Tensor, Tensor]], lags: list[int]) -> Tensor | None:
    """Sum the effects of all inputs at all lags.

    Args:
        inputs: For each, the result of `encode_compactly`, `[..., lags[-1] + time, node or 1, any]`,
            and its coefficients, `[2, lag, node, target, channel]`.
        lags: The lags, in ascending order.

    Returns:
        `[2, ..., time, node, target]`, or `None` if all coefficients are known to be 0.
    """
    total = None
    for term in _iter_terms(inputs, lags):
        total = term if total is None else total + term
    return total


def _iter_terms(inputs: Sequence[tuple[Tensor, Tensor]], lags: list[int]) -> Iterator[Tensor]:
    """Yield a term for each input of integer codes, and one for all others of the same width."""
    groups: dict[int, list[tuple[Tensor, Tensor]]] = {}
    for features, weight in inputs:
        step_count = features.size(-3) - lags[-1]
        pairs = [
            (features.narrow(-3, lags[-1] - lag, step_count), lag_weight)
            for lag, lag_weight in zip(lags, weight.unbind(1))
            if has_nonzero_values(lag_weight)
        ]
        if pairs and features.is_floating_point():
            groups.setdefault(features.size(-2), []).extend(pairs)
        elif pairs:
            codes, weights = zip(*pairs)
            yield _look_up_codes(torch.cat(codes, dim=-1), torch.stack(weights))
    for group in groups.values():
        features, weight = (torch.cat(tensors, dim=-1) for tensors in zip(*group))
        yield torch.einsum("...nc,envc->e...nv", features, weight)


def _look_up_codes(codes: Tensor, weight: Tensor) -> Tensor:
    """Sum `[lag, 2, node, target, category]` at `[..., node or 1, lag]`. The code -1 adds 0."""
    width = codes.size(-2)
    # Each column of codes has a table of `[lag, category]` rows, which hold all of its nodes.
    table = pad(weight, (1, 0)).unflatten(2, (width, -1)).permute(1, 2, 0, 5, 3, 4)
    first_rows = torch.arange(width * len(weight), device=codes.device) * table.size(3)
    rows = codes + (first_rows.view(width, -1) + 1)
    return torch.stack([sum_classes(x.flatten(0, 2), rows).flatten(-3, -2) for x in table])


def _clip_values(values: Tensor, limits: InputLimits) -> Tensor:
    return values.clamp(limits.minimum - limits.margin, limits.maximum + limits.margin)

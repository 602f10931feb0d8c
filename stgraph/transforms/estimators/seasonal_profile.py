"""Estimation of a seasonal profile from few or noisy days."""

from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.calendar import Calendar
from stgraph.transforms.estimators.reweighting import compute_huber_weights

DAY_TYPE_COUNT = 8  # the seven days of the working week, and the public holiday
_HOLIDAY_TYPE = DAY_TYPE_COUNT - 1
_CHUNK_ELEMENTS = 2**19
_MIN_SAMPLED_SERIES = 8  # on which the regularization is selected
_SKIP_LEVEL = 1e6  # a shrinkage so strong that its level is not computed
# The candidates for each level. A tie selects the first.
_HALF_WIDTHS = 0, 1, 2, 5
_SHRINKAGES = _SKIP_LEVEL, 16.0, 4.0, 1.0, 0.1
_MAX_UNSMOOTHED_SLOTS = 20  # with so few slots per day, adjacent slots are too far apart to average


class _Regularization(NamedTuple):
    """The regularization of one level of the hierarchy.

    Attributes:
        half_width: Residuals are averaged over this many slots on either side.
        shrinkage: The profile of the previous level counts as this many days of readings.
    """

    half_width: int
    shrinkage: float


# The pilot estimate only has to reveal outliers, so it stops at working days and days off.
_PILOT_REGULARIZATIONS = [
    _Regularization(0, shrinkage) for shrinkage in (0.1, 1.0, _SKIP_LEVEL, _SKIP_LEVEL)
]


def get_day_types(calendar: Calendar) -> Tensor:
    """Return the day type of each step: its day of the working week, or 7 on a holiday."""
    return calendar.workweek_day.masked_fill(calendar.holiday > 0, _HOLIDAY_TYPE)


def fit_profile(values: Tensor, calendar: Calendar, slots: int) -> tuple[Tensor, Tensor]:
    """Estimate the mean of each series by day type and time of day.

    The profile is refined in four levels: all days, working days and days off, weekdays, and
    holidays. Each level is smoothed along the day and shrunk by the amounts that minimize the
    leave-one-day-out error.

    Args:
        values: `[time, series]`. NaN is missing.
        calendar: The calendar of the steps.
        slots: The number of steps per day.

    Returns:
        The table, `[day type, slot, series]`, and the profile at each step, `[time, series]`. The
        latter leaves out the step's day, so that its error is as large as on new data.
    """
    center = values.nanmedian(0).values.nan_to_num()
    scale = (values - center).abs().nanmean(0).nan_to_num() + 1e-12
    values = (values - center) / scale
    days, day_index = calendar.cycle.unique(return_inverse=True)
    day_types = torch.zeros(len(days), dtype=torch.long)
    day_types = day_types.index_put((day_index,), get_day_types(calendar))
    # Append an empty day of each type. It leaves nothing out, so its profile is a row of the table.
    day_types = torch.cat([day_types, torch.arange(DAY_TYPE_COUNT)])
    hierarchy = _build_hierarchy(calendar)[:, day_types]

    def reshape_by_day(chunk: Tensor) -> tuple[Tensor, Tensor]:
        """Return the readings and their weights as `[day, slot, series]`."""
        grid = torch.full((len(day_types), slots, chunk.size(1)), torch.nan)
        grid[day_index, calendar.slot] = chunk
        return grid.nan_to_num(), _compute_robust_weights(grid, hierarchy)

    series_count = values.size(1)
    chunk_size = max(1, _CHUNK_ELEMENTS // (len(day_types) * slots))
    sample_size = min(max(chunk_size, _MIN_SAMPLED_SERIES), series_count)
    sample = torch.linspace(0, series_count - 1, sample_size).long()
    regularizations = _select_regularizations(*reshape_by_day(values[:, sample]), hierarchy)
    tables = []
    step_profiles = []
    for chunk in values.split(chunk_size, dim=1):
        profile = _estimate_leave_one_out(*reshape_by_day(chunk), hierarchy, regularizations)
        tables.append(profile[-DAY_TYPE_COUNT:].clone())
        step_profiles.append(profile[day_index, calendar.slot])
    table = center + scale * torch.cat(tables, dim=2)
    return table, center + scale * torch.cat(step_profiles, dim=1)


def _build_hierarchy(calendar: Calendar) -> Tensor:
    """Return `[level, day type]`, the group of each day type at each level."""
    is_day_off = torch.tensor([0, 0, 0, 0, 0, 1, 1, 1])
    for day in calendar.workweek_day.unique():  # not every weekend has two days
        is_day_off[day] = calendar.weekend[calendar.workweek_day == day][-1]
    day_types = torch.arange(DAY_TYPE_COUNT)
    holiday_as_weekend = day_types.clamp_max(_HOLIDAY_TYPE - 1)
    return torch.stack([torch.zeros_like(day_types), is_day_off, holiday_as_weekend, day_types])


def _compute_robust_weights(grid: Tensor, hierarchy: Tensor) -> Tensor:
    """Return Huber weights: 0 in gaps, and below 1 for readings far from a pilot estimate."""
    observed_mask = grid.isfinite().float()
    x = grid.nan_to_num()
    pilot = _estimate_leave_one_out(x, observed_mask, hierarchy, _PILOT_REGULARIZATIONS)
    return compute_huber_weights((x - pilot).abs(), observed_mask, sample_dim=0, threshold=1.0)


def _estimate_leave_one_out(
    x: Tensor, weight: Tensor, hierarchy: Tensor, regularizations: list[_Regularization]
) -> Tensor:
    """Estimate the profile of each day from the other days."""
    profile = torch.zeros(())
    weighted_x = x * weight
    for groups, regularization in zip(hierarchy, regularizations):
        profile = _refine_profile(profile, weighted_x, weight, groups, regularization)
    return profile.expand_as(x)


def _refine_profile(
    profile: Tensor,
    weighted_x: Tensor,
    weight: Tensor,
    groups: Tensor,
    regularization: _Regularization,
) -> Tensor:
    if regularization.shrinkage == _SKIP_LEVEL:
        return profile
    sums = _sum_group_residuals(profile, weighted_x, weight, groups)
    total, count = (_smooth_slots(values, regularization.half_width) for values in sums)
    return profile + total / (count + regularization.shrinkage)


def _select_regularizations(x: Tensor, weight: Tensor, hierarchy: Tensor) -> list[_Regularization]:
    """Select each level's regularization in turn, by the leave-one-day-out absolute error."""
    profile = torch.zeros(())
    weighted_x = x * weight
    half_widths = _HALF_WIDTHS if x.size(1) > _MAX_UNSMOOTHED_SLOTS else (0,)
    selected = []
    for level, groups in enumerate(hierarchy, start=1):
        scored_mask = weight > 0
        if level == len(hierarchy):  # the last level exists for the holidays
            scored_mask &= (groups == _HOLIDAY_TYPE)[:, None, None]
        sums = _sum_group_residuals(profile, weighted_x, weight, groups)
        errors = {}
        for half_width in half_widths:
            total, count = (_smooth_slots(values, half_width) for values in sums)
            for shrinkage in _SHRINKAGES:
                error = (x - profile - total / (count + shrinkage)).abs()
                errors[_Regularization(half_width, shrinkage)] = float((error * scored_mask).sum())
        selected.append(min(errors, key=errors.__getitem__))
        profile = _refine_profile(profile, weighted_x, weight, groups, selected[-1])
    return selected


def _sum_group_residuals(
    profile: Tensor, weighted_x: Tensor, weight: Tensor, groups: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum the weighted residuals, and the weights, over the other days of each day's group."""

    def sum_other_days(values: Tensor) -> Tensor:
        sums = values.new_zeros(DAY_TYPE_COUNT, *values.shape[1:]).index_add_(0, groups, values)
        return sums[groups] - values

    count = sum_other_days(weight).clamp_min(0)
    return sum_other_days(weighted_x) - count * profile, count


def _smooth_slots(x: Tensor, half_width: int) -> Tensor:
    """Apply a triangular kernel that covers `half_width` slots on either side."""
    if not half_width:
        return x
    total = x * (half_width + 1.0)
    for shift in range(1, half_width + 1):
        total[:, shift:].add_(x[:, :-shift], alpha=half_width + 1 - shift)
        total[:, :-shift].add_(x[:, shift:], alpha=half_width + 1 - shift)
    return total / (half_width + 1) ** 2

"""The classes of days that can have an effect of their own, such as a holiday or a payday."""

import math

import torch
from torch import Tensor

from stgraph.data.calendar import MAX_MONTH_DAYS, Calendar
from stgraph.transforms.estimators.class_effects import NO_CLASS

MAX_HOLIDAY_NAMES = 64
_MONTH_COUNT = 12
_MAX_MONTH_WEEKS = 5
# The number of classes of each scheme, in the order of `assign_day_classes`. Saved tables depend on it.
_OFFICIAL_SIZES = 2, MAX_HOLIDAY_NAMES
_MONTHLY_SIZES = MAX_MONTH_DAYS, 2 * MAX_MONTH_DAYS, 7, 2, 7 * _MAX_MONTH_WEEKS, 7
_YEARLY_SIZES = tuple(
    _MONTH_COUNT * size for size in (MAX_MONTH_DAYS, 2 * MAX_MONTH_DAYS, 7 * _MAX_MONTH_WEEKS, 7)
)
OFFICIAL_SCHEME_COUNT = len(_OFFICIAL_SIZES)
OFFICIAL_CLASS_COUNT = 1 + sum(_OFFICIAL_SIZES)
MONTHLY_CLASS_COUNT = OFFICIAL_CLASS_COUNT + sum(_MONTHLY_SIZES)  # without the yearly schemes
_OFFICIAL_SIGNIFICANCE_LEVEL = 0.02  # for each class, because these days are expected to differ
_SCHEME_SIGNIFICANCE_LEVEL = 0.01  # for all classes of another scheme together


def assign_day_classes(calendar: Calendar, holiday_keys: Tensor, has_years: bool) -> Tensor:
    """Return `[..., scheme]`, the class of each step in each scheme.

    Args:
        calendar: The calendar of the steps.
        holiday_keys: `[MAX_HOLIDAY_NAMES]`, the values of `calendar.holiday_key` that have a class.
        has_years: Whether to include the yearly schemes, which leave holidays to their names.
    """
    is_holiday = calendar.holiday > 0
    sorted_keys, key_order = holiday_keys.sort()
    position = torch.searchsorted(sorted_keys, calendar.holiday_key.contiguous())
    position = position.clamp_max(MAX_HOLIDAY_NAMES - 1)
    day = calendar.date % MAX_MONTH_DAYS
    nth_weekday = day // 7 * 7 + calendar.weekday
    is_last_week = calendar.days_to_month_end < 7
    is_day_off = (calendar.weekend - calendar.working_weekend).maximum(calendar.holiday)
    is_any_day = torch.ones_like(is_holiday)
    schemes = [  # (index of the class, whether the step has one)
        (calendar.working_weekend, is_holiday | (calendar.working_weekend > 0)),
        (key_order[position], is_holiday & (sorted_keys[position] == calendar.holiday_key)),
        (day, is_any_day),
        (2 * day + is_day_off, is_any_day),
        (calendar.days_to_month_end, is_last_week),
        (calendar.month_edge - 1, calendar.month_edge > 0),
        (nth_weekday, is_any_day),
        (calendar.weekday, is_last_week),
    ]
    if has_years:
        month = calendar.date // MAX_MONTH_DAYS
        schemes += [
            (calendar.date, ~is_holiday),
            (2 * calendar.date + is_day_off, ~is_holiday),
            (7 * _MAX_MONTH_WEEKS * month + nth_weekday, ~is_holiday),
            (7 * month + calendar.weekday, ~is_holiday & is_last_week),
        ]
    classes = []
    first_class = NO_CLASS + 1
    for (index, mask), size in zip(schemes, _OFFICIAL_SIZES + _MONTHLY_SIZES + _YEARLY_SIZES):
        classes.append((first_class + index).where(mask, NO_CLASS))
        first_class += size
    return torch.stack(classes, dim=-1)


def compute_thresholds(scheme_count: int) -> Tensor:
    """Return the evidence that each class of the first `scheme_count` schemes requires."""
    levels = [[_OFFICIAL_SIGNIFICANCE_LEVEL] * size for size in _OFFICIAL_SIZES]
    # The monthly schemes share one level. A yearly class recurs too rarely to pass a stricter one.
    monthly_level = _SCHEME_SIGNIFICANCE_LEVEL / len(_MONTHLY_SIZES)
    levels += [[monthly_level / size] * size for size in _MONTHLY_SIZES]
    levels += [[_SCHEME_SIGNIFICANCE_LEVEL / size] * size for size in _YEARLY_SIZES]
    thresholds = [-math.log(level) for scheme in levels[:scheme_count] for level in scheme]
    return torch.tensor([math.inf, *thresholds])


def append_holiday_keys(holiday_keys: Tensor, calendar: Calendar) -> Tensor:
    """Give the new holidays of `calendar` the unused entries of `holiday_keys`, which are 0."""
    keys = dict.fromkeys([*holiday_keys.tolist(), *calendar.holiday_key.tolist()])
    used_keys = [key for key in keys if key]
    return torch.tensor([*used_keys, *[0] * MAX_HOLIDAY_NAMES][:MAX_HOLIDAY_NAMES])

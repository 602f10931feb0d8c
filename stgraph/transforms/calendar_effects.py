"""The effects of single holidays, working weekends, and days of the month and of the year."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.calendar import Calendar
from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.lagged_periods import take_steps
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform
from stgraph.transforms.day_classes import (
    MAX_HOLIDAY_NAMES,
    MONTHLY_CLASS_COUNT,
    OFFICIAL_CLASS_COUNT,
    OFFICIAL_SCHEME_COUNT,
    append_holiday_keys,
    assign_day_classes,
    compute_thresholds,
)
from stgraph.transforms.effect_removal import Effect, has_nonzero_values, remove_effect
from stgraph.transforms.estimators.class_effects import fit_class_effects, sum_classes
from stgraph.transforms.estimators.daily_means import compute_daily_means, compute_weekday_medians
from stgraph.transforms.estimators.statistics import compute_range

_REST_DAY = 6  # as a day of the working week
_MIDWEEK_DAY = 2
_MAX_LOG_FACTOR = math.log(1000)  # a closure has the factor 0.001
_MIN_CONTRAST = 0.1  # a day whose two day types differ less than this, relative to the mean day
_MIN_RELATIVE_LEVEL = 0.1  # of a day type; the effect on a lower one is mostly additive


class CalendarEffects(Transform):
    r"""Remove the effects of holidays, working weekends, and days of the month and of the year.

    The later transforms expect a holiday to resemble the last day of the weekend, and any other day
    to resemble its weekday. With that profile $P$, and the profile $Q$ of the day's own weekday on a
    holiday, or of a working day on an official working weekend, a day is modeled as

    $$
    x_t = f_t \, \big((1 - m_t) P_t + m_t Q_t\big), \qquad
    m_t = \sum_{c \ni t} \mu_c, \qquad \log f_t = \sum_{c \ni t} \phi_c,
    $$

    and the transform maps it to a day that resembles $P$. The classes $c$ are the holidays, together
    and by name; the working weekends; the days of the month, by date and by weekday, from either end;
    the first and the last working day of the month; and the days of the year, by date and by weekday.
    A shop that opens on most holidays and closes on Christmas Day has $m = 1$ for all holidays, and
    $f \approx 0$ for that one.

    Each series has its own effects, which are medians over a class relative to the adjacent weeks.
    An effect is 0 unless the other days rarely deviate by even half as much. It is also removed from
    the earlier periods. For a series that has negative days or is mostly zero, it is nearly additive.

    Shapes:
        `readings` and `earlier` keep their shapes.

    Examples:
        >>> days = pd.date_range("2024-01-01", "2024-12-31")
        >>> calls = pd.DataFrame({"desk": np.where(days.day == 1, 300, 100)}, days)
        >>> model = sg.Forecaster("last", horizon=2, transforms=[sg.transforms.CalendarEffects()])
        >>> model.fit(calls, validation=0).predict(calls).forecast.round().tolist()
        [300.0, 100.0]
    """

    node_axes: ClassVar = {"log_factors": 1, "mixtures": 1, "profile": 1, "baseline": 0}
    fits_by_node = True
    for_unseen: ClassVar = {"log_factors": None, "mixtures": 0.0, "profile": 0.0, "baseline": 0.0}
    # A class that the data holds too rarely is NaN, so that an update keeps its earlier effect.
    log_factors: Tensor  # [class, node, target]
    mixtures: Tensor  # [class of an official day, node, target]
    profile: Tensor  # [day of the working week × slot, node, target], minus `baseline`
    baseline: Tensor  # [node, target], the value that a factor leaves unchanged
    holiday_keys: Tensor

    def setup(self, layout: Layout) -> None:
        """Register the buffers. The tables stay empty for steps without a weekday."""
        self.layout = layout
        for name in "log_factors", "mixtures", "profile":
            self.register_buffer(name, torch.zeros(0, *layout.shape))
        self.register_buffer("baseline", torch.zeros(layout.shape))
        self.register_buffer("holiday_keys", torch.zeros(MAX_HOLIDAY_NAMES, dtype=torch.long))

    def fit(self, rows: Window) -> Window:
        """Estimate the effects, and return `rows` without them."""
        calendar = rows.first_calendar
        if not calendar.weekday.any():
            return rows
        values = rows.observed[0]
        shape = -1, *values.shape[1:]
        day_index = calendar.cycle - calendar.cycle[0]
        means = compute_daily_means(values, day_index)
        self.baseline = _choose_baseline(means)
        means = (means - self.baseline).flatten(1)
        first_steps = torch.searchsorted(day_index, torch.arange(len(means)))
        days = Calendar(*(field[first_steps] for field in calendar))
        is_ordinary = days.holiday + days.working_weekend == 0
        self.holiday_keys = append_holiday_keys(self.holiday_keys, days)
        schemes = assign_day_classes(days, self.holiday_keys, self.layout.years > 0).T

        own_level = compute_weekday_medians(means.where(is_ordinary[:, None], torch.nan))
        levels = [
            _shift_to_day_type(own_level, days, day_type) for day_type in _get_day_types(days)
        ]
        expected_level = levels[0]
        if self.holiday_keys.any():
            values = (values - self.baseline).flatten(1)
            profile = _estimate_profile(values, means, calendar, days, self.layout.slots)
            self.profile = profile.view(shape)
            residuals = self._estimate_daily_mixtures(values, calendar, levels)
            official_schemes = schemes[:OFFICIAL_SCHEME_COUNT]
            thresholds = compute_thresholds(OFFICIAL_SCHEME_COUNT)
            mixtures = fit_class_effects(residuals, official_schemes, thresholds, is_ordinary)
            self.mixtures = mixtures.view(shape)
            mixture = sum_classes(mixtures.nan_to_num(), official_schemes.T).clamp(0, 1)
            expected_level = expected_level.lerp(levels[1], mixture)

        residuals = (means / expected_level).log().where(expected_level > 0, torch.nan)
        residuals = residuals - residuals[is_ordinary].nanmedian(0).values.nan_to_num(0, 0, 0)
        residuals = residuals.clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
        thresholds = compute_thresholds(len(schemes))
        self.log_factors = fit_class_effects(residuals, schemes, thresholds, is_ordinary).view(
            shape
        )
        return self(rows)[0]

    def _estimate_daily_mixtures(
        self, values: Tensor, calendar: Calendar, levels: list[Tensor]
    ) -> Tensor:
        """Return `[day, series]`: regress each day on the difference of its two day types."""
        day_index = calendar.cycle - calendar.cycle[0]
        profile = self.profile.view(7, self.layout.slots, -1)
        shapes = (profile / profile.nanmean(1, keepdim=True)).nan_to_num(1, 1, 1)
        expected, alternative = (
            shapes[day_type, calendar.slot] * level[day_index]
            for day_type, level in zip(_get_day_types(calendar), levels)
        )
        contrast = (alternative - expected).where(values.isfinite(), torch.nan)
        energy = compute_daily_means(contrast.square(), day_index)
        mixtures = compute_daily_means((values - expected) * contrast, day_index) / energy
        return mixtures.where(energy > _MIN_CONTRAST * energy.nanmean(0), torch.nan).clamp(-1, 2)

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Remove the effects from the readings, the earlier periods and the targets."""
        if not self.has_effects:
            return window, IDENTITY
        if window.earlier is not None and window.earlier_calendar is not None:
            # The summaries come first. They are interquartile means, which omit rare days.
            single_count = window.earlier_calendar.slot.size(1)
            summaries, singles = window.earlier.tensor_split([-single_count], dim=1)
            singles = self.compute_effect(window.earlier_calendar).remove_from(singles)
            window = window.replace(earlier=torch.cat([summaries, singles], dim=1))
        return remove_effect(window, self.compute_effect(window.calendar))

    @property
    def has_effects(self) -> bool:
        """Whether any effect may be nonzero."""
        return any(
            has_nonzero_values(table.nan_to_num()) for table in (self.log_factors, self.mixtures)
        )

    @property
    def has_date_effects(self) -> bool:
        """Whether a day of the month or of the year has an effect."""
        return bool(self.log_factors[OFFICIAL_CLASS_COUNT:].nan_to_num().any())

    def compute_effect(self, calendar: Calendar) -> Effect:
        """Evaluate the fitted effects. It requires `has_effects`.

        Args:
            calendar: Fields of any shape, `[...]`.

        Returns:
            The offset and the factor, each `[..., node, target]`.
        """
        days, day_index = _find_distinct_days(calendar)
        has_years = len(self.log_factors) > MONTHLY_CLASS_COUNT
        classes = assign_day_classes(days, self.holiday_keys, has_years)
        scale = sum_classes(self.log_factors.nan_to_num(), classes).clamp_max(_MAX_LOG_FACTOR).exp()
        if not has_nonzero_values(mixtures := self.mixtures.nan_to_num()):
            return Effect._make(
                take_steps(x, day_index) for x in (self.baseline * (1 - scale), scale)
            )
        mixture = scale * sum_classes(mixtures, classes[:, :OFFICIAL_SCHEME_COUNT]).clamp(0, 1)
        shape_changes, gains = self._compute_day_type_changes()
        change_index = days.workweek_day + 7 * (1 - days.holiday)
        factor = scale + mixture * gains[change_index]
        slot_index = change_index[day_index] * self.layout.slots + calendar.slot
        offset = take_steps(self.baseline * (1 - factor), day_index).addcmul_(
            take_steps(mixture, day_index), take_steps(shape_changes.flatten(0, 1), slot_index)
        )
        return Effect(offset, take_steps(factor, day_index))

    def _compute_day_type_changes(self) -> tuple[Tensor, Tensor]:
        """Return `a` and `b` in `Q = P + a + b * P`. `b` changes the level, and `a` the shape."""
        profile = self.profile.unflatten(0, (7, -1))
        # Only a holiday and a working weekend have a mixture, so each weekday has a row for either.
        rest_day = profile[_REST_DAY].expand_as(profile)
        expected = torch.cat([rest_day, profile])
        alternative = torch.cat([profile, profile[_MIDWEEK_DAY].expand_as(profile)])
        level = expected.nanmean(1, keepdim=True)
        min_level = _MIN_RELATIVE_LEVEL * profile.nanmean((0, 1))
        difference = alternative - expected
        gain = difference.nanmean(1, keepdim=True) * level / (level.square() + min_level.square())
        gain = gain.nan_to_num()
        return (difference - gain * expected).nan_to_num(), gain[:, 0]

    def findings(self) -> str:
        """Report how many classes of days have an effect on any series."""
        if not self.has_effects:
            return "none"
        has_effect = self.log_factors.nan_to_num().flatten(1).any(1)
        has_effect[: len(self.mixtures)] |= self.mixtures.nan_to_num().flatten(1).any(1)
        return f"{int(has_effect.sum())} classes of days have an effect"


def _get_day_types(calendar: Calendar) -> tuple[Tensor, Tensor]:
    """Return the day of the working week that a day is expected to resemble, and the alternative."""
    is_holiday = calendar.holiday > 0
    opposite_day = torch.where(calendar.weekend > 0, _MIDWEEK_DAY, _REST_DAY)
    own_day = calendar.workweek_day
    return own_day.masked_fill(is_holiday, _REST_DAY), own_day.where(is_holiday, opposite_day)


def _shift_to_day_type(levels: Tensor, days: Calendar, day_type: Tensor) -> Tensor:
    """Return the level of the `day_type` of each day's week, or else that of the day itself."""
    index = torch.arange(len(levels)) + day_type - days.workweek_day
    index = index + 7 * (index < 0) - 7 * (index >= len(levels))
    shifted = levels[index.clamp(0, len(levels) - 1)]
    return shifted.where(shifted.isfinite(), levels)


def _choose_baseline(means: Tensor) -> Tensor:
    """Return 0, or a value well below a series for which a ratio to its level has no meaning."""
    minimum, maximum = compute_range(means)
    is_ratio_scale = (minimum >= 0) & (means.nanmedian(0).values > 0)
    return (2 * minimum - maximum).masked_fill(is_ratio_scale, 0).nan_to_num()


def _estimate_profile(
    values: Tensor, means: Tensor, calendar: Calendar, days: Calendar, slot_count: int
) -> Tensor:
    """Return `[7, slot, series]` for ordinary days: their mean shape, at their median level."""
    is_ordinary = (calendar.holiday + calendar.working_weekend == 0)[:, None] & values.isfinite()
    index = calendar.workweek_day * slot_count + calendar.slot
    zeros = values.new_zeros(7 * slot_count, values.size(1))
    total = zeros.index_add(0, index, values.where(is_ordinary, 0))
    profile = (total / zeros.index_add(0, index, is_ordinary.float())).unflatten(0, (7, -1))
    day_types = days.workweek_day.masked_fill(days.holiday + days.working_weekend > 0, -1)
    medians = [
        means.where((day_types == day_type)[:, None], torch.nan).nanmedian(0).values
        for day_type in range(7)
    ]
    correction = torch.stack(medians)[:, None] / profile.nanmean(1, keepdim=True)
    return profile * correction.nan_to_num(1, 1, 1)


def _find_distinct_days(calendar: Calendar) -> tuple[Calendar, Tensor]:
    """Return a step of each day, and the index of each step's day. A GPU would synchronize."""
    step_indices = torch.arange(calendar.cycle.numel(), device=calendar.cycle.device)
    if step_indices.device.type != "cpu":
        return Calendar._make(x.flatten() for x in calendar), step_indices.view_as(calendar.cycle)
    days, day_index = calendar.cycle.unique(return_inverse=True)
    steps = torch.empty_like(days).scatter_(0, day_index.flatten(), step_indices)
    return Calendar._make(field.take(steps) for field in calendar), day_index

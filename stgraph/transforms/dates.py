"""Effects of dates that recur every year."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.calendar import MAX_MONTH_DAYS, Calendar
from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Transform
from stgraph.transforms.estimators.daily_means import compute_daily_means, compute_weekday_medians

_MIN_YEARS = 3  # so that a leave-one-out estimate has two years
_MONTHS_PER_YEAR = 12
_MAX_MONTH_WEEKS = 5
_CLASS_COUNT = _MONTHS_PER_YEAR * (_MAX_MONTH_WEEKS * 7 + MAX_MONTH_DAYS)  # enough for any scheme
_SIGNIFICANCE_THRESHOLD = 4.0  # in standard errors; a smaller effect is set to 0
_CLIP_THRESHOLD = 2.0  # in standard deviations from the median of a class
_MIN_EFFECT = -0.8  # as a fraction of the reference level
_MAX_EFFECT = 1.0
_MAD_TO_STD = 1.5  # standard deviation over median absolute deviation, for Gaussian noise
_MIN_REPORTED_EFFECT = 0.1


class RecurringDates(Transform):
    r"""Estimate the relative effect of dates that are unusual every year, such as Christmas Day.

    It detects unlisted holidays, whether they are defined by a date or by a weekday, like the fourth
    Thursday of November. The holidays of `country=` are left to `Profile`. It requires three years
    of training data, and sets only `date_effect`, which `Persistence` reads.

    The excess $e_d$ of a day compares its mean $m_d$ with the same weekday of the adjacent weeks.
    The effect of a class $c$ of $n_c$ days is their clipped mean excess $\bar{e}_c$, shrunk by a
    non-negative garrote with the robust standard deviation $\sigma$ of $e$:

    $$
    e_d = \frac{m_d}{\operatorname{median}_{k = \pm 1, \pm 2, \pm 3} m_{d + 7k}} - 1, \qquad
    \mathrm{effect}_c = \bar{e}_c \max\left(0, 1 - \frac{(4 \sigma)^2}{n_c \bar{e}_c^2}\right)
    $$

    A day has three classes, and takes the effect with the largest magnitude. During training, its
    effect is estimated from the other years.

    Shapes:
        Sets `date_effect`, `[batch, time, node, target]`.

    Examples:
        >>> days = pd.date_range("2020-01-01", "2023-12-31")
        >>> sales = pd.DataFrame({"shop": np.where(days.strftime("%m-%d") == "12-25", 20, 100)}, days)
        >>> model = sg.Forecaster("last", transforms=[sg.transforms.RecurringDates()])
        >>> model.fit(sales, validation=0).transforms[0].effects.min()
        tensor(-0.8000)
    """

    node_axes: ClassVar = {"effects": 2, "leave_one_out": 1}
    fits_by_node = True
    for_unseen: ClassVar = {"effects": None}
    effects: Tensor  # [scheme, class, node, target]
    leave_one_out: Tensor | None  # [day, node, target]

    def setup(self, layout: Layout) -> None:
        """Register the buffers, which stay empty with under three years of data."""
        self.layout = layout
        self.first_day = 0
        self.register_buffer("effects", torch.zeros(0))
        self.register_buffer("leave_one_out", None, persistent=False)

    def fit(self, rows: Window) -> Window:
        """Estimate the effect of each class of dates, and return `rows` unchanged."""
        if self.layout.years < _MIN_YEARS:
            return rows
        calendar = rows.first_calendar
        self.first_day = int(calendar.cycle[0])
        day_index = calendar.cycle - self.first_day
        excess = compute_daily_excess(rows.observed[0], day_index)
        excess[day_index[calendar.holiday > 0]] = torch.nan
        step_classes = classify_dates(calendar)
        day_classes = step_classes.new_zeros(len(step_classes), len(excess))
        day_classes[:, day_index] = step_classes
        effects, leave_one_out = zip(
            *(_estimate_class_effects(excess, classes) for classes in day_classes)
        )
        self.effects = torch.stack(effects)
        self.leave_one_out = _select_max_magnitude(torch.stack(leave_one_out))
        return rows

    def finish(self) -> None:
        """Release the leave-one-out effects of the training days."""
        self.leave_one_out = None

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Set `date_effect`. The readings and the targets are unchanged."""
        if not self.effects.numel():
            return window, IDENTITY
        calendar = window.calendar
        effects = [table[classes] for table, classes in zip(self.effects, classify_dates(calendar))]
        effect = _select_max_magnitude(torch.stack(effects))
        if window.rows is not None and self.leave_one_out is not None:
            day_index = calendar.cycle - self.first_day
            last_index = len(self.leave_one_out) - 1
            is_in_sample = (day_index[:, -1:] <= last_index)[..., None, None]
            effect = self.leave_one_out[day_index.clamp_max(last_index)].where(is_in_sample, effect)
        is_unlisted = (calendar.holiday == 0)[..., None, None]
        return window.replace(date_effect=effect * is_unlisted), IDENTITY

    def findings(self) -> str:
        """Report how many classes of dates have a mean absolute effect above 10%."""
        if not self.effects.numel():
            return "too few years"
        class_count = int((self.effects.flatten(2).abs().mean(2) > _MIN_REPORTED_EFFECT).sum())
        return f"{class_count} kinds of day differ by over {_MIN_REPORTED_EFFECT:.0%}"


def classify_dates(calendar: Calendar) -> Tensor:
    """Return `[scheme, ...]` class indices: by date, and by weekday from either end of the month."""
    month = calendar.date // MAX_MONTH_DAYS
    day = calendar.date % MAX_MONTH_DAYS
    date_class = 2 * calendar.date + calendar.weekend  # a date has another effect on a weekend
    weeks = day // 7, (MAX_MONTH_DAYS - 1 - day) // 7
    weekday_classes = [(month * _MAX_MONTH_WEEKS + week) * 7 + calendar.weekday for week in weeks]
    return torch.stack([date_class, *weekday_classes])


def compute_daily_excess(values: Tensor, day_index: Tensor) -> Tensor:
    """Return `[day, node, target]`, the relative excess of each day over the adjacent weeks."""
    means = compute_daily_means(values, day_index)
    reference = compute_weekday_medians(means)
    is_valid = (reference > 0) & ~(values < 0).any(0)
    return (means / reference - 1).where(is_valid, torch.nan).clamp(-1, _MAX_EFFECT)


def _estimate_class_effects(excess: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the effect of each class, and the leave-one-out effect of each day."""
    std = _MAD_TO_STD * excess.abs().nanmedian(0).values + 1e-3
    median = _compute_class_medians(excess, classes)[classes]
    margin = _CLIP_THRESHOLD * std
    clipped = excess.clamp(median - margin, median + margin).nan_to_num()
    observed_mask = excess.isfinite().float()
    zeros = torch.zeros(_CLASS_COUNT, *excess.shape[1:])
    total = zeros.index_add(0, classes, clipped)
    count = zeros.index_add(0, classes, observed_mask)
    leave_one_out = _shrink_mean(total[classes] - clipped, count[classes] - observed_mask, std)
    return _shrink_mean(total, count, std), leave_one_out


def _compute_class_medians(excess: Tensor, classes: Tensor) -> Tensor:
    """Return `[class, node, target]`, the median over the days of each class."""
    classes, order = classes.sort(stable=True)
    occurrence = torch.arange(len(classes)) - torch.searchsorted(classes, classes)
    table = torch.full((_CLASS_COUNT, int(occurrence.max()) + 1, *excess.shape[1:]), torch.nan)
    table[classes, occurrence] = excess[order]
    return table.nanmedian(1).values


def _shrink_mean(total: Tensor, count: Tensor, std: Tensor) -> Tensor:
    """Apply a non-negative garrote: 0 for an insignificant mean, and nearly the mean far beyond."""
    mean = total / count
    factor = (1 - (_SIGNIFICANCE_THRESHOLD * std / mean).square() / count).relu()
    is_recurring = count >= _MIN_YEARS - 1
    return (mean * factor).where(is_recurring, 0).nan_to_num().clamp(_MIN_EFFECT, _MAX_EFFECT)


def _select_max_magnitude(effects: Tensor) -> Tensor:
    minimum, maximum = effects.amin(0), effects.amax(0)
    return maximum.where(maximum > -minimum, minimum)

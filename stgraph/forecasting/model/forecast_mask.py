"""The mask of forecasts for which there has never been a reading."""

import torch
from torch import Tensor, nn

from stgraph.data.calendar import Calendar
from stgraph.data.windows.window import Layout, Window

_MIN_WEEK_COUNT = 3
_SIGNIFICANCE_LEVEL = 1e-6  # that random gaps leave a time of the week empty in every week


class ForecastMask(nn.Module):
    """Marks the forecasts that no data supports, which are then NaN.

    Attributes:
        unobserved_mask: `[node, target]`, the series without any reading in the fitted data.
        closed_mask: `[weekday, slot, node, target]`, the times at which a series is never read,
            such as a shop's Sundays. It is empty if there are none.
    """

    unobserved_mask: Tensor
    closed_mask: Tensor

    def __init__(self, layout: Layout):
        super().__init__()
        self.layout = layout
        self.register_buffer("unobserved_mask", torch.ones(layout.shape, dtype=torch.bool))
        self.register_buffer("closed_mask", torch.zeros(0, dtype=torch.bool))

    def fit(self, history: Window, nodes: slice) -> None:
        """Update the masks of `nodes`. An existing mark stays unless `history` has a reading there."""
        observed_mask = ~history.missing[0]
        self.unobserved_mask[nodes] &= ~observed_mask.any(0)
        is_complete = observed_mask.all() and not self.closed_mask.numel()
        if is_complete or not history.calendar.weekday.any():
            return
        empty_mask, closed_mask = self._find_empty_slots(observed_mask, history.first_calendar)
        if not self.closed_mask.numel():
            if not closed_mask.any():
                return
            self.closed_mask = closed_mask.new_zeros(7, self.layout.slots, *self.layout.shape)
        self.closed_mask[:, :, nodes] = closed_mask | (empty_mask & self.closed_mask[:, :, nodes])

    def _find_empty_slots(self, observed_mask: Tensor, calendar: Calendar) -> tuple[Tensor, Tensor]:
        """Return the times of the week without a reading, and those where that is significant."""
        week_slot = calendar.weekday * self.layout.slots + calendar.slot
        counts = torch.zeros(7 * self.layout.slots, *observed_mask.shape[1:])
        counts.index_add_(0, week_slot, observed_mask.float())
        week_count = counts.amax(0)
        # Gaps can depend on the time of day, as where zero counts are recorded as missing.
        nonzero_counts = counts.where(counts > 0, torch.nan)
        slot_means = nonzero_counts.unflatten(0, (7, -1)).nanmean(0).repeat(7, 1, 1)
        gap_probability = 1 - slot_means.fmin(nonzero_counts.nanmean(0)) / week_count
        is_significant = gap_probability**week_count < _SIGNIFICANCE_LEVEL
        is_on_grid = week_slot.bincount(minlength=len(counts))[:, None, None] > 0
        empty_mask = counts == 0
        closed_mask = empty_mask & (week_count >= _MIN_WEEK_COUNT) & is_significant & is_on_grid
        return empty_mask.unflatten(0, (7, -1)), closed_mask.unflatten(0, (7, -1))

    def forward(self, window: Window) -> Tensor:
        """Return `[batch, max_horizon or 1, node, target]`, for windows before the pipeline."""
        unobserved_mask = self.unobserved_mask & window.readings[:, -1:].isnan()
        if not self.closed_mask.numel():
            return unobserved_mask
        future = slice(window.context, None)
        calendar = window.calendar
        closed_mask = self.closed_mask[calendar.weekday[:, future], calendar.slot[:, future]]
        if window.earlier is not None and window.alike is not None:  # it may have opened since
            has_reading = window.earlier[:, :, future].isfinite()
            has_reading &= window.alike[:, :, future, None, None]
            weekly = [index for index, period in enumerate(self.layout.periods) if period.is_weekly]
            closed_mask = closed_mask & ~has_reading[:, weekly].any(1)
        return unobserved_mask | closed_mask

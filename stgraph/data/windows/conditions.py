"""The known covariates and the calendar before a window and at its earlier periods.

Transforms need them to remove lagged effects, and to remove effects from the earlier periods.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import Calendar, compute_day_calendar, has_weekdays
from stgraph.data.gap_filling import forward_fill
from stgraph.data.signal import Signal
from stgraph.data.windows.lagged_periods import (
    LaggedPeriods,
    LagIndexer,
    gather_periods,
    take_steps,
)
from stgraph.data.windows.periods import Period
from stgraph.data.windows.window import KnownValues, Layout, Window
from stgraph.io.tables.covariates import pad_to_length
from stgraph.utils.time_grid import DAY

_MAX_CONSECUTIVE_LAG = 14  # in steps
_LAG_HOURS = 1, 2, 3, 6, 12, 24, 48
_MIN_MIXED_VARIANCE = 0.02  # of the codes in a summary, above their rounding error


def list_input_lags(steps_per_day: int) -> list[int]:
    """Return the lags, in steps and in ascending order, at which a known covariate may act."""
    hourly_lags = (hours * steps_per_day // 24 for hours in _LAG_HOURS)
    return sorted({*range(_MAX_CONSECUTIVE_LAG + 1), *hourly_lags})


class ConditionTables:
    """Lookup tables for the fields `known` and `earlier_calendar` of the windows of a span.

    Args:
        signal: The data.
        sensor_indices: The index of each node in `signal.sensors`.
        layout: The sizes of a window.
        span: The steps of the windows, including their horizons.
        indexer: The lags of those steps, or `None` if `layout` has no periods.
    """

    def __init__(
        self,
        signal: Signal,
        sensor_indices: np.ndarray,
        layout: Layout,
        span: range,
        indexer: LagIndexer | None,
    ):
        self.max_lag = list_input_lags(layout.slots)[-1]
        self.category_counts = []
        self.values: list[Tensor] = []
        self.periods: list[LaggedPeriods] = []
        for covariate in filter(lambda covariate: covariate.known, signal.inputs):
            columns = sensor_indices if covariate.values.shape[1] > 1 else np.zeros(1, int)
            values = pad_to_length(covariate.values, span.stop)[: span.stop, :, None]
            self.category_counts.append(len(covariate.categories or ()))
            self.values.append(_load_span(values, columns, span.start - self.max_lag, span.stop))
            if indexer is not None:
                is_nominal = self.category_counts[-1] > 2
                gather = _gather_codes if is_nominal else gather_periods
                self.periods.append(gather(values, columns, layout.periods, indexer))
        self.calendar = None
        if indexer is not None and has_weekdays(signal.freq):
            self.calendar = _gather_calendar(layout, indexer)

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""

        def move_periods(periods: LaggedPeriods) -> LaggedPeriods:
            return LaggedPeriods._make(tensor.to(device) for tensor in periods)

        tables = copy.copy(self)
        tables.values = [values.to(device) for values in self.values]
        tables.periods = list(map(move_periods, self.periods))
        tables.calendar = self.calendar and move_periods(self.calendar)
        return tables

    def select_nodes(self, nodes: slice) -> Self:
        """Return a view of `nodes`."""

        def slice_nodes(values: Tensor) -> Tensor:
            return values if values.size(1) == 1 else values[:, nodes]

        view = copy.copy(self)
        view.values = list(map(slice_nodes, self.values))
        view.periods = [table._replace(values=slice_nodes(table.values)) for table in self.periods]
        return view

    def get_known_values(
        self, origins: Tensor, context: int, horizon: int, lookback: Tensor
    ) -> tuple[KnownValues, ...]:
        """Return `Window.known` without the earlier periods. Steps before `lookback` are NaN."""
        if not self.values:
            return ()
        offsets = torch.arange(1 - context - self.max_lag, horizon + 1, device=origins.device)
        indices = (origins[:, None] + offsets + self.max_lag).clamp_min(0)
        is_hidden = (offsets <= -lookback[:, None])[..., None, None]
        return tuple(
            KnownValues(take_steps(values, indices).masked_fill(is_hidden, torch.nan), None, count)
            for values, count in zip(self.values, self.category_counts)
        )

    def add_earlier(self, window: Window, steps: Tensor, origins: Tensor) -> Window:
        """Add the covariates and the calendar at the earlier periods of `steps`, `[batch, time]`."""
        known = window.known
        if self.periods:  # their tables have the same entries
            entries = torch.arange(len(self.periods[0].values), device=steps.device)
            entries = (
                self.periods[0]._replace(values=entries).select_steps(steps, origins, origins)[0]
            )
            known = tuple(
                covariate._replace(earlier=take_steps(table.values, entries))
                for covariate, table in zip(known, self.periods)
            )
        calendar = None
        if self.calendar is not None:
            fields = self.calendar.select_steps(steps, origins, origins)[0]
            calendar = Calendar(*fields.unbind(3))
            slot = window.calendar.slot[:, None].expand_as(calendar.slot)
            calendar = calendar._replace(slot=slot)
        return window.replace(known=known, earlier_calendar=calendar)


def _load_span(values: np.ndarray, columns: np.ndarray, start: int, stop: int) -> Tensor:
    """Return the forward-filled steps from `start`, which are NaN where they are negative."""
    filled_values, _ = forward_fill(values, max(start, 0), stop, columns)
    padding = (max(-start, 0), 0), (0, 0), (0, 0)
    return torch.from_numpy(np.pad(filled_values, padding, constant_values=np.nan))


def _gather_codes(
    codes: np.ndarray, columns: np.ndarray, periods: Sequence[Period], indexer: LagIndexer
) -> LaggedPeriods:
    """Gather the periods of category codes. A summary of different categories is NaN."""
    table = gather_periods(np.concatenate([codes, codes**2], axis=2), columns, periods, indexer)
    mean, mean_square = table.values.split(1, dim=2)
    is_mixed = mean_square - mean.square() > _MIN_MIXED_VARIANCE
    return table._replace(values=mean.masked_fill(is_mixed, torch.nan))


def _gather_calendar(layout: Layout, indexer: LagIndexer) -> LaggedPeriods | None:
    """Return a table whose entries are the calendar fields of the periods that have one lag."""
    periods = [period for period in layout.periods if not period.is_summary]
    if not periods:
        return None
    days = (indexer.sorted_times // DAY).astype("f4")
    table = gather_periods(days[:, None, None], np.zeros(1, int), periods, indexer)
    entry_days = table.values.flatten().nan_to_num(float(days[-1])).long().numpy()
    fields = np.stack(compute_day_calendar(entry_days, indexer.country), axis=1)
    is_missing = table.values.isnan().flatten(1)
    return table._replace(values=torch.from_numpy(fields).masked_fill(is_missing, 0))

"""The in-memory dataset, which determines what each forecast origin may read."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import Calendar, compute_calendar
from stgraph.data.gap_filling import forward_fill
from stgraph.data.signal import Signal
from stgraph.data.windows.conditions import ConditionTables
from stgraph.data.windows.lagged_periods import (
    LaggedPeriods,
    LagIndexer,
    classify_days,
    gather_periods,
    take_steps,
)
from stgraph.data.windows.topology import Topology
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.io.tables.covariates import Covariate, pad_to_length
from stgraph.utils import time_grid

UNLIMITED_LOOKBACK = 2**30


class HistoryMask(NamedTuple):
    """The range of steps that each window of a batch may read.

    Attributes:
        lookback: `[batch]`, the number of steps up to and including the origin that may be read.
        outage_length: `[batch]`, the number of steps at the end of that range that are hidden.
    """

    lookback: Tensor
    outage_length: Tensor

    @classmethod
    def from_lookback(cls, origins: Tensor, lookback: int) -> "HistoryMask":
        """Return the mask that lets each of `origins` read its last `lookback` steps."""
        return cls(torch.full_like(origins, lookback), torch.zeros_like(origins))


class WindowDataset:
    """A span of a signal as tensors, from which windows are extracted by index.

    The calendar and the known covariates extend over the horizon after the span. Step indices are
    relative to `span.start`. The steps of a window that precede the span are missing.

    Args:
        signal: The data.
        sensor_indices: The index of each node in `signal.sensors`.
        layout: The sizes of a window.
        span: The steps of `signal` to load.
        topology: The graph over `span`, and the static features.
        lookback: The maximum number of steps that a window may read.
        fitting: Whether windows carry their step indices, which transforms use during a fit.
    """

    def __init__(
        self,
        signal: Signal,
        sensor_indices: np.ndarray,
        layout: Layout,
        span: range,
        topology: Topology | None = None,
        lookback: int | None = None,
        fitting: bool = False,
    ):
        self.layout = layout
        self.start = span.start
        self.topology = topology
        self.lookback = lookback or UNLIMITED_LOOKBACK
        self.fitting = fitting

        readings, age = forward_fill(signal.values, span.start, span.stop, sensor_indices)
        self.readings = torch.from_numpy(readings)
        self.age = torch.from_numpy(age)

        extended_span = range(span.start, span.stop + layout.reach)
        times = time_grid.extend_times(signal.times[: span.stop], layout.reach, signal.freq)
        country = signal.options.country
        calendar = compute_calendar(times[span.start :], signal.freq, country)
        self.calendar = torch.from_numpy(np.stack(calendar))

        self.covariates = signal.inputs
        self.covariate_values = [
            _load_covariate(covariate, sensor_indices, extended_span) for covariate in signal.inputs
        ]

        self.lagged_periods = indexer = None
        if layout.periods:
            max_lag_steps = self.lookback - layout.context
            indexer = LagIndexer(times, signal.freq, country, extended_span, max_lag_steps)
            self.lagged_periods = gather_periods(
                signal.values[: span.stop], sensor_indices, layout.periods, indexer
            )
        self.conditions = ConditionTables(signal, sensor_indices, layout, extended_span, indexer)

    def __len__(self) -> int:
        return len(self.readings)

    @property
    def device(self) -> torch.device:
        """The device of the tensors."""
        return self.readings.device

    def count_observed(self, node_mask: Tensor) -> Tensor:
        """Count the readings at each step among the nodes in `node_mask`, `[node, 1]`."""
        return ((self.age == 0) & node_mask).flatten(1).sum(1)

    def to(self, device: torch.device) -> "WindowDataset":
        """Return a copy whose tensors are on `device`."""
        dataset = copy.copy(self)
        dataset.readings = self.readings.to(device)
        dataset.age = self.age.to(device)
        dataset.calendar = self.calendar.to(device)
        dataset.conditions = self.conditions.to(device)
        dataset.covariate_values = [values.to(device) for values in self.covariate_values]
        if self.topology is not None:
            dataset.topology = self.topology.to(device)
        if self.lagged_periods is not None:
            dataset.lagged_periods = LaggedPeriods._make(
                tensor.to(device) for tensor in self.lagged_periods
            )
        return dataset

    def select_nodes(self, nodes: slice) -> "WindowDataset":
        """Return a view of `nodes`, without a graph."""
        view = copy.copy(self)
        view.topology = None
        view.conditions = self.conditions.select_nodes(nodes)
        view.readings = self.readings[:, nodes]
        view.age = self.age[:, nodes]
        view.covariate_values = [
            values if values.size(1) == 1 else values[:, nodes] for values in self.covariate_values
        ]
        if (periods := self.lagged_periods) is not None:
            view.lagged_periods = periods._replace(
                values=periods.values[:, nodes], spread=periods.spread[:, nodes]
            )
        return view

    def get_windows(self, origins: Tensor, history_mask: HistoryMask | None = None) -> Window:
        """Return the windows that end at `origins`. They contain no later measurement."""
        if history_mask is None:
            history_mask = HistoryMask.from_lookback(origins, self.lookback)
        context = self.layout.context
        window, steps = self._extract_windows(origins, context, self.layout.reach, history_mask)
        if self.topology is not None:
            network_steps = steps[:, context - self.layout.window : context]
            window = window.replace(topology=self.topology.select_steps(network_steps))
        if self.lagged_periods is None:
            return window
        # A window with a truncated history has no seasonal periods at all.
        is_truncated = history_mask.lookback < self.lookback
        last_visible_steps = origins - history_mask.outage_length
        last_visible_steps = last_visible_steps.masked_fill(is_truncated, -UNLIMITED_LOOKBACK)
        lagged_values, lagged_day_types, spread = self.lagged_periods.select_steps(
            steps, origins, last_visible_steps
        )
        same_day_type = lagged_day_types == classify_days(window.calendar.days_off)[:, None]
        window = self.conditions.add_earlier(window, steps, origins)
        return window.replace(earlier=lagged_values, alike=same_day_type, spread=spread)

    def get_prefix(self, step_count: int) -> Window:
        """Return the first `step_count` steps as one window without a horizon, to fit transforms."""
        origins = torch.tensor([step_count - 1], device=self.device)
        history_mask = HistoryMask.from_lookback(origins, UNLIMITED_LOOKBACK)
        window, _ = self._extract_windows(origins, step_count, 0, history_mask)
        return window

    def iter_prefix_blocks(self, step_count: int) -> Iterator[tuple[slice, Window]]:
        """Yield the result of `get_prefix` as a single block of all nodes."""
        yield slice(None), self.get_prefix(step_count)

    def get_targets(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the readings of the horizon, with 0 in their gaps, and the observed mask."""
        steps = origins[:, None] + torch.arange(1, self.layout.reach + 1, device=origins.device)
        observed_mask = take_steps(self.age, steps) == 0
        return take_steps(self.readings, steps).where(observed_mask, 0), observed_mask

    def _extract_windows(
        self, origins: Tensor, context: int, horizon: int, history_mask: HistoryMask
    ) -> tuple[Window, Tensor]:
        """Return the windows, with the last visible reading in each gap, and their step indices."""
        offsets = torch.arange(1 - context, horizon + 1, device=origins.device)
        steps = origins[:, None] + offsets
        past_steps = steps[:, :context]
        source_steps = torch.minimum(past_steps, (origins - history_mask.outage_length)[:, None])
        clamped_steps = source_steps.clamp_min(0)
        outage_age = (past_steps - source_steps).int()[..., None, None]
        age = take_steps(self.age, clamped_steps) + outage_age
        # The number of visible steps up to each step. A reading of that age precedes them all.
        visible_counts = history_mask.lookback[:, None] + offsets[:context]
        visible_counts = visible_counts.masked_fill(source_steps < 0, 0)
        hidden_mask = age >= visible_counts[..., None, None]
        readings = take_steps(self.readings, clamped_steps).masked_fill(hidden_mask, torch.nan)
        missing_mask = hidden_mask | (age > 0)
        repeated_mask = (readings == readings.roll(1, dims=1)) & ~missing_mask
        repeated_mask[:, 0] = False
        steps = steps.clamp_min(0)
        window = Window(
            readings=readings,
            missing=missing_mask,
            repeated=repeated_mask,
            age=age[:, -1:].minimum(visible_counts[:, -1:, None, None]),
            calendar=Calendar(*self.calendar[:, steps]),
            inputs=self._extract_covariates(steps, context),
            known=self.conditions.get_known_values(
                origins, context, horizon, history_mask.lookback
            ),
            rows=steps if self.fitting else None,
        )
        return window, steps

    def _extract_covariates(self, steps: Tensor, context: int) -> tuple[Channels, ...]:
        channel_groups = []
        for covariate, values in zip(self.covariates, self.covariate_values):
            names: tuple[str, ...] = (covariate.name,)
            channels = take_steps(values, steps if covariate.known else steps[:, :context])
            channels = channels[..., None]
            if covariate.categories:
                names = tuple(f"{covariate.name}={category}" for category in covariate.categories)
                channels = (channels == torch.arange(len(names), device=steps.device)).float()
            future = channels[:, context:] if covariate.known else None
            is_shared = covariate.values.shape[1] == 1
            channel_groups.append(Channels(names, channels[:, :context], future, is_shared))
        return tuple(channel_groups)


def _load_covariate(covariate: Covariate, sensor_indices: np.ndarray, span: range) -> Tensor:
    column_indices = sensor_indices if covariate.values.shape[1] > 1 else np.zeros(1, int)
    padded_values = pad_to_length(covariate.values, span.stop)
    filled_values, _ = forward_fill(padded_values, span.start, span.stop, column_indices)
    return torch.from_numpy(filled_values)

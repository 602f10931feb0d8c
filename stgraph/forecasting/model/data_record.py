"""The record of the data that a model has learned, against which an update is validated."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from stgraph.data.signal import Signal
from stgraph.forecasting.model.time_bins import count_bins_per_day, get_bin_length, to_ticks
from stgraph.forecasting.model.weekly_summary import WeeklySummary
from stgraph.utils.time_grid import Freq, get_step_length

_MAX_GAP_DAYS = 7  # a longer time without readings separates two spans


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """When the learned data had readings, and statistics of them.

    Attributes:
        spans: `[span, 2]`, the ticks of the first and the last reading of each span, in order.
        summary: The statistics, which older model files lack.
    """

    spans: np.ndarray
    summary: WeeklySummary | None = None

    @classmethod
    def from_step_count(cls, times: pd.Index, freq: Freq, step_count: int) -> Self:
        """Return a record without statistics, for `step_count` steps that end with `times`."""
        first_tick, last_tick = to_ticks(times[[0, -1]])
        first_tick -= (step_count - len(times)) * get_step_length(freq)
        return cls(np.array([[first_tick, last_tick]]))

    @classmethod
    def from_signal(
        cls, signal: Signal, columns: np.ndarray, observed_steps: np.ndarray, earlier: Self | None
    ) -> Self:
        """Record the `columns` of `signal`, and keep what `earlier` has where `signal` has nothing."""
        ticks = to_ticks(signal.times)[observed_steps]
        spans = np.stack([ticks, ticks], axis=1)
        day_length = count_bins_per_day(signal.freq) * get_bin_length(signal.freq)
        summary = WeeklySummary.from_signal(signal, columns, ticks[-1])
        if earlier is not None:
            spans = np.concatenate([earlier.clip_spans(ticks[0]), spans])
            if earlier.summary is not None:
                step_days = get_step_length(signal.freq) / day_length
                summary = summary.merge(
                    earlier.summary,
                    summary.compute_days(signal, columns),
                    day_count=len(signal) * step_days,
                    omitted_days=earlier.count_steps_before(ticks[0], signal.freq) * step_days,
                )
        is_gap = spans[1:, 0] - spans[:-1, 1] > _MAX_GAP_DAYS * day_length
        merged_spans = spans[np.r_[True, is_gap], 0], spans[np.r_[is_gap, True], 1]
        return cls(np.stack(merged_spans, axis=1), summary)

    def find_span_end(self, tick: int) -> int:
        """Return the end of the last span that starts by `tick`, or else that of the first span."""
        started_count = int(self.spans[:, 0].searchsorted(tick, "right"))
        return int(self.spans[max(started_count - 1, 0), 1])

    def clip_spans(self, stop_tick: int) -> np.ndarray:
        """Return the parts of the spans that precede `stop_tick`."""
        return self.spans[self.spans[:, 0] < stop_tick].clip(max=stop_tick - 1)

    def count_steps_before(self, stop_tick: int, freq: Freq) -> int:
        """Count the steps of the spans before `stop_tick`, by the nominal length of a step."""
        return int((np.diff(self.clip_spans(stop_tick)) // get_step_length(freq) + 1).sum())

"""The seasonal components of a whole signal, for imputation, anomaly detection and attribution."""

import copy
import functools
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stgraph.data import calendar
from stgraph.data.calendar import Calendar
from stgraph.data.quality.mask import QualityMask
from stgraph.data.signal import Signal
from stgraph.data.windows import lagged_periods, periods
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK
from stgraph.transforms.effect_removal import MIN_EFFECT_FACTOR
from stgraph.transforms.estimators.seasonal_profile import fit_profile


class FittedComponents(NamedTuple):
    """A model's components at each step of a signal. The defaults apply to an unknown sensor.

    Attributes:
        offset: The additive effect of known covariates, in `reading = factor × adjusted + offset`.
        factor: Their multiplicative effect.
        profile: The seasonal profile of the adjusted readings.
        closed_mask: The times at which a series is never observed.
        spread: The mean absolute deviation of the fitted readings from `profile`.
    """

    offset: Tensor = torch.tensor(0.0)
    factor: Tensor = torch.tensor(1.0)
    profile: Tensor = torch.tensor(torch.nan)
    closed_mask: Tensor = torch.tensor(False)
    spread: Tensor = torch.tensor(torch.nan)


class SeasonalDecomposition:
    """The readings of a signal with their fitted components, all as `[time, series]`.

    Args:
        signal: The data, aligned with the model, with the requested sensors first.
        sensor_count: The number of requested sensors.
        columns: The index in `signal.sensors` of each of the model's nodes.
        fitted: The model's components, each a scalar default or `[time, node, variable]`.
        omitted_step_count: The number of the model's training steps that `signal` does not contain.

    Attributes:
        values: The readings of the requested sensors.
        adjusted_values: `values` without the effects of known covariates. It is NaN where their
            factor is below `MIN_EFFECT_FACTOR`.
    """

    def __init__(
        self,
        signal: Signal,
        sensor_count: int,
        columns: np.ndarray,
        fitted: FittedComponents,
        omitted_step_count: int,
    ):
        arrays = calendar.compute_calendar(signal.times, signal.freq, signal.options.country)
        self.signal = signal
        self.calendar = Calendar(*map(torch.from_numpy, arrays))
        self.values = torch.tensor(signal.values[:, :sensor_count]).flatten(1)
        self.fitted = FittedComponents._make(
            self._align_component(component, default, columns)
            for component, default in zip(fitted, FittedComponents())
        )
        adjusted = (self.values - self.fitted.offset) / self.fitted.factor
        self.adjusted_values = adjusted.where(self.fitted.factor >= MIN_EFFECT_FACTOR, torch.nan)
        self.omitted_step_count = omitted_step_count

    def _align_component(self, component: Tensor, default: Tensor, columns: np.ndarray) -> Tensor:
        if not component.dim():
            return default.expand_as(self.values)
        aligned = default.expand(self.signal.values.shape).clone()
        aligned[:, columns] = component
        return aligned.flatten(1)[:, : self.values.size(1)]

    @functools.cached_property
    def quality(self) -> QualityMask:
        """The faults of `signal`, which has the requested sensors first."""
        return QualityMask(self.signal)

    @property
    def steps_per_day(self) -> int:
        """The number of steps per day; 1 for longer steps and for numbered steps."""
        return calendar.count_steps_per_day(self.signal.freq)

    def mask_readings(self, mask: Tensor) -> Self:
        """Return a copy whose `adjusted_values` have gaps where `mask` is true."""
        masked = copy.copy(self)
        masked.adjusted_values = self.adjusted_values.masked_fill(mask, torch.nan)
        return masked

    def estimate_profile(self) -> Tensor:
        """Blend the signal's leave-one-day-out profile with the model's, by their step counts."""
        count = self.adjusted_values.isfinite().sum(0)
        slot_count = calendar.count_slots(self.signal.freq)
        _, signal_profile = fit_profile(self.adjusted_values, self.calendar, slot_count)
        signal_profile = signal_profile.where(count > 0, self.fitted.profile)
        model_profile = self.fitted.profile.where(self.fitted.profile.isfinite(), signal_profile)
        model_weight = self.omitted_step_count / (self.omitted_step_count + count).clamp_min(1)
        return signal_profile.lerp(model_profile, model_weight)

    def summarize_earlier_periods(self, span: range) -> list[Tensor]:
        """Return each typical summary of earlier periods at the steps `span`, weekly ones first."""
        signal = self.signal
        values = self.adjusted_values.numpy()[..., None]
        columns = np.arange(values.shape[1])
        indexer = lagged_periods.LagIndexer(
            signal.times, signal.freq, signal.options.country, span, UNLIMITED_LOOKBACK
        )
        candidates = periods.choose_periods(signal.freq, 1, len(signal), UNLIMITED_LOOKBACK)
        summaries = []
        for period in sorted(candidates, key=lambda period: not period.is_weekly):
            if period.is_typical:
                summary, _ = lagged_periods.summarize_lags(
                    values, indexer.find_lagged_steps(period)[0], columns
                )
                summaries.append(torch.from_numpy(summary[..., 0]))
        return summaries

    def add_effects(self, adjusted: Tensor) -> Tensor:
        """Apply the effects of known covariates to values for the last `len(adjusted)` steps."""
        steps = slice(-len(adjusted), None)
        return adjusted * self.fitted.factor[steps] + self.fitted.offset[steps]

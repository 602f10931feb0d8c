"""The steps of a signal as formats 1 and 2 encode them: scaled, filled, and with a baseline."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import Calendar, compute_calendar, count_slots
from stgraph.data.days_off import SATURDAY
from stgraph.data.gap_filling import fill_gaps
from stgraph.data.signal import Signal
from stgraph.data.windows.lagged_periods import take_steps
from stgraph.data.windows.topology import Topology
from stgraph.io.tables.covariates import Covariate, pad_to_length
from stgraph.transforms.calendar_channels import compute_calendar_features
from stgraph.transforms.estimators.seasonal_profile import get_day_types
from stgraph.utils.time_grid import extend_times

_GAP_DECAY = 0.97  # of a residual, per step of a gap
# The gap filler forgets its initial state within the short burn-in, unless that has many gaps.
_SHORT_BURN_IN = 64
_LONG_BURN_IN = 512
_MAX_BURN_IN_GAPS = 36
_MAX_NEIGHBOR_RESIDUAL = 8.0  # in spreads


class EncodedSteps(NamedTuple):
    """Tensors of `[time, node or 1, channel]`, or windows of them with a leading batch dimension.

    `readings` and `missing_mask` end at the last origin, and the others include the horizon.
    """

    readings: Tensor
    missing_mask: Tensor
    baseline: Tensor
    node_past: Tensor
    node_known: Tensor
    shared_past: Tensor
    shared_known: Tensor
    calendar: Tensor  # time of day, day of week, holiday

    def advance_step(self, forecast: Tensor) -> "EncodedSteps":
        """Shift the windows by one step, with `forecast` as the new reading."""
        new_mask = torch.zeros_like(forecast, dtype=torch.bool)
        extended = self._replace(
            readings=torch.cat([self.readings, forecast], dim=1),
            missing_mask=torch.cat([self.missing_mask, new_mask], dim=1),
        )
        return EncodedSteps(*(field[:, 1:] for field in extended))


class LegacyWindow(NamedTuple):
    """A batch of windows with their graph."""

    steps: EncodedSteps
    topology: Topology


class LegacyDataset(NamedTuple):
    """The encoded steps from `start` on, with the interface of `WindowDataset`."""

    steps: EncodedSteps
    topology: Topology
    start: int
    window: int
    max_horizon: int

    def get_windows(self, origins: Tensor) -> LegacyWindow:
        """Return the windows at `origins`. Past covariates hold their value at the origin."""
        offsets = torch.arange(1 - self.window, self.max_horizon + 1, device=origins.device)
        full = (origins[:, None] + offsets).clamp_min(0)
        past = full[:, : self.window]
        held = torch.minimum(full, origins[:, None])
        indices = past, past, full, held, full, held, full, full
        steps = EncodedSteps(*map(take_steps, self.steps, indices))
        return LegacyWindow(steps, self.topology.select_steps(past))


class SignalEncoder:
    """Encodes a signal on the CPU, from the saved `recipe` and the tensors under `model.encoder`."""

    def __init__(self, recipe: dict[str, Any], tensors: dict[str, Tensor]):
        self.recipe = recipe
        self.tensors = tensors
        self.center = tensors["centre"]
        self.scale = tensors["scale"]
        self.profile = tensors["table"]

    def encode_span(
        self, signal: Signal, columns: np.ndarray, start: int, stop: int, max_horizon: int
    ) -> tuple[EncodedSteps, int]:
        """Return the steps up to `stop`, and the first one's index, which is at most `start`."""
        if self.profile.numel() and np.isnan(signal.values[start:stop]).any():
            gap_count = np.isnan(signal.values[max(start - _SHORT_BURN_IN, 0) : start]).sum(0).max()
            burn_in = _SHORT_BURN_IN if gap_count <= _MAX_BURN_IN_GAPS else _LONG_BURN_IN
            start = max(start - burn_in, 0)
        times = extend_times(signal.times[start:stop], max_horizon, signal.freq)
        arrays = compute_calendar(times, signal.freq, signal.options.country)
        calendar = Calendar(*map(torch.tensor, arrays))
        # In these formats, the weekend is Saturday and Sunday in every country.
        calendar = calendar._replace(
            weekend=(calendar.weekday >= SATURDAY).long(), workweek_day=calendar.weekday
        )
        node_past, node_known, shared_past, shared_known = self._encode_covariates(
            signal, columns, start, stop + max_horizon
        )
        baseline = self._compute_baseline(calendar, node_known, shared_known)
        readings = self._scale_values(signal.values[start:stop], columns)
        missing_mask = readings.isnan()
        if missing_mask.any():
            smoothed_values = fill_gaps(signal.values, start, stop, self.recipe["smoothing"])
            smoothed = self._scale_values(smoothed_values, columns).nan_to_num()
            readings = self._fill_readings(readings, smoothed, baseline[: stop - start])
        features = compute_calendar_features(
            self.recipe["calendar"], calendar, count_slots(signal.freq)
        )
        calendar_channels = (feature[:, None, None] for feature in features.values())
        steps = EncodedSteps(
            readings,
            missing_mask,
            baseline,
            node_past,
            node_known,
            shared_past,
            torch.cat([shared_known, *calendar_channels], dim=2),
            torch.stack([calendar.slot, calendar.weekday, calendar.holiday], dim=1),
        )
        return steps, start

    def _scale_values(self, values: np.ndarray, columns: np.ndarray) -> Tensor:
        return torch.from_numpy(values.take(columns, axis=1)).sub_(self.center).div_(self.scale)

    def _encode_covariates(
        self, signal: Signal, columns: np.ndarray, start: int, stop: int
    ) -> list[Tensor]:
        node_counts = len(columns), len(columns), 1, 1
        groups = [[torch.zeros(stop - start, node_count, 0)] for node_count in node_counts]
        for covariate, (mean, std) in zip(signal.inputs, self.tensors["input_statistics"].tolist()):
            values = fill_gaps(pad_to_length(covariate.values, stop), start, stop, alpha=1.0)
            if values.shape[1] > 1:
                values = values.take(columns, axis=1)
            x = torch.tensor(values)[..., None]
            if covariate.categories:
                x = (x == torch.arange(len(covariate.categories))).float()
            else:
                x = ((x - mean) / std).nan_to_num()
            groups[get_covariate_group(covariate)].append(x)
        return [torch.cat(group, dim=2) for group in groups]

    def _compute_baseline(self, calendar: Calendar, *known_groups: Tensor) -> Tensor:
        """Return the seasonal profile, with the effects of the known covariates."""
        profile = torch.zeros(len(calendar.slot), 1, self.center.size(1))
        if self.profile.numel():
            profile = self.profile[get_day_types(calendar), calendar.slot]
        weight = self.tensors["effects.weight"]
        if not weight.numel():
            return profile
        weight = weight.view(*self.center.shape, -1)
        baseline = weight[..., 0] * profile + weight[..., 1]
        group_weights = weight[..., 2:].split([group.size(2) for group in known_groups], dim=2)
        for group, group_weight in zip(known_groups, group_weights):
            baseline = baseline + torch.einsum("tnc,nvc->tnv", group, group_weight)
        return baseline

    def _fill_readings(self, readings: Tensor, smoothed: Tensor, baseline: Tensor) -> Tensor:
        """With a profile, estimate each missing residual from correlated sensors."""
        if not self.profile.numel():
            return smoothed
        spread = self.tensors["spread"]
        residual = (readings - baseline) / spread
        clipped = self._fill_residuals(residual).clamp(
            -_MAX_NEIGHBOR_RESIDUAL, _MAX_NEIGHBOR_RESIDUAL
        )
        neighbors = clipped[:, self.tensors["filler.peers"]]
        weight = self.tensors["filler.regression.weight"].view(*spread.shape, neighbors.size(2))
        shared = torch.einsum("tnpv,nvp->tnv", neighbors, weight)
        estimate = baseline + spread * (shared + self._fill_residuals(residual - shared))
        return smoothed.where(self.tensors["drifting"] | ~readings.isnan(), estimate)

    def _fill_residuals(self, residual: Tensor) -> Tensor:
        """Fill each gap with a smoothed value that decays toward zero."""
        values = residual.numpy().copy()
        alpha = self.recipe["smoothing"]
        state = np.zeros_like(values[0])
        for step_values in values:
            gap_mask = np.isnan(step_values)
            state = np.where(gap_mask, state * _GAP_DECAY, state + alpha * (step_values - state))
            step_values[gap_mask] = state[gap_mask]
        return torch.from_numpy(values)


def get_covariate_group(covariate: Covariate) -> int:
    """Return the index of the covariate's field among the four covariate fields of `EncodedSteps`."""
    return 2 * (covariate.values.shape[1] == 1) + covariate.known

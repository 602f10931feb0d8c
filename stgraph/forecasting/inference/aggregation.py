"""The assignment of sensors to groups and of steps to periods, and sums over them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.inference.forecast_batch import NO_TIME, ForecastLabels
from stgraph.forecasting.inference.period_bins import PeriodBins
from stgraph.forecasting.inference.period_history import PastTotals, PeriodHistory
from stgraph.forecasting.inference.prediction_input import PredictionInput
from stgraph.utils.identifiers import find_indices, normalize_id
from stgraph.utils.validation import make_unknown_name_error, to_list

type Groups = Mapping[Any, Iterable[Any]]


def parse_groups(groups: Groups | None) -> dict[str, list[str]]:
    """Normalize the names and ids of the `groups` argument."""
    if groups is None:
        return {}
    if not isinstance(groups, Mapping) or not groups:
        raise InvalidArgumentError(
            f"groups maps names to sensors, such as {{'corridor': ['a', 'b']}}; got {groups!r:.60}."
        )
    parsed = {
        normalize_id(name): list(map(normalize_id, to_list(sensors)))
        for name, sensors in groups.items()
    }
    for name, sensors in parsed.items():
        if not sensors:
            raise InvalidArgumentError(f"The group {name!r} has no sensors.")
    return parsed


class Aggregator:
    """Sums over groups of sensors, over periods, or both.

    A sensor adds nothing at a time when it is closed, or if it has never had a reading. A total to
    which no sensor adds anything is NaN.

    Attributes:
        labels: The labels of the totals.
        membership: `[target sensor, group]` of 0 and 1, or `None` without groups.
        periods: The periods, or `None` without `every`.
    """

    def __init__(
        self,
        data: PredictionInput,
        origins: range,
        labels: ForecastLabels,
        groups: dict[str, list[str]],
        every: Any,
    ):
        self.steps = np.array(labels.steps)
        self.membership = _build_membership(groups, labels.sensors) if groups else None
        self.labels = labels._replace(sensors=list(groups) or labels.sensors, is_total=True)
        self.periods = None
        if every is not None:
            self.periods = PeriodBins.from_times(labels.target_times, data.signal.freq, every)
            first_period = self.periods.period_indices[origins[0] + 1]
            self.history = PeriodHistory(data, int(self.periods.first_steps[first_period]))
            if len(self.steps) < self.steps[-1]:
                raise InvalidArgumentError(
                    f"every={every!r} sums whole periods, so it needs every step of the horizon."
                )
            counts = self.periods.find_complete_periods(np.array(origins), self.steps[-1])[1]
            if not counts.max():
                raise InvalidArgumentError(
                    f"No period of every={every!r} ends within the horizon of {self.steps[-1]} "
                    "steps. Fit with a longer horizon=, or forecast from a later origin."
                )
            period_numbers = list(range(1, counts.max() + 1))
            self.labels = self.labels._replace(
                target_times=self.periods.times, steps=period_numbers
            )

    def find_time_indices(self, origins: np.ndarray) -> np.ndarray:
        """Return `[origin, step]` indices into `labels.target_times`."""
        if self.periods is None:
            return origins[:, None] + self.steps
        first_periods, counts = self.periods.find_complete_periods(origins, self.steps[-1])
        offsets = np.arange(len(self.labels.steps))
        return np.where(offsets < counts[:, None], first_periods[:, None] + offsets, NO_TIME)

    def compute_totals(
        self, origin: int, time_indices: np.ndarray, forecast_mask: Tensor, values: Tensor
    ) -> np.ndarray:
        """Sum forecasts, `[sample, step, sensor, variable]`, over `forecast_mask`.

        A period that has begun includes its readings so far, with expected values in their gaps.
        """
        values = values if forecast_mask.all() else values.where(forecast_mask, 0)
        return self._sum_values(origin, time_indices, forecast_mask, values, is_actual=False)

    def compute_actual_totals(
        self, origin: int, time_indices: np.ndarray, forecast_mask: Tensor, actual: Tensor
    ) -> np.ndarray:
        """Sum readings, `[step, sensor, variable]`. A gap in `forecast_mask` makes its total NaN."""
        values = actual.where(forecast_mask, actual.nan_to_num())[None]
        return self._sum_values(origin, time_indices, forecast_mask, values, is_actual=True)[0]

    def compute_width_factors(
        self, origin: int, time_indices: np.ndarray, forecast_mask: Tensor
    ) -> np.ndarray:
        """Return `[step, group, variable]`, by which the gaps before the origin widen an interval.

        Each expected value is taken to add as much variance as a step of the horizon does.
        """
        counts = self._sum_steps(origin, time_indices, forecast_mask[None].float())
        gap_counts = torch.zeros_like(counts)
        if past := self._sum_past(origin, time_indices):
            gap_counts[:, 0] = past.gap_count
        ratios = self._sum_sensors(gap_counts) / self._sum_sensors(counts).clamp_min(1)
        return (1 + ratios[0]).sqrt().numpy()

    def _sum_values(
        self,
        origin: int,
        time_indices: np.ndarray,
        forecast_mask: Tensor,
        sums: Tensor,
        is_actual: bool,
    ) -> np.ndarray:
        sums = self._sum_steps(origin, time_indices, sums)
        counts = self._sum_steps(origin, time_indices, forecast_mask[None].float())
        if past := self._sum_past(origin, time_indices):
            sums[:, 0] += past.actual if is_actual else past.expected
            counts[:, 0] += past.has_value
        return self._sum_sensors(sums).where(self._sum_sensors(counts) > 0, torch.nan).numpy()

    def _sum_steps(self, origin: int, time_indices: np.ndarray, values: Tensor) -> Tensor:
        if self.periods is None:
            return values
        step_periods = self.periods.period_indices[origin + self.steps]
        membership = torch.from_numpy(time_indices[:, None] == step_periods).float().T
        return _sum_members(values, membership, 1)

    def _sum_sensors(self, values: Tensor) -> Tensor:
        return values if self.membership is None else _sum_members(values, self.membership, 2)

    def _sum_past(self, origin: int, time_indices: np.ndarray) -> PastTotals | None:
        """Return the part of the first period up to `origin`, if it has begun."""
        if self.periods is None or time_indices[0] == NO_TIME:
            return None
        first_step = int(self.periods.first_steps[time_indices[0]])
        return self.history.sum_readings(first_step, int(origin)) if first_step <= origin else None


def _sum_members(values: Tensor, membership: Tensor, axis: int) -> Tensor:
    """Multiply `axis` by `[member, total]`. A NaN affects only the totals that contain it."""
    values = values.movedim(axis, -1)
    if not values.sum().isnan():
        return (values @ membership).movedim(-1, axis)
    nan_mask = values.isnan().float() @ membership > 0
    return (values.nan_to_num() @ membership).masked_fill(nan_mask, torch.nan).movedim(-1, axis)


def _build_membership(groups: dict[str, list[str]], sensors: list[str]) -> Tensor:
    membership = torch.zeros(len(sensors), len(groups))
    for group_index, members in enumerate(groups.values()):
        indices = find_indices(members, sensors)
        if (indices < 0).any():
            raise make_unknown_name_error("sensor", members[indices.argmin()], sensors)
        membership[indices, group_index] = 1
    return membership

"""The earlier origins whose errors the intervals of a later origin follow."""

import math
from typing import NamedTuple, Self

import numpy as np

from stgraph.data.calendar import count_steps_per_day
from stgraph.utils.time_grid import Freq

_STEP_ORIGIN_COUNT = 4  # few suffice, as each has an error for every step and sensor
_TOTAL_ORIGIN_COUNT = 28  # each has one error for a total
_HORIZON_COUNT = 2  # the origins span at least this many horizons, so that every step has errors
_DAY_FRACTION = (math.sqrt(5) - 1) / 2  # its multiples cover the times of day most evenly
_MAX_UPDATES_PER_SPACING = 8


class ErrorSchedule(NamedTuple):
    """Evenly spaced origins before an update point.

    Update points lie on a grid through the last fitted step. They therefore do not depend on the
    first row of a table, and the origins of a backtest share them.

    Attributes:
        origin_count: The number of origins.
        spacing: The steps between origins.
        lag: The steps from the latest origin to the update point.
        update_interval: The steps between update points. It divides `spacing`.
    """

    origin_count: int
    spacing: int
    lag: int
    update_interval: int

    @classmethod
    def for_steps(cls, freq: Freq, max_horizon: int) -> Self:
        """Return the schedule for single steps, whose origins vary in their time of day."""
        spacing = max(
            round(_DAY_FRACTION * count_steps_per_day(freq)),
            math.ceil(_HORIZON_COUNT * max_horizon / _STEP_ORIGIN_COUNT),
        )
        return cls(_STEP_ORIGIN_COUNT, spacing, min(max_horizon, spacing), spacing)

    @classmethod
    def for_totals(cls, freq: Freq, max_horizon: int) -> Self:
        """Return the schedule for totals, whose origins have the time of day of the update point."""
        day = count_steps_per_day(freq)
        spacing = day * math.ceil(_HORIZON_COUNT * max_horizon / (_TOTAL_ORIGIN_COUNT * day))
        update_interval = spacing // math.gcd(spacing, _MAX_UPDATES_PER_SPACING)
        return cls(_TOTAL_ORIGIN_COUNT, spacing, spacing, update_interval)

    def find_update_point(self, origin: int, last_fitted_step: int) -> int:
        """Return the latest update point at or before `origin`."""
        return int(origin - (origin - last_fitted_step) % self.update_interval)

    def list_origins(self, update_point: int) -> np.ndarray:
        """Return the origins before `update_point`, the latest first."""
        return update_point - self.lag - self.spacing * np.arange(self.origin_count)

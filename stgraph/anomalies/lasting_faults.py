"""The faults that are long enough to distort a baseline, found from daily levels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.anomalies.episodes import Episodes
from stgraph.anomalies.level_shifts import WEEK_DAYS, PriorLevels, ShiftSearch
from stgraph.anomalies.sensor_groups import MIN_NETWORK_SENSORS, find_affected_sensors
from stgraph.anomalies.stabilizer import VarianceStabilizer
from stgraph.transforms.estimators.neighbor_regression import predict_from_neighbors
from stgraph.transforms.estimators.seasonal_decomposition import SeasonalDecomposition
from stgraph.utils.time_grid import DAY, to_microseconds

_MIN_REFERENCE_DAYS = 2 * WEEK_DAYS


class LastingFaults(NamedTuple):
    """The result of `find_lasting_faults`. Its episodes are in steps, and cover whole days.

    Attributes:
        sensor_shifts: The level shifts of single series.
        network_shifts: Those of most sensors. Their `series` is the index of the variable.
        outlier_mask: `[time, series]`, the days that are far from the surrounding weeks.
    """

    sensor_shifts: Episodes
    network_shifts: Episodes
    outlier_mask: Tensor


def find_lasting_faults(
    decomposition: SeasonalDecomposition, stabilizer: VarianceStabilizer, min_noise: Tensor
) -> LastingFaults:
    """Search the daily levels, first as they are and then without what other sensors explain.

    A step of more than a day counts as one day. `min_noise` is `[series]`, in stabilized units.
    """
    daily = _DailyLevels(decomposition, stabilizer)
    prior = daily.compute_prior()
    search = ShiftSearch(daily.levels, daily.period, min_noise.numpy(), prior)
    variable_count = len(decomposition.signal.variables)
    own_shifts = search.find_shifts(daily.levels)
    group_shifts, network_signs = _attribute_shifts(search, own_shifts, variable_count)

    # A shift also distorts the adjusted levels of its neighbors, so a second pass masks the first's.
    levels = torch.from_numpy(daily.levels)
    scale = torch.from_numpy(search.noise[-1]).clamp_min(1e-30)
    standardized = (levels - levels.nanmean(0)) / scale
    shifts = group_shifts
    for _ in range(2):
        regressors = standardized.masked_fill(shifts.to_dense_signs(levels.shape) != 0, torch.nan)
        prediction = predict_from_neighbors(regressors, standardized.nan_to_num(), daily.period)
        adjusted_levels = (levels - scale * prediction).numpy()
        adjusted_search = ShiftSearch(adjusted_levels, daily.period, min_noise.numpy(), prior)
        shifts = adjusted_search.find_shifts(daily.levels).drop_overlapping(network_signs)
        shifts = shifts.merge_episodes(group_shifts, levels.shape)
        if not len(shifts.series):
            break

    outlier_mask = torch.from_numpy(
        search.find_outlier_days() | adjusted_search.find_outlier_days()
    )
    if decomposition.steps_per_day > 1:  # a fault may cover only a few steps of its outer days
        outlier_mask = torch.max_pool1d(outlier_mask.T.float(), 3, 1, 1).T > 0
    network_shifts = Episodes.from_signs(network_signs)
    # A single week is no reference for all sensors, as it may be a week of holidays.
    has_reference = network_shifts.start + prior.day_count >= _MIN_REFERENCE_DAYS
    return LastingFaults(
        daily.convert_to_steps(shifts),
        daily.convert_to_steps(network_shifts.filter_by_mask(has_reference)),
        outlier_mask[daily.days],
    )


class _DailyLevels:
    """The mean stabilized reading of each day, relative to the mean at each time of day.

    Attributes:
        days: `[time]`, the day of each step.
        period: The number of days after which the levels repeat.
        levels: `[day, series]`, NaN on holidays and with under half of the usual readings.
    """

    def __init__(self, decomposition: SeasonalDecomposition, stabilizer: VarianceStabilizer):
        self.decomposition = decomposition
        self.stabilizer = stabilizer
        calendar = decomposition.calendar
        if 0 < to_microseconds(decomposition.signal.freq) <= DAY:
            self.period = WEEK_DAYS
            self.days = calendar.cycle - calendar.cycle[0]
            slots = calendar.slot
        else:
            self.period = 1
            self.days = torch.arange(len(decomposition.signal))
            slots = torch.zeros_like(self.days)
        values = stabilizer.apply(decomposition.adjusted_values)
        values = values.masked_fill(calendar.holiday[:, None] > 0, torch.nan)
        self._slot_means = _average_groups(values, slots)[0][slots]
        levels, counts = _average_groups(values - self._slot_means, self.days)
        typical_counts = counts.where(counts > 0, torch.nan).nanmedian(0).values
        self.levels = levels.where(counts >= typical_counts / 2, torch.nan).numpy()

    def compute_prior(self) -> PriorLevels:
        """Return the model's profile, unless the signal has nearly all days that it was fitted on."""
        fitted = self.decomposition.fitted
        day_count = self.decomposition.omitted_step_count / self.decomposition.steps_per_day
        if day_count < _MIN_REFERENCE_DAYS:
            unknown = np.full_like(self.levels, np.nan)
            return PriorLevels(unknown, unknown[0], 0)
        profile = self.stabilizer.apply(fitted.profile)
        noise = (self.stabilizer.apply(fitted.profile + fitted.spread) - profile).nanmean(0)
        levels = _average_groups(profile - self._slot_means, self.days)[0]
        return PriorLevels(levels.numpy(), noise.numpy(), day_count)

    def convert_to_steps(self, episodes: Episodes) -> Episodes:
        """Convert `start` and `stop` from days to steps."""
        start, stop = np.searchsorted(self.days.numpy(), [episodes.start, episodes.stop])
        return episodes._replace(start=start, stop=stop)


def _attribute_shifts(
    search: ShiftSearch, shifts: Episodes, variable_count: int
) -> tuple[Episodes, Tensor]:
    """Return the shifts that spare other sensors, and the network's signs, `[day, variable]`."""
    shape = (len(search.levels), -1, variable_count)
    z_scores = (search.weekly_deviation / search.noise.clip(1e-30)).reshape(shape)
    sensors, variables = np.divmod(shifts.series, variable_count)
    is_separate = np.array(
        [
            find_affected_sensors(sign * z_scores[day, :, variable])[sensor]
            for day, sign, sensor, variable in zip(shifts.start, shifts.sign, sensors, variables)
        ],
        bool,
    )
    signs = shifts.filter_by_mask(~is_separate).to_dense_signs(search.levels.shape)
    has_level = torch.from_numpy(np.isfinite(search.levels)) | (signs != 0)
    sensor_counts = has_level.reshape(shape).sum(1)
    votes = signs.reshape(shape).sum(1)
    is_majority = (votes.abs() > sensor_counts / 2) & (sensor_counts >= MIN_NETWORK_SENSORS)
    # Too few sensors cannot form a network, so each is named.
    is_separate |= (sensor_counts < MIN_NETWORK_SENSORS).numpy()[shifts.start, variables]
    return shifts.filter_by_mask(is_separate), votes.sign() * is_majority


def _average_groups(values: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Return the means and the counts of `[time, series]` for each value of `groups`, `[time]`."""
    totals, counts = (
        values.new_zeros(int(groups.max()) + 1, values.size(1)).index_add_(0, groups, terms)
        for terms in (values.nan_to_num(), values.isfinite().float())
    )
    return totals / counts, counts

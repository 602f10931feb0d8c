"""The search for high and low episodes and spikes in standardized deviations."""

import numpy as np
import torch
from torch import Tensor

from stgraph.anomalies.deviations import Deviations
from stgraph.anomalies.episodes import Episodes, find_episodes
from stgraph.anomalies.level_shifts import WEEK_DAYS, weigh_evidence
from stgraph.anomalies.sensor_groups import MIN_NETWORK_SENSORS, find_affected_sensors
from stgraph.transforms.estimators.neighbor_regression import predict_from_neighbors
from stgraph.transforms.estimators.statistics import subsample_steps
from stgraph.transforms.outliers import apply_median_filter

_MAX_AVERAGING_DAYS = 8  # an episode can be longer
_LEVEL_HALF_WIDTH_DAYS = 14  # of the running median that estimates the local level
_MIN_NETWORK_REFERENCE = 0.1  # in mean absolute deviations
_GROUP_FRACTION = 0.25  # of the sensors; a fault of fewer is found by regression on the others
_MIN_GROUP_DAYS = 1 / 8  # a shorter event at many sensors is usually real, such as a traffic jam
_MAX_RESIDUAL_RATIO = 2.0  # to the series' deviation; a larger residual is due to its neighbors
_MIN_RESOLUTION_MULTIPLE = 4  # of an episode's total deviation, so that a rare count is normal
# A spike is a jump of this many times a quantile of the jumps, with a minimum residual.
_JUMP_QUANTILE = 0.99
_SPIKE_JUMP_FACTOR = 2.5
_MIN_SPIKE_RESIDUAL = 4.0
_MIN_RELATIVE_JUMP = 0.05  # a lower bound on that quantile, relative to the range of the readings


class EpisodeSearch:
    """The searches over `deviations`.

    Attributes:
        network_deviation: `[time, variable]`, the median envelope deviation over the sensors.
    """

    def __init__(self, deviations: Deviations):
        self.deviations = deviations
        self.steps_per_day = deviations.steps_per_day
        self.max_length = _MAX_AVERAGING_DAYS * self.steps_per_day
        self.outlier_mask = deviations.lasting_faults.outlier_mask
        self._min_sums = _MIN_RESOLUTION_MULTIPLE * deviations.resolution
        envelope = deviations.split_variables(deviations.envelope)
        self._sensor_counts = envelope.isfinite().sum(1)
        self._sorted_envelope = torch.from_numpy(np.sort(envelope.numpy(), axis=1))  # NaN is last
        self.network_deviation = (self._get_quantile(0.5, -1) + self._get_quantile(0.5, 1)) / 2

    def find_network_episodes(self) -> Episodes:
        """Return the episodes of the median sensor. Their `series` is the index of the variable."""
        deviations = self.deviations
        episodes = self._find_common_episodes(self.network_deviation, 0.5).drop_smaller(
            deviations.split_variables(deviations.unscaled).nansum(1),
            deviations.split_variables(self._min_sums).sum(0),
        )
        shifts = deviations.lasting_faults.network_shifts
        return episodes.merge_episodes(shifts, self.network_deviation.shape)

    def find_sensor_episodes(self, network_episodes: Episodes) -> Episodes:
        """Return the episodes of single series, but not those that follow `network_episodes`."""
        deviations = self.deviations
        shape = deviations.raw.shape
        group_episodes = self._find_group_episodes()
        group_mask = group_episodes.to_dense_signs(shape) != 0
        # A fault also distorts the residuals of its neighbors, so a second pass masks the first's.
        episode_mask = group_mask
        for _ in range(2):
            residual = self._compute_residual(episode_mask)
            episodes = find_episodes(
                residual, self.max_length, deviations.min_reference, self.outlier_mask
            )
            episode_mask = group_mask | (episodes.to_dense_signs(shape) != 0)
        has_jump = self._find_isolated_jumps() * residual.sign() > 0
        spike_mask = has_jump & (residual.abs() > _MIN_SPIKE_RESIDUAL) & ~episode_mask
        episodes = episodes.append_episodes(Episodes.from_signs(residual.where(spike_mask, 0)))
        network_signs = network_episodes.to_dense_signs(self.network_deviation.shape)
        episodes = episodes.drop_overlapping(network_signs).append_episodes(group_episodes)
        episodes = episodes.drop_smaller(deviations.unscaled, self._min_sums)
        return episodes.merge_episodes(self._refine_shifts(), shape)

    def _get_quantile(self, fraction: float, sign: int) -> Tensor:
        """Return the envelope deviation that `fraction` of the sensors reach in direction `sign`."""
        counts = self._sensor_counts
        ranks = (fraction * counts).ceil().long().clamp_min(1)
        indices = (counts - ranks if sign > 0 else ranks - 1).clamp_min(0)
        quantile = self._sorted_envelope.gather(1, indices[:, None])[:, 0]
        return quantile.where(counts >= MIN_NETWORK_SENSORS, torch.nan)

    def _find_common_episodes(self, deviation: Tensor, fraction: float) -> Episodes:
        """Search `[time, variable]`, a deviation that `fraction` of the sensors share."""
        min_reference = torch.full_like(deviation[0], _MIN_NETWORK_REFERENCE)
        outlier_counts = self.deviations.split_variables(self.outlier_mask).sum(1)
        suspect_mask = outlier_counts >= fraction * self._sensor_counts
        return find_episodes(deviation, self.max_length, min_reference, suspect_mask)

    def _find_group_episodes(self) -> Episodes:
        """Return the simultaneous faults of so many sensors that they would explain each other."""
        deviation = self.deviations.split_variables(self.deviations.standardized)
        records = []
        for sign in 1, -1:
            quantile = self._get_quantile(_GROUP_FRACTION, sign)
            events = self._find_common_episodes(quantile, _GROUP_FRACTION)
            is_long = events.lengths >= _MIN_GROUP_DAYS * self.steps_per_day
            events = events.filter_by_mask(is_long & (events.sign == sign))
            for variable, start, stop, _ in zip(*events):
                means = sign * deviation[start:stop, :, variable].nanmean(0).numpy()
                sensors = np.flatnonzero(find_affected_sensors(means))
                if len(sensors) > 1:
                    all_series = sensors * self.deviations.variable_count + variable
                    records += [(series, start, stop, sign) for series in all_series]
        return Episodes.from_records(records)

    def _refine_shifts(self) -> Episodes:
        """Move both ends of each level shift, by up to a day, to where half its size is reached."""
        deviation = self.deviations.raw.numpy()
        margin = self.steps_per_day
        records = []
        for series, start, stop, sign in zip(*self.deviations.lasting_faults.sensor_shifts):
            size = float(self.deviations.raw[start:stop, series].nanmean())
            if margin > 1 and sign * size > 0:
                offset = max(start - margin, 0)
                relative_deviation = deviation[offset : stop + margin, series] / size
                excess = relative_deviation - 0.5
                excess[margin:] *= weigh_evidence(relative_deviation[margin:], WEEK_DAYS * margin)
                gain = np.append(0, np.nancumsum(excess))
                start = offset + gain[: start - offset + margin].argmin()
                # It has not ended if the steps after it amount to less than half a normal day.
                is_ongoing = stop + margin >= len(deviation)
                is_ongoing &= gain[-2 * margin :].max() - gain[-1] < margin / 4
                last_gains = gain[stop - margin - offset :]
                stop = len(deviation) if is_ongoing else stop - margin + last_gains.argmax()
            records.append((series, start, stop, sign))
        return Episodes.from_records(records)

    def _compute_residual(self, episode_mask: Tensor) -> Tensor:
        """Return the deviation that neither the other sensors nor the local level explain."""
        deviation = self.deviations.standardized
        regressors = deviation.masked_fill(episode_mask, torch.nan)
        prediction = predict_from_neighbors(regressors, regressors.nan_to_num(), self.steps_per_day)
        residual = deviation - prediction
        detrended = residual - _estimate_local_level(residual, self.steps_per_day)
        residual = _compute_minmod(residual, detrended)
        return _compute_minmod(residual, _MAX_RESIDUAL_RATIO * deviation)

    def _find_isolated_jumps(self) -> Tensor:
        """Return the rare jumps away from both the adjacent steps and the expected value, or 0."""
        deviation = self.deviations.unscaled
        jump = deviation - apply_median_filter(deviation[None])[0]
        jump_quantile = subsample_steps(jump).abs().nanquantile(_JUMP_QUANTILE, 0)
        value_quantile = subsample_steps(self.deviations.values).nanquantile(_JUMP_QUANTILE, 0)
        min_jump = _MIN_RELATIVE_JUMP * (value_quantile - self.deviations.minimum)
        threshold = _SPIKE_JUMP_FACTOR * jump_quantile.maximum(min_jump)
        jump = _compute_minmod(jump, 2 * deviation)
        return jump.where(jump.abs() > threshold, 0)


def _compute_minmod(left: Tensor, right: Tensor) -> Tensor:
    """Return the argument with the smaller magnitude, or 0 if their signs differ."""
    return left.sign() * left.abs().minimum((right * left.sign()).clamp_min(0))


def _estimate_local_level(deviation: Tensor, steps_per_day: int) -> Tensor:
    """Return the centered running median of the daily means, at each step."""
    step_count = len(deviation)
    margin = _LEVEL_HALF_WIDTH_DAYS * steps_per_day
    padding = 0, 0, margin, margin + -step_count % steps_per_day
    padded = torch.nn.functional.pad(deviation, padding, value=torch.nan)
    daily_means = padded.unflatten(0, (-1, steps_per_day)).nanmean(1)
    level = daily_means.unfold(0, 2 * _LEVEL_HALF_WIDTH_DAYS + 1, 1).nanmedian(2).values
    return level.repeat_interleave(steps_per_day, dim=0)[:step_count].nan_to_num()

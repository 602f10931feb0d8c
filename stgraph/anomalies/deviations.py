"""Standardized deviations from a seasonal baseline that faults do not distort."""

import torch
from torch import Tensor

from stgraph.anomalies.lasting_faults import find_lasting_faults
from stgraph.anomalies.stabilizer import VarianceStabilizer
from stgraph.transforms.estimators.seasonal_decomposition import SeasonalDecomposition
from stgraph.transforms.estimators.statistics import subsample_steps
from stgraph.transforms.estimators.variance_stabilization import estimate_scale_by_slot

# As a fraction of a series' mean above its minimum, so that a very steady series rarely alerts.
_MIN_RELATIVE_NOISE = 0.04
_MIN_SCALE_FRACTION = 0.04  # of that noise, for a time of day without any variation
_RESOLUTION_RANK = 6  # a smaller change that is rarer than this may itself be a fault
_TAIL_FRACTION = 0.01
_MAX_TAIL_WIDTH = 3.0  # times the range between the tails


class Deviations:
    """The deviations of a signal from its baseline, as `[time, series]`.

    Args:
        decomposition: The signal and its fitted components.
        fault_mask: The stuck readings and the overflows.

    Attributes:
        lasting_faults: The level shifts and the outlier days. The baseline excludes both.
        values: The adjusted readings. Like the fields below, they have gaps at `fault_mask` and in
            the level shifts of single sensors, except for `raw`.
        standardized: The deviation from the mean of the profile and the summaries of earlier
            periods, in units of its mean absolute value.
        raw: `standardized` without those gaps.
        envelope: The deviation from the nearest of those estimates, and 0 between them.
        unscaled: `standardized` in the units of the data.
        min_reference: `[series]`, the smallest `standardized` deviation that can be typical.
        minimum: `[series]`, the lowest of `values`, except for extreme ones.
        resolution: `[series]`, the smallest recurring change of a reading, such as 1 for counts.
        variable_count: The number of consecutive series that belong to one sensor.
        steps_per_day: As in `decomposition`.
    """

    def __init__(self, decomposition: SeasonalDecomposition, fault_mask: Tensor):
        self.variable_count = len(decomposition.signal.variables)
        self.steps_per_day = decomposition.steps_per_day
        self.resolution = _estimate_resolution(decomposition.values)
        raw_values = decomposition.adjusted_values
        decomposition = decomposition.mask_readings(fault_mask)
        trimmed = _trim_extremes(decomposition.adjusted_values)
        stabilizer = VarianceStabilizer(trimmed, self.steps_per_day, self.resolution)
        stabilized = stabilizer.apply(decomposition.adjusted_values)
        mean = trimmed.nanmean(0).nan_to_num()
        lower = mean.lerp(stabilizer.minimum, _MIN_RELATIVE_NOISE)
        min_noise = stabilizer.apply(mean) - stabilizer.apply(lower)
        self.lasting_faults = find_lasting_faults(decomposition, stabilizer, min_noise)
        shift_mask = self.lasting_faults.sensor_shifts.to_dense_signs(stabilized.shape) != 0
        decomposition = decomposition.mask_readings(shift_mask)
        self.values = decomposition.adjusted_values
        stabilized = stabilized.masked_fill(shift_mask, torch.nan)

        outlier_mask = self.lasting_faults.outlier_mask
        normal = decomposition.mask_readings(outlier_mask)
        summaries = normal.summarize_earlier_periods(range(len(raw_values)))
        estimates = stabilizer.apply(torch.stack([normal.estimate_profile(), *summaries]))
        expected = estimates.nanmean(0)
        normal_deviation = (stabilized - expected).masked_fill(outlier_mask, torch.nan)
        scale = estimate_scale_by_slot(normal_deviation, decomposition.calendar.slot)
        scale = scale.maximum(_MIN_SCALE_FRACTION * min_noise)
        # A shift can cover the whole signal, which then has no normal deviation.
        has_scale = normal_deviation.isfinite().any(0) | (min_noise == 0)
        scale = scale.where(has_scale, min_noise / _MIN_RELATIVE_NOISE)
        self.minimum = stabilizer.minimum
        self.standardized = (stabilized - expected) / scale
        self.raw = (stabilizer.apply(raw_values) - expected) / scale
        minimum = estimates.nan_to_num(torch.inf).amin(0)
        maximum = estimates.nan_to_num(-torch.inf).amax(0)
        self.envelope = (stabilized - stabilized.clamp(minimum, maximum)) / scale
        self.unscaled = self.values - stabilizer.invert(expected)
        self.min_reference = min_noise / scale.mean(0)
        self._profile_offset = (expected - estimates[0]) / scale

    def split_variables(self, values: Tensor) -> Tensor:
        """Map `[..., series]` to `[..., sensor, variable]`."""
        return values.unflatten(-1, (values.size(-1) // self.variable_count, self.variable_count))

    def compute_network_shift(self) -> Tensor:
        """Return `[time, variable]`, the median deviation from the profile during network shifts.

        The summaries of earlier periods follow such a shift, so they understate it. Outside of the
        shifts, the result is NaN.
        """
        shape = (len(self.raw), self.variable_count)
        shift_mask = self.lasting_faults.network_shifts.to_dense_signs(shape) != 0
        steps = shift_mask.any(1)
        deviation = self.standardized[steps] + self._profile_offset[steps]
        median = torch.full(shape, torch.nan)
        median[steps] = self.split_variables(deviation).nanmedian(1).values
        return median.where(shift_mask, torch.nan)


def _estimate_resolution(values: Tensor) -> Tensor:
    """Return one of the smallest changes of each series, or 0 if it hardly ever changes."""
    changes = subsample_steps(values.diff(dim=0)).abs()
    smallest = changes.where(changes > 0, torch.inf).topk(_RESOLUTION_RANK, 0, largest=False)
    return smallest.values[-1].nan_to_num(posinf=0)


def _trim_extremes(values: Tensor) -> Tensor:
    """Return `values` with gaps where they lie far outside of their central range."""
    probabilities = torch.tensor([_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    low, high = subsample_steps(values).nanquantile(probabilities, 0)
    width = _MAX_TAIL_WIDTH * (high - low).where(high > low, torch.inf)
    return values.masked_fill((values < low - width) | (values > high + width), torch.nan)

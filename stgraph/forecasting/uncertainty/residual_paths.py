"""Past residuals over whole horizons and all sensors, which give samples realistic correlations."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stgraph.utils.identifiers import find_indices

REFERENCE_LEVEL = 90.0  # of the interval in whose widths residuals are measured
MIN_PATH_COUNT = 32
BOUND_RESIDUAL = 0.89  # of a reading at a typical bound; `min_scale` makes it less than 1

_MAX_PATH_COUNT = 400
_MAX_ELEMENTS = 2_000_000  # of all paths in a model file
_MIN_SCALE_FRACTION = 0.25  # of a series' mean error, so that a rare count survives a zero width
_MIN_SCALE_MULTIPLES = 1, 16, 256  # the last makes the widths irrelevant
_MIN_LIKELIHOOD_GAIN = 0.1  # per error, for another multiple than the first
_WIDTH_TO_ERROR_RATIO = 4  # of a 90% interval to the mean absolute error, for Gaussian errors
_OUTLIER_RESIDUAL = 4  # a larger one counts as this in a mean
_MAX_RESIDUAL = 1e4  # within the range of float16
# A 90% prediction interval from n Gaussian errors, t(n) * sqrt(1 + 1 / n), exceeds the one for a
# known variance by about this fraction, divided by n.
_SMALL_SAMPLE_CORRECTION = 1.43


def choose_path_count(path_element_count: int) -> int:
    """Return how many paths of `path_element_count` values each to store."""
    return int(np.clip(_MAX_ELEMENTS // path_element_count, 2 * MIN_PATH_COUNT, _MAX_PATH_COUNT))


def list_bound_probabilities(levels: list[float]) -> list[float]:
    """Return the probabilities of the median, and of each level's lower and upper bound."""
    return [0.5, *((100 + sign * level) / 200 for level in levels for sign in (-1, 1))]


class ResidualPaths(NamedTuple):
    """Residuals, each divided by the interval width on its side plus `min_scale`.

    Attributes:
        residuals: `[path, step, sensor, variable]`, NaN where the reading was missing.
        min_scale: `[sensor, variable]`, or 0 for a series without errors of its own.
        origins: `[path]`, in steps after the last fitted step. It is empty if they are unknown.
        held_out_mask: `[path]`, the paths from the validation span, which are out of sample.
        width_factor: The correction of the intervals of totals for the few independent paths.
    """

    residuals: Tensor
    min_scale: Tensor
    origins: Tensor
    held_out_mask: Tensor
    width_factor: float

    @classmethod
    def from_forecasts(
        cls, forecasts: Tensor, actual: Tensor, origins: Tensor, max_horizon: int
    ) -> Self:
        """Build the paths from `[path, step, sensor, variable, 3]` forecasts with their bounds."""
        mean_error = (actual - forecasts[..., 0]).abs().nanmean((0, 1)).nan_to_num()
        min_scale = _choose_min_scale(forecasts, actual, _MIN_SCALE_FRACTION * mean_error)
        residuals = scale_residuals(forecasts, actual, min_scale).half()
        residuals = residuals.masked_fill(mean_error == 0, torch.nan)
        held_out_mask = torch.zeros_like(origins, dtype=torch.bool)
        return cls(
            residuals, min_scale, origins, held_out_mask, compute_width_factor(origins, max_horizon)
        )

    def calibrate_in_sample_paths(self, held_out_mask: Tensor) -> "ResidualPaths":
        """Mark the held-out paths, and scale the others up to their mean absolute residual."""
        residuals = self.residuals.float()
        sizes = residuals.abs().clamp_max(_OUTLIER_RESIDUAL)
        ratio = sizes[held_out_mask].nanmean() / sizes[~held_out_mask].nanmean()
        residuals[~held_out_mask] *= ratio.nan_to_num(nan=1, posinf=1).clamp_min(1)
        residuals = residuals.clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL).half()
        return self._replace(residuals=residuals, held_out_mask=held_out_mask)

    def select_paths(self, indices: Tensor) -> "ResidualPaths":
        """Return the paths at `indices`."""
        return self._replace(
            residuals=self.residuals[indices],
            origins=self.origins[indices],
            held_out_mask=self.held_out_mask[indices],
        )

    def find_nearest_held_out(self, origins: np.ndarray, spacing: int) -> np.ndarray:
        """Return the held-out path nearest to each of `origins`, or -1 if none is in its spacing."""
        distances = np.abs(origins[:, None] - self.origins.numpy())
        distances[:, ~self.held_out_mask.numpy()] = spacing
        return np.where(2 * distances.min(1) < spacing, distances.argmin(1), -1)

    def select_sensors(self, sensors: list[str], requested: list[str]) -> "ResidualPaths":
        """Return the paths of `requested`. One that is not in `sensors` borrows another's residuals."""
        indices = find_indices(requested, sensors)
        unseen_mask = indices < 0
        ranks = np.argsort(np.argsort(np.array(requested)[unseen_mask]))
        indices[unseen_mask] = np.argsort(sensors)[ranks % len(sensors)]
        min_scale = self.min_scale[indices].masked_fill(torch.from_numpy(unseen_mask)[:, None], 0)
        return self._replace(residuals=self.residuals[:, :, indices], min_scale=min_scale)

    def fill_missing(self, sensors: list[str]) -> "ResidualPaths":
        """Convert to float32, and fill each gap from another sensor of the same path and step."""
        if not self.residuals.isnan().any():
            return self._replace(residuals=self.residuals.float())
        order = torch.from_numpy(np.argsort(sensors))  # the result must not depend on their order
        residuals = self.residuals[:, :, order].float()
        observed_mask = residuals.isfinite()
        donors = observed_mask.to(torch.uint8).argsort(dim=2, descending=True, stable=True)
        donor_ranks = (~observed_mask).cumsum(2) % observed_mask.sum(2, keepdim=True).clamp_min(1)
        replacements = residuals.gather(2, donors.gather(2, donor_ranks))
        residuals = residuals.where(observed_mask, replacements).nan_to_num()
        return self._replace(residuals=residuals[:, :, order.argsort()])


def compute_width_factor(origins: Tensor, max_horizon: int) -> float:
    """Return the small-sample correction for paths at `origins`. Overlapping paths count as one."""
    independent_count = 1 + (origins.sort().values.diff() / max_horizon).clamp_max(1).sum()
    return 1 + _SMALL_SAMPLE_CORRECTION / float(independent_count)


def scale_residuals(forecasts: Tensor, actual: Tensor, min_scale: Tensor) -> Tensor:
    """Return the errors of `[..., step, sensor, variable, 3]` forecasts in the units of the paths."""
    residuals = actual - forecasts[..., 0]
    lower_scale, upper_scale = _compute_scales(forecasts, min_scale)
    scaled = residuals / upper_scale.where(residuals > 0, lower_scale).clamp_min(1e-30)
    return scaled.clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL)


def apply_residuals(residuals: Tensor, forecast: Tensor, min_scale: Tensor) -> Tensor:
    """Invert `scale_residuals` for all paths, around one `[step, sensor, variable, 3]` forecast."""
    lower_scale, upper_scale = _compute_scales(forecast, min_scale)
    return torch.addcmul(forecast[..., 0], residuals, upper_scale.where(residuals > 0, lower_scale))


def _choose_min_scale(forecasts: Tensor, actual: Tensor, default: Tensor) -> Tensor:
    """Raise the minimum scale of a series whose widths do not predict the size of its errors.

    That is so for rare counts, which lie outside their intervals. A residual from a narrow interval
    would become a huge error in a wider one. The criterion is the likelihood of Laplace errors.
    """
    errors = actual - forecasts[..., 0]
    candidates = torch.stack([multiple * default for multiple in _MIN_SCALE_MULTIPLES])
    losses = []
    for min_scale in candidates:
        lower_scale, upper_scale = _compute_scales(forecasts, min_scale)
        scale = torch.maximum(lower_scale, upper_scale).where(errors.isfinite(), torch.nan)
        losses.append(scale.log().nanmean((0, 1)) + (errors.abs() / scale).nanmean((0, 1)).log())
    losses[0] -= _MIN_LIKELIHOOD_GAIN
    return candidates.gather(0, torch.stack(losses).nan_to_num().argmin(0, keepdim=True))[0]


def _compute_scales(forecasts: Tensor, min_scale: Tensor) -> tuple[Tensor, Tensor]:
    point, lower, upper = forecasts.unbind(-1)
    expected_error = (upper - lower).nanmean(-3, keepdim=True) / _WIDTH_TO_ERROR_RATIO
    min_scale = min_scale.where(min_scale > 0, _MIN_SCALE_FRACTION * expected_error)
    return point - lower + min_scale, upper - point + min_scale

"""The features from which the interval model predicts the size of forecast errors."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from stgraph.data.windows.window import Layout, Window
from stgraph.nn.blocks import apply_signed_log
from stgraph.transforms.calendar_channels import compute_calendar_features

# Saved weights depend on the order of the features.
WINDOW_FEATURE_COUNT = 28
STEP_FEATURE_COUNT = 15

_TRAILING_SPANS = 1, 3, 12  # steps, in addition to `layout.recent`
_REPEAT_SPAN = 3  # steps in which repeated readings are counted
_MAX_AGE = 10_000  # steps
_MIN_SCALE_FRACTION = 0.01  # of the series' mean error
# These gains give their features the magnitude of the others.
_STEP_GAIN = 4
_CALENDAR_GAIN = 2
# The logarithm of any ratio lies between -3 and 4.
_LOG_OFFSET = 0.05
_MAX_LOG_RATIO = 4


class IntervalFeatures(NamedTuple):
    """The inputs of the interval model for a batch of windows.

    Attributes:
        scale: `[batch, 1 or max_horizon, node, target]`, the size of recent errors and changes, in
            data units.
        window_features: `[batch, 1, node, target, feature]`.
        step_features: `[batch, max_horizon, node, target, feature]`.
    """

    scale: Tensor
    window_features: Tensor
    step_features: Tensor


class _TrailingMeans(NamedTuple):
    """Means over increasingly long suffixes of a window, each `[batch, 1, node, target]`."""

    last: Tensor
    short: Tensor
    long: Tensor
    recent: Tensor

    @classmethod
    def from_values(cls, values: Tensor, recent_step_count: int) -> Self:
        spans = *_TRAILING_SPANS, recent_step_count
        return cls(*(values[:, -span:].nanmean(1, keepdim=True) for span in spans))


def compute_interval_features(
    raw_window: Window,
    window: Window,
    output: Tensor,
    forecast: Tensor,
    mean_error: Tensor,
    layout: Layout,
) -> IntervalFeatures:
    """Compute the features. All are ratios, so they are independent of a series' units.

    Args:
        raw_window: The windows before the pipeline.
        window: The windows after the pipeline.
        output: The network's output.
        forecast: The forecast in data units.
        mean_error: `[node, target]`, the mean absolute training error.
        layout: The window sizes.
    """
    residual = _compute_residual(window)
    differences = residual.diff(dim=1, prepend=torch.full_like(residual[:, :1], torch.nan))
    mean_changes = _TrailingMeans.from_values(differences.abs(), layout.recent)
    mean_residuals = _TrailingMeans.from_values(residual.abs(), layout.recent)
    spread = mean_error.expand_as(forecast)
    if window.spread is not None:
        spread = (window.spread * window.unit)[:, window.context :].nan_to_num()
    mean_spread = spread.mean(1, keepdim=True)
    scales = _stack_features(
        mean_changes.long, mean_changes.recent, mean_residuals.long, mean_spread
    )
    scale = scales.nanmean(4) + _MIN_SCALE_FRACTION * mean_error + 1e-12
    readings = raw_window.readings[:, -layout.recent :].nan_to_num()
    amplitude = (readings - readings.mean(1, keepdim=True)).abs().mean(1, keepdim=True) + scale

    volatility = _log_ratio(_stack_features(*mean_changes, *mean_residuals) / scale[..., None])
    network_volatility = volatility.mean(2, keepdim=True).expand_as(volatility)
    trend = _TrailingMeans.from_values(differences, layout.recent)
    signed_means = _stack_features(
        *_TrailingMeans.from_values(residual, layout.recent), trend.last, trend.short
    )
    direction = apply_signed_log(signed_means.nan_to_num() / scale[..., None])
    state = _stack_features(
        (mean_error / scale).log().nan_to_num(nan=0, posinf=0, neginf=0).clamp(-1, 1),
        _log_ratio(mean_spread / scale),
        _log_ratio(amplitude / scale),
        apply_signed_log(readings[:, -1:] / amplitude),
        raw_window.missing.float().mean(1, keepdim=True),
        raw_window.repeated[:, -_REPEAT_SPAN:].float().mean(1, keepdim=True),
    )
    window_features = torch.cat([volatility, network_volatility, direction, state], dim=4)

    offsets = _compute_forecast_offsets(readings, forecast)
    disagreements = _compute_disagreements(window, output)
    step_features = _stack_features(
        _log_ratio(spread / mean_spread),
        *(apply_signed_log(_STEP_GAIN * offset / amplitude) for offset in offsets),
        *(apply_signed_log(_STEP_GAIN * value / scale) for value in disagreements),
        *_compute_time_features(raw_window, layout),
    )
    if window.doubt is not None:
        scale = scale + window.doubt * window.unit
    return IntervalFeatures(scale, window_features, step_features)


def _compute_residual(window: Window) -> Tensor:
    """Return the readings minus the seasonal baseline, or else minus their mean, in data units."""
    residual = window.observed * window.unit
    if window.usual is None:
        return residual - residual.nanmean(1, keepdim=True)
    return residual


def _compute_time_features(raw_window: Window, layout: Layout) -> list[Tensor]:
    """Return the calendar, the step ahead, and the age of the last reading relative to that step."""
    step = torch.arange(1, layout.reach + 1, device=raw_window.age.device)[:, None, None]
    calendar = compute_calendar_features(
        ("clock", "working_day"), raw_window.calendar, layout.slots
    )
    future = slice(raw_window.context, None)
    return [
        *(_CALENDAR_GAIN * feature[:, future, None, None] for feature in calendar.values()),
        step.log() / 2,
        1 / step,
        (1 + raw_window.age.clamp_max(_MAX_AGE) / step).log(),
    ]


def _compute_forecast_offsets(readings: Tensor, forecast: Tensor) -> list[Tensor]:
    """Return each step's forecast relative to zero, to the readings and to the previous step."""
    last_reading = readings[:, -1:]
    return [
        forecast,
        forecast - last_reading,
        (forecast - last_reading).abs(),
        forecast - readings.mean(1, keepdim=True),
        forecast - readings.amax(1, keepdim=True),
        torch.cat([last_reading, forecast], dim=1).diff(dim=1),
    ]


def _compute_disagreements(window: Window, output: Tensor) -> list[Tensor]:
    """Return the forecast's distance from the seasonal baseline, and the spread of its heads."""
    deviation = head_spread = torch.zeros_like(output)
    if window.baseline is not None:
        deviation = (output + window.baseline) * window.unit
    if window.alternatives is not None:
        head_spread = window.alternatives.abs().mean(4) * window.unit
    return [deviation, head_spread]


def _stack_features(*features: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*features), dim=4)


def _log_ratio(ratio: Tensor) -> Tensor:
    return (ratio.nan_to_num(1) + _LOG_OFFSET).log().clamp_max(_MAX_LOG_RATIO)

"""How formats 1 and 2 convert a window to a network's batch, and its output to a forecast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stgraph.data.windows.topology import Topology
from stgraph.forecasting.model.strategies import SubModel
from stgraph.forecasting.serialization.legacy.signal_encoder import EncodedSteps
from stgraph.nn import Batch, LagPool
from stgraph.transforms.outliers import apply_median_filter

_CLIP_LIMIT = 12.0  # in spreads
_MAX_GAIN = 20.0
_PAST_STEP_COUNT = 12  # up to the origin
_LATEST_STEP_COUNT = 3  # the last of those
_HORIZON_BLOCK_COUNT = 4


class EncodedBatch(NamedTuple):
    """A network's input. The scaled forecast is `offset + scale * output`."""

    batch: Batch
    offset: Tensor
    scale: Tensor


class SeasonalLagMatrices(nn.Module):
    """Linear maps that read the steps around the origin, whole periods earlier in a long window."""

    block_matrix: Tensor
    change_matrices: Tensor

    def __init__(self, window: int, steps: Sequence[int], periods: Sequence[int]):
        super().__init__()
        offsets = torch.tensor([*range(1 - _PAST_STEP_COUNT, 1), *steps])
        lags = offsets[:, None] - torch.arange(1 - window, 1)
        masks = [torch.zeros(0, *lags.shape, dtype=torch.bool)]
        for period in periods:
            all_mask = (lags % period == 0) & (lags > 0)
            last_mask = all_mask & (all_mask.cumsum(1) == all_mask.sum(1, keepdim=True))
            masks.append(torch.stack([last_mask, all_mask])[: window // period])
        weights = nn.functional.normalize(torch.cat(masks).float(), p=1, dim=2)
        sizes = [_PAST_STEP_COUNT - _LATEST_STEP_COUNT, _LATEST_STEP_COUNT, len(steps)]
        older, latest, future = weights.split(sizes, dim=1)
        latest = latest.mean(1, keepdim=True)
        pooled_future = LagPool(len(steps), 0, _HORIZON_BLOCK_COUNT).matrix @ future
        blocks = torch.cat([older.mean(1, keepdim=True), latest, pooled_future], dim=1)
        self.register_buffer("block_matrix", blocks.flatten(0, 1))
        self.register_buffer("change_matrices", future - latest)


class BatchEncoder(nn.Module):
    """Encodes windows for one network, from the tensors under `model.encoder`.

    Attributes:
        regression_weight: The weights of the linear baseline, if the recipe has one.
    """

    zero: Tensor
    spread: Tensor
    drift_mask: Tensor
    min_level: Tensor
    max_level: Tensor
    log_gain_range: Tensor
    regression_weight: Tensor | None

    def __init__(
        self,
        recipe: dict[str, Any],
        tensors: dict[str, Tensor],
        regression_weight: Tensor | None,
        window: int,
        steps: Sequence[int],
        periods: list[int],
    ):
        super().__init__()
        self.recipe = recipe
        self.window = window
        self.has_gap_channel = bool(tensors["flags"].any())
        self.has_baseline = bool(tensors["table"].numel() or tensors["effects.weight"].numel())
        self.register_buffer("zero", -tensors["centre"] / tensors["scale"])
        self.register_buffer("spread", tensors["spread"])
        self.register_buffer("drift_mask", tensors["drifting"])
        self.register_buffer("min_level", tensors["low"])
        self.register_buffer("max_level", tensors["high"])
        self.register_buffer("log_gain_range", tensors["gains"])
        self.register_buffer("regression_weight", regression_weight)
        self.lag_pool = LagPool(window)
        self.horizon_pool = LagPool(len(steps), keep=0)
        self.block_pool = LagPool(window, keep=0)
        has_seasonal_lags = recipe["anchor"] and recipe["echoes"] and self.lag_pool.length < window
        self.seasonal = SeasonalLagMatrices(window, steps, periods if has_seasonal_lags else [])

    @property
    def channel_counts(self) -> tuple[int, int]:
        """The channels of `x` and of `known`, per target variable."""
        past_count = 1 + (self.recipe["anchor"] or self.has_baseline) + self.has_gap_channel
        return past_count, self.has_baseline + len(self.seasonal.change_matrices)

    def forward(self, steps: EncodedSteps, submodel: SubModel, topology: Topology) -> EncodedBatch:
        """Encode the windows `steps` for `submodel`."""
        if not self.log_gain_range.numel():
            return self._encode_batch(steps, submodel, topology)
        gain = self._estimate_gain(steps)
        steps = steps._replace(readings=self.zero.lerp(steps.readings, 1 / gain))
        batch, offset, scale = self._encode_batch(steps, submodel, topology)
        return EncodedBatch(batch, self.zero.lerp(offset, gain), gain * scale)

    def _estimate_gain(self, steps: EncodedSteps) -> Tensor:
        """Return the ratio of a window to its baseline, where it exceeds the training range."""
        readings = self.block_pool(steps.readings) - self.zero
        baseline = self.block_pool(steps.baseline[:, : self.window]) - self.zero
        weight = baseline.clamp_min(1e-6)
        ratios, order = (readings / weight).sort(dim=1)
        cumulative_weight = weight.gather(1, order).cumsum(1)
        median_index = (cumulative_weight < cumulative_weight[:, -1:] / 2).sum(1, keepdim=True)
        log_gain = ratios.gather(1, median_index).clamp(1 / _MAX_GAIN, _MAX_GAIN).log()
        residual = readings - baseline
        additive_error = (residual - residual.mean(1, keepdim=True)).abs().sum(1, keepdim=True)
        multiplicative_error = (readings - log_gain.exp() * baseline).abs().sum(1, keepdim=True)
        confidence = (2 * additive_error / (multiplicative_error + 1e-6) - 1).clamp(0, 1)
        confidence = confidence * (baseline.amax(1, keepdim=True) / self.spread - 1).clamp(0, 1)
        lower, upper = self.log_gain_range
        return (confidence * _compute_excess(log_gain, lower, upper, log_gain)).exp()

    def _estimate_level(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's shift outside the training range, and a drifting series' scale."""
        scale = torch.ones_like(self.spread)
        if not self.recipe["follow"]:
            return torch.zeros_like(scale), scale
        level = residual[:, -1:].where(self.drift_mask, residual.mean(1, keepdim=True))
        volatility = (residual - level).abs().mean(1, keepdim=True)
        scale = (0.5 + 0.5 * volatility).where(self.drift_mask, scale)
        return _compute_excess(level, self.min_level, self.max_level, residual[:, -1:]), scale

    def _encode_batch(
        self, steps: EncodedSteps, submodel: SubModel, topology: Topology
    ) -> EncodedBatch:
        window = self.window
        future_indices = submodel.steps + (window - 1)
        past_baseline = steps.baseline[:, :window]
        future_baseline = steps.baseline.index_select(1, future_indices)
        residual = (steps.readings - past_baseline) / self.spread
        if self.recipe["anchor"] and self.recipe["despike"] and window >= 3:
            residual = residual.where(self.drift_mask, _clip_spikes(residual))
        shift, local_scale = self._estimate_level(residual)
        residual = (residual - shift) / local_scale
        offset = shift * self.spread
        scale = self.spread * local_scale

        past = (
            [steps.readings - offset, residual] if self.has_baseline else [steps.readings - offset]
        )
        known = [future_baseline.clamp(-_CLIP_LIMIT, _CLIP_LIMIT)] if self.has_baseline else []
        if self.regression_weight is not None:
            past = [x.clamp(-_CLIP_LIMIT, _CLIP_LIMIT) for x in (past[0], residual)]
            known += [_map_steps(matrix, past[1]) for matrix in self.seasonal.change_matrices]
            baseline_change = (future_baseline - past_baseline[:, -1:]) / scale
            regression = self._apply_regression(residual, baseline_change)
            offset = offset + future_baseline + scale * regression
        if self.has_gap_channel:
            past.append(steps.missing_mask.float())
        covariates = steps.node_past, steps.node_known, steps.shared_past, steps.shared_known
        past += [x[:, :window] for x in covariates]
        known += [x.index_select(1, future_indices) for x in (steps.node_known, steps.shared_known)]
        future_calendar = steps.calendar.index_select(1, future_indices)
        time_of_day, day_of_week, holiday = torch.cat(
            [steps.calendar[:, :window], future_calendar], dim=1
        ).unbind(2)
        x, future = (
            torch.cat([channels.expand(-1, -1, len(self.zero), -1) for channels in group], dim=3)
            for group in (past, known)
        )
        batch = Batch(x, future, time_of_day, day_of_week, holiday, **topology.fields)
        return EncodedBatch(batch, offset, scale)

    def _apply_regression(self, residual: Tensor, baseline_change: Tensor) -> Tensor:
        features = [self.lag_pool(residual), torch.ones_like(residual[:, :1])]
        if self.has_baseline:
            features.append(self.horizon_pool(baseline_change) / 4)
        features.append(_map_steps(self.seasonal.block_matrix, residual))
        x = torch.cat(features, dim=1).flatten(2)
        return torch.einsum("bfs,sfh->bhs", x, self.regression_weight).unflatten(
            2, self.spread.shape
        )


def _map_steps(matrix: Tensor, x: Tensor) -> Tensor:
    return (matrix @ x.flatten(2)).unflatten(2, x.shape[2:])


def _compute_excess(value: Tensor, lower: Tensor, upper: Tensor, far_value: Tensor) -> Tensor:
    """Return the excess over a range, which blends into `far_value` half a range further out."""
    excess = value - value.clamp(lower, upper)
    return excess.lerp(far_value, (2 * excess.abs() / (upper - lower + 1e-6)).clamp_max(1))


def _clip_spikes(residual: Tensor) -> Tensor:
    median = apply_median_filter(residual)
    return residual.clamp(median - _CLIP_LIMIT, median + _CLIP_LIMIT)

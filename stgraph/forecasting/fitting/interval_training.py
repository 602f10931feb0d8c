"""Quantile regression for the interval model's widths, and their conformal calibration."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from stgraph.forecasting.uncertainty.interval_features import (
    STEP_FEATURE_COUNT,
    WINDOW_FEATURE_COUNT,
    IntervalFeatures,
)
from stgraph.forecasting.uncertainty.interval_model import QUANTILE_COUNT, IntervalModel
from stgraph.training.loop import StepArguments, run_steps
from stgraph.training.optimizer_step import OptimizerStep
from stgraph.training.training_step import TrainingStep

_TAIL_PROBABILITY = 0.05  # the widths are those of 90% intervals; other levels are multiples
_BATCH_SIZE = 1024
_MAX_EPOCHS = 16
_MIN_STEPS = 60
_PEAK_LR = 1e-2
_WARM_UP_STEPS = 10
_BETAS = 0.9, 0.99
# These two keep training from amplifying rounding differences.
_EPSILON = 1e-2  # of Adam, which would otherwise turn a tiny gradient into a full step
_SMOOTHING = 0.15  # of the loss's kink at each bound, relative to the width
_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 5.0
# Whole blocks of time are held out, because neighboring residuals are correlated.
_BLOCK_COUNT = 16
_HOLDOUT_BLOCK_INTERVAL = 4
_VALIDATION_SAMPLE_COUNT = 15_000
_SHRINKAGE_COUNT = 11  # candidates from 0 to 1
_CHUNK_SIZE = 2**15  # residuals per forward pass, which bounds the memory of the hidden layers
_FEATURE_TAIL = 0.005  # the fraction at each end of a feature that lies outside its range
_MAX_SCALED_RESIDUAL = 1e3  # keeps the loss finite


class ResidualSamples(NamedTuple):
    """Single residuals in time order, with their scales, `[sample]`, and `[sample, feature]`."""

    residuals: Tensor
    scales: Tensor
    features: Tensor

    @classmethod
    def from_indices(cls, residuals: Tensor, features: IntervalFeatures, indices: Tensor) -> Self:
        """Gather the `[sample, 4]` `indices` of `[batch, max_horizon, node, target]` residuals."""
        batch, step, node, target = indices.unbind(1)
        step_index = batch, step, node, target
        window_index = batch, torch.zeros_like(step), node, target
        columns = [features.window_features[window_index], features.step_features[step_index]]
        scales = features.scale.expand_as(residuals)
        return cls(residuals[step_index], scales[step_index], torch.cat(columns, dim=1))

    def select_samples(self, index: Tensor) -> "ResidualSamples":
        """Return the samples at an index or a mask."""
        return ResidualSamples(*(field[index] for field in self))

    def draw_indices(self, count: int) -> Tensor:
        """Return `count` random indices, with replacement."""
        return torch.randint(len(self.residuals), (count,), device=self.residuals.device)

    def split_blocks(self) -> tuple["ResidualSamples", "ResidualSamples"]:
        """Return the training and the held-out samples. With very few, both are the same."""
        count = len(self.residuals)
        blocks = torch.arange(count, device=self.residuals.device) * _BLOCK_COUNT // count
        holdout_mask = (blocks + 1) % _HOLDOUT_BLOCK_INTERVAL == 0
        training = self.select_samples(~holdout_mask)
        return training, self.select_samples(holdout_mask) if holdout_mask.any() else training


class _IntervalScore(nn.Module):
    """The smoothed mean interval score of the indexed samples, in units of their scales."""

    def __init__(self, model: IntervalModel, samples: ResidualSamples):
        super().__init__()
        self.model = model
        self.samples = samples

    def forward(self, indices: Tensor) -> Tensor:
        residuals, scales, features = self.samples.select_samples(indices)
        scaled = (residuals / scales).clamp(-_MAX_SCALED_RESIDUAL, _MAX_SCALED_RESIDUAL)
        widths = _predict_widths(self.model, features)
        smoothing = _SMOOTHING * widths.detach()
        excess = smoothing * softplus((torch.stack([-scaled, scaled], dim=1) - widths) / smoothing)
        scores = (widths + excess / _TAIL_PROBABILITY).sum(1)
        return (scores * _compute_sample_weights(scales)).mean()


def train_interval_model(
    model: IntervalModel, samples: ResidualSamples, validation: ResidualSamples, max_steps: int
) -> None:
    """Fit the feature range and the widths, and shrink the widths as far as other samples demand."""
    training, holdout = samples.split_blocks()
    features = samples.features[samples.draw_indices(_VALIDATION_SAMPLE_COUNT)]
    probabilities = features.new_tensor([_FEATURE_TAIL, 1 - _FEATURE_TAIL])
    model.feature_range = features[:, :WINDOW_FEATURE_COUNT].quantile(probabilities, dim=0)
    step_count = min(max_steps, _MAX_EPOCHS * len(training.residuals) // _BATCH_SIZE)
    step_count = max(step_count, _MIN_STEPS)

    def iter_steps() -> Iterator[StepArguments]:
        for number in range(1, step_count + 1):
            decay = 2 * (step_count + 1 - number) / step_count
            lr = _PEAK_LR * min(1, number / _WARM_UP_STEPS, decay)
            yield StepArguments(training.draw_indices(_BATCH_SIZE), lr)

    model.requires_grad_(True)
    try:
        run_steps(_build_training_step(model, training), iter_steps())
    finally:
        model.requires_grad_(False).zero_grad()
    exponents = torch.linspace(0, 1, _SHRINKAGE_COUNT).tolist()
    scores = _score_exponents(model, holdout, exponents)
    scores *= _score_exponents(model, validation, exponents)
    model.shrink_widths(exponents[scores.argmin()])


def compute_conformal_quantiles(model: IntervalModel, samples: ResidualSamples) -> Tensor:
    """Return the weighted quantiles of the absolute residuals, in units of their predicted widths."""
    widths = [_predict_widths(model, chunk) for chunk in samples.features.split(_CHUNK_SIZE)]
    return _compute_quantiles(samples, torch.cat(widths), np.linspace(0, 1, QUANTILE_COUNT))


def _compute_quantiles(
    samples: ResidualSamples, widths: Tensor, probabilities: np.ndarray
) -> Tensor:
    """Wide intervals weigh more, so that certain zeros, as at night, do not count as coverage."""
    lower_width, upper_width = (samples.scales[:, None] * widths).unbind(1)
    scores = samples.residuals.abs() / upper_width.where(samples.residuals > 0, lower_width)
    quantiles = np.quantile(
        scores.cpu().numpy(),
        probabilities,
        weights=_compute_sample_weights(lower_width + upper_width).double().cpu().numpy(),
        method="inverted_cdf",
    )
    return torch.from_numpy(quantiles).to(scores)


def _score_exponents(
    model: IntervalModel, samples: ResidualSamples, exponents: list[float]
) -> np.ndarray:
    """Return the interval score of the calibrated widths, after raising them to each exponent."""
    if len(samples.residuals) > _VALIDATION_SAMPLE_COUNT:
        samples = samples.select_samples(samples.draw_indices(_VALIDATION_SAMPLE_COUNT))
    predicted_widths = _predict_widths(model, samples.features)
    scaled = (samples.residuals / samples.scales).clamp(-_MAX_SCALED_RESIDUAL, _MAX_SCALED_RESIDUAL)
    weights = _compute_sample_weights(samples.scales)
    scores = []
    for exponent in exponents:
        widths = predicted_widths**exponent
        widths = widths * _compute_quantiles(samples, widths, np.array([1 - 2 * _TAIL_PROBABILITY]))
        excess = (torch.stack([-scaled, scaled], dim=1) - widths).relu()
        scores.append(float(((widths + excess / _TAIL_PROBABILITY).sum(1) * weights).mean()))
    return np.array(scores)


def _build_training_step(model: IntervalModel, samples: ResidualSamples) -> TrainingStep:
    parameters = list(model.parameters())
    lr = torch.zeros((), dtype=torch.float64)
    optimizer = torch.optim.AdamW(parameters, lr, _BETAS, _EPSILON, _WEIGHT_DECAY, fused=True)
    optimizer_step = OptimizerStep(parameters, optimizer, lr, _MAX_GRADIENT_NORM)
    target_counts = torch.ones_like(samples.scales)
    return TrainingStep(_IntervalScore(model, samples), target_counts, optimizer_step, _BATCH_SIZE)


def _predict_widths(model: IntervalModel, features: Tensor) -> Tensor:
    return model.predict_widths(*features.split([WINDOW_FEATURE_COUNT, STEP_FEATURE_COUNT], dim=1))


def _compute_sample_weights(scales: Tensor) -> Tensor:
    """Weight large series more, so that many idle ones do not determine their intervals."""
    return scales.sqrt() / scales.sqrt().mean()

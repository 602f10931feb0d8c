"""Stage 7 of a fit: the intervals and the residual paths, from the model's residuals."""

import torch
from torch import Tensor

from stgraph.forecasting.fitting.augmentation import make_history_dropout
from stgraph.forecasting.fitting.budget import FitBudget
from stgraph.forecasting.fitting.interval_training import (
    ResidualSamples,
    compute_conformal_quantiles,
    train_interval_model,
)
from stgraph.forecasting.fitting.objective import Objective
from stgraph.forecasting.fitting.origins import subsample_origins
from stgraph.forecasting.fitting.path_collection import collect_paths
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.forecast_model import split_origins

_MAX_RESIDUAL_COUNT = 600_000  # from each of the training and the validation span
_MEAN_ERROR_DIVISOR = 6  # one in this many calibration windows estimates each series' mean error


def calibrate_intervals(
    plan: FitPlan, objective: Objective, budget: FitBudget, network_step_count: int
) -> None:
    """Fit the interval model and store residual paths, if there is a validation span.

    A warm start keeps its interval network. Its conformal quantiles move toward the new ones by
    the fraction of a full validation span that is out of sample.
    """
    validation_origins = budget.validation_origins
    if not len(validation_origins):
        return
    model = objective.model
    interval_model = model.interval_model
    window_count = budget.count_calibration_windows(is_trained=network_step_count > 0)
    training_origins = subsample_origins(budget.training_origins, window_count)
    old_mean_error = interval_model.mean_error
    interval_model.mean_error = _estimate_mean_error(objective, training_origins)
    training_samples = _collect_residuals(objective, training_origins, use_history_dropout=True)
    validation_samples = _collect_residuals(
        objective, validation_origins, use_history_dropout=False
    )

    if not interval_model.is_calibrated:
        max_steps = budget.count_interval_steps(network_step_count)
        train_interval_model(interval_model, training_samples, validation_samples, max_steps)
    old_quantiles = interval_model.conformal_quantiles
    # Training residuals can only understate later ones; if they are larger, validation was easy.
    interval_model.conformal_quantiles = torch.maximum(
        compute_conformal_quantiles(interval_model, training_samples.split_blocks()[1]),
        compute_conformal_quantiles(interval_model, validation_samples),
    )
    if plan.warm_start is not None:
        mean_error = interval_model.mean_error
        interval_model.mean_error = mean_error.where(mean_error > 0, old_mean_error)
        if old_quantiles.numel():
            validation_step_count = len(plan.dataset) - plan.training_step_count
            new_fraction = min(plan.warm_start.new_step_count / validation_step_count, 1)
            weight = plan.warm_start.signal_fraction * new_fraction
            quantiles = old_quantiles.lerp(interval_model.conformal_quantiles, weight)
            interval_model.conformal_quantiles = quantiles
    model.residual_paths = collect_paths(plan, objective, training_origins, validation_origins)


def _estimate_mean_error(objective: Objective, origins: Tensor) -> Tensor:
    model = objective.model
    origins = subsample_origins(origins, max(len(origins) // _MEAN_ERROR_DIVISOR, 2))
    errors = []
    for batch in split_origins(origins, model.layout):
        y, observed_mask = objective.dataset.get_targets(batch)
        error = (model(objective.dataset.get_windows(batch)).forecast - y).abs()
        error = error.masked_fill(~observed_mask, torch.nan)
        errors.append(error.index_select(1, model.strategy.steps - 1).nanmean(1))
    return torch.cat(errors).nanmean(0).nan_to_num()


def _collect_residuals(
    objective: Objective, origins: Tensor, use_history_dropout: bool
) -> ResidualSamples:
    model = objective.model
    dataset = objective.dataset
    shape = model.layout.reach, *model.layout.shape
    target_mask = torch.zeros(shape, dtype=torch.bool, device=model.device)
    target_mask[model.strategy.steps[:, None] - 1, model.target_indices] = True
    sample_fraction = _MAX_RESIDUAL_COUNT / (len(origins) * int(target_mask.sum()))
    chunks = []
    for batch in split_origins(origins, model.layout):
        history_mask = make_history_dropout(dataset, batch) if use_history_dropout else None
        window = dataset.get_windows(batch, history_mask)
        result = model(window)
        y, observed_mask = dataset.get_targets(batch)
        indices = (observed_mask & target_mask).nonzero()
        if sample_fraction < 1:
            order = torch.randperm(len(indices), device=indices.device)
            indices = indices[order[: int(sample_fraction * len(indices)) + 1]]
        features = model.compute_interval_features(window, result)
        chunks.append(ResidualSamples.from_indices(y - result.forecast, features, indices))
    return ResidualSamples(*map(torch.cat, zip(*chunks)))

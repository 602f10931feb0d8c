"""The choice of the residual paths that a model stores."""

import numpy as np
import torch
from torch import Tensor

from stgraph.forecasting.fitting.objective import Objective
from stgraph.forecasting.fitting.origins import subsample_origins
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.forecast_model import split_origins
from stgraph.forecasting.uncertainty.error_schedule import ErrorSchedule
from stgraph.forecasting.uncertainty.residual_paths import (
    ResidualPaths,
    choose_path_count,
    compute_width_factor,
)


def collect_paths(
    plan: FitPlan, objective: Objective, training_origins: Tensor, validation_origins: Tensor
) -> ResidualPaths:
    """Take half from each span: validation sets the size, and training adds more kinds of day.

    They include the origins whose errors the first intervals after the fit follow. The paths of a
    warm start fill up the number.
    """
    model = objective.model
    max_horizon = model.config.max_horizon
    max_count = choose_path_count(model.layout.reach * model.layout.series)
    span_count = min(max_count // 2, len(validation_origins))
    schedules = [
        ErrorSchedule.for_steps(plan.schema.freq, max_horizon),
        ErrorSchedule.for_totals(plan.schema.freq, max_horizon),
    ]
    last_step = len(plan.dataset) - 1
    scheduled = torch.from_numpy(np.concatenate([x.list_origins(last_step) for x in schedules]))
    scheduled = scheduled[torch.isin(scheduled, plan.validation_origins)][:span_count].unique()
    others = validation_origins.cpu()
    others = subsample_origins(others[~torch.isin(others, scheduled)], span_count - len(scheduled))
    origins = torch.cat([subsample_origins(training_origins.cpu(), span_count), others, scheduled])
    outcomes = _forecast_origins(objective, origins.to(model.device))
    paths = ResidualPaths.from_forecasts(*outcomes, origins - last_step, max_horizon)
    paths = paths.calibrate_in_sample_paths(held_out_mask=origins >= plan.training_step_count - 1)
    if plan.warm_start is None or model.residual_paths is None:
        return paths

    paths = _append_paths(paths, model.residual_paths, plan.warm_start.new_step_count)
    priorities = torch.rand(len(paths.origins)) + (torch.arange(len(paths.origins)) < len(origins))
    for schedule in schedules:
        indices = paths.find_nearest_held_out(schedule.list_origins(0), schedule.spacing)
        priorities[indices[indices >= 0]] = torch.inf
    paths = paths.select_paths(priorities.argsort(descending=True)[:max_count].sort().values)
    return paths._replace(width_factor=compute_width_factor(paths.origins, max_horizon))


def _forecast_origins(objective: Objective, origins: Tensor) -> tuple[Tensor, Tensor]:
    """Return the reference intervals from `origins`, and their targets."""
    model = objective.model
    forecasts = []
    actual = []
    for batch in split_origins(origins, model.layout):
        y, observed_mask = objective.dataset.get_targets(batch)
        forecasts.append(model.predict_reference_interval(objective.dataset.get_windows(batch)))
        actual.append(model.select_targets(y.where(observed_mask, torch.nan)))
    return torch.cat(forecasts), torch.cat(actual).cpu()


def _append_paths(paths: ResidualPaths, old_paths: ResidualPaths, step_count: int) -> ResidualPaths:
    """Append the paths of a model whose last fitted step is `step_count` steps earlier."""
    # A path without an origin gets an arbitrary one, and so must not count as a recent error.
    old_origins = -torch.arange(len(old_paths.residuals))
    held_out_mask = torch.zeros_like(old_origins, dtype=torch.bool)
    if len(old_paths.origins):
        old_origins, held_out_mask = old_paths.origins, old_paths.held_out_mask
    return paths._replace(
        residuals=torch.cat([paths.residuals, old_paths.residuals]),
        min_scale=paths.min_scale.where(paths.min_scale > 0, old_paths.min_scale),
        origins=torch.cat([paths.origins, old_origins - step_count]),
        held_out_mask=torch.cat([paths.held_out_mask, held_out_mask]),
    )

"""Stage 8 of a fit: learning from the validation span, once it has served its purpose."""

import contextlib
import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from stgraph.forecasting.fitting.budget import FitBudget
from stgraph.forecasting.fitting.initialization import estimate_network
from stgraph.forecasting.fitting.objective import Objective
from stgraph.forecasting.fitting.origins import make_example_sampler, subsample_origins
from stgraph.forecasting.fitting.pipeline_fitting import estimate_error_scales, fit_statistics
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.training.loop import copy_state
from stgraph.training.trainer import Trainer

_VALIDATION_REPEATS = 2  # extra copies, so that validation origins are about a third of the samples
_MAX_HOLDOUT_FRACTION = 0.25  # of an update's validation origins


def refit_model(
    plan: FitPlan, objective: Objective, budget: FitBudget, trainer: Trainer | None
) -> None:
    """Refit the statistics on all steps. Then continue training, or solve the network again.

    An update holds out its newest origins, and keeps the further training only if they improve.
    """
    origins = plan.find_all_origins()
    if trainer is None:
        _solve_model(plan, objective.model, origins)
        return
    refit_statistics(plan, objective, origins)
    if plan.warm_start is None:
        _continue_training(plan, objective, budget, trainer, origins)
    elif len(plan.validation_origins):
        holdout_count = max(plan.warm_start.new_step_count, plan.layout.reach)
        max_count = math.ceil(len(plan.validation_origins) * _MAX_HOLDOUT_FRACTION)
        holdout_origins = plan.validation_origins[-min(holdout_count, max_count) :]
        origins = origins[origins <= holdout_origins[0] - plan.layout.reach]
        holdout_origins = subsample_origins(holdout_origins, budget.validation_window_count)
        with _restore_unless_better(objective, holdout_origins.to(plan.device)):
            _continue_training(plan, objective, budget, trainer, origins)


def refit_statistics(plan: FitPlan, objective: Objective, origins: Tensor) -> None:
    """Refit the transforms' buffers on a copy, because the optimizer holds their parameters."""
    pipeline = copy.deepcopy(objective.model.pipeline).cpu()
    fit_statistics(plan, pipeline, len(plan.dataset))
    if plan.timer.remaining_seconds > 0:  # only further training needs the scales
        sample_examples = make_example_sampler(plan.dataset, origins)
        objective.error_scale.copy_(estimate_error_scales(plan, pipeline, sample_examples)[0])
    objective.model.pipeline.copy_statistics(pipeline.to(plan.device))


def _continue_training(
    plan: FitPlan, objective: Objective, budget: FitBudget, trainer: Trainer, origins: Tensor
) -> None:
    newest_origins = origins[origins >= plan.training_step_count - plan.layout.reach]
    origins = torch.cat([origins, *[newest_origins] * _VALIDATION_REPEATS]).to(plan.device)
    objective.set_node_sampler(budget.batch_size, origins)
    trainer.run_refit(origins, plan.timer.remaining_seconds)


@contextlib.contextmanager
def _restore_unless_better(objective: Objective, origins: Tensor) -> Iterator[None]:
    """Undo the changes that the block makes to `objective`, unless its error at `origins` falls."""
    state = copy_state(objective)
    error = objective.eval().compute_validation_error(origins)
    yield
    if not objective.eval().compute_validation_error(origins) < error:
        objective.load_state_dict(state)


def _solve_model(plan: FitPlan, model: ForecastModel, origins: Tensor) -> None:
    history = fit_statistics(plan, model.cpu().pipeline, len(plan.dataset))
    model.pipeline.initialize(make_example_sampler(plan.dataset, origins))
    estimate_network(plan, model, history, origins)
    model.to(plan.device)

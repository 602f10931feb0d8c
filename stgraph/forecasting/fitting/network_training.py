"""Stage 6 of a fit: gradient descent on the networks and the transforms' parameters."""

import math

import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.fitting.budget import FitBudget
from stgraph.forecasting.fitting.objective import Objective
from stgraph.forecasting.fitting.origins import count_targets
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.nn.graph_learner import MAX_DENSE_NODES
from stgraph.training.micro_batches import choose_micro_batch_size
from stgraph.training.optimizer_step import OptimizerStep
from stgraph.training.optimizers import build_optimizer
from stgraph.training.schedule import Schedule
from stgraph.training.trainer import Trainer
from stgraph.training.training_step import TrainingStep

_REFIT_FRACTION = 0.15  # of the training budget
# On a GPU, torch.compile pays off only for a longer fit than this.
_MIN_COMPILED_STEPS = 20_000
_MIN_COMPILED_SECONDS = 180


def train_model(plan: FitPlan, objective: Objective, budget: FitBudget) -> Trainer:
    """Train up to the last validation, and return the trainer for the refit stage."""
    options = plan.options
    schedule = _build_schedule(plan, budget)
    step = _build_training_step(plan, objective, budget, schedule)

    def validate_model() -> float | None:
        origins = budget.validation_origins
        return objective.compute_validation_error(origins) if len(origins) else None

    time_limit = plan.timer.remaining_seconds - budget.reserved_seconds
    trainer = Trainer(
        step=step,
        schedule=schedule,
        indices=budget.training_origins,
        batch_size=budget.batch_size,
        validate=validate_model,
        time_limit=time_limit if options.time_limit else None,
        seed=options.seed,
        checkpoint=plan.checkpoint,
        callbacks=options.callbacks,
        show_progress=options.progress,
        is_warm_start=plan.warm_start is not None,
    )
    trainer.run_epochs()
    objective.model.history = trainer.progress.history
    objective.eval()
    return trainer


def _build_schedule(plan: FitPlan, budget: FitBudget) -> Schedule:
    """`max_steps` includes the refit stage, and `epochs` does not."""
    steps_per_epoch = math.ceil(len(budget.training_origins) / budget.batch_size)
    refit_fraction = _REFIT_FRACTION if plan.should_refit else 0.0
    epochs = plan.options.epochs
    epoch_steps = epochs and round(epochs * steps_per_epoch / (1 - refit_fraction))
    peak_lr = plan.training.lr
    if plan.warm_start and budget.is_warm and "lr" not in plan.options.overrides:
        peak_lr *= plan.warm_start.compute_lr_factor(plan.options, plan.layout)
    return Schedule(
        peak_lr=peak_lr,
        is_annealed=plan.training.use_annealing,
        steps_per_epoch=steps_per_epoch,
        total_steps=min(filter(None, [budget.max_steps, epoch_steps]), default=None),
        refit_fraction=refit_fraction,
        requested_patience=plan.options.patience,
    )


@torch.enable_grad()
def _build_training_step(
    plan: FitPlan, objective: Objective, budget: FitBudget, schedule: Schedule
) -> TrainingStep:
    objective.train()
    trained_steps = objective.model.strategy.trained_steps.tolist()
    has_many_steps = (schedule.total_steps or 0) > _MIN_COMPILED_STEPS
    is_long = has_many_steps and plan.timer.limit > _MIN_COMPILED_SECONDS
    is_dense = plan.layout.nodes <= MAX_DENSE_NODES  # compiled code skips the sparse kernels
    micro_batch_size = budget.batch_size
    if micro_batch_size > 1:
        origins = budget.training_origins
        micro_batch_size = choose_micro_batch_size(objective, origins, plan.is_memory_mapped)
    return TrainingStep(
        objective,
        count_targets(objective.dataset, objective.scored_mask, trained_steps),
        _build_optimizer_step(plan, objective),
        micro_batch_size,
        is_root_loss=objective.is_root_loss,
        is_distributed=True,
        use_cuda_graph=not plan.is_memory_mapped,
        use_compiler=is_long and is_dense and plan.config.is_built_in,
    )


def _build_optimizer_step(plan: FitPlan, objective: Objective) -> OptimizerStep:
    """The schedule sets the learning rate, unless the user passes an optimizer or a scheduler."""
    training = plan.training
    make_scheduler = plan.options.scheduler
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    scheduled_lr = None
    if callable(training.optimizer):
        optimizer = training.optimizer(parameters)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InvalidArgumentError(
                "optimizer= must return a torch optimizer for the parameters that it is given, but "
                f"returned {type(optimizer).__name__}."
            )
    else:
        if make_scheduler is None:
            scheduled_lr = torch.zeros((), device=plan.device)
        lr = training.lr if scheduled_lr is None else scheduled_lr
        optimizer = build_optimizer(training.optimizer, objective, lr, training.weight_decay)
    scheduler = make_scheduler(optimizer) if make_scheduler else None
    return OptimizerStep(parameters, optimizer, scheduled_lr, training.max_gradient_norm, scheduler)

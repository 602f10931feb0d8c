"""The fit procedure, which calls one function for each stage."""

import contextlib
from collections.abc import Iterator

import torch

from stgraph.data.signal import Signal
from stgraph.exceptions import FitWarning, warn_user
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.fitting.budget import FitBudget, allocate_budget
from stgraph.forecasting.fitting.calibration import calibrate_intervals
from stgraph.forecasting.fitting.initialization import initialize_model, initialize_new_periods
from stgraph.forecasting.fitting.network_training import train_model
from stgraph.forecasting.fitting.objective import Objective, build_objective
from stgraph.forecasting.fitting.pipeline_fitting import fit_pipeline
from stgraph.forecasting.fitting.planning import FitPlan, plan_fit
from stgraph.forecasting.fitting.refitting import refit_model
from stgraph.forecasting.fitting.warm_start import get_data_record
from stgraph.forecasting.model.data_record import DataRecord
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.state_transfer import restore_nodes
from stgraph.training.cpu_contention import limit_spin_waits
from stgraph.training.loop import copy_state
from stgraph.utils.devices import use_seed
from stgraph.utils.distributed import init_process_group
from stgraph.utils.memory import keep_freed_memory, release_freed_memory


def fit_model(
    config: ModelConfig,
    signal: Signal,
    options: FitOptions,
    warm_start: ForecastModel | None = None,
    *,
    keep_on_interrupt: bool = True,
) -> ForecastModel:
    """Fit a new model to `signal`, from scratch or from the state of `warm_start`.

    `warm_start` is not modified. On Ctrl-C, a fit with `keep_on_interrupt` returns its best model
    so far, and any other raises `KeyboardInterrupt`.
    """
    plan = plan_fit(config, signal, options, warm_start)
    init_process_group(plan.device)
    with use_fit_context(plan):
        objective, budget = prepare_training(plan)
        model = objective.model
        trainer = train_model(plan, objective, budget) if model.is_trainable else None
        is_interrupted = trainer is not None and trainer.is_interrupted
        if is_interrupted and not keep_on_interrupt:
            raise KeyboardInterrupt
        with _restore_on_interrupt(model) if keep_on_interrupt else contextlib.nullcontext():
            calibrate_intervals(plan, objective, budget, _count_steps(model))
            if plan.should_refit and not is_interrupted:
                refit_model(plan, objective, budget, trainer)
        if warm_start is not None:
            _restore_absent_nodes(plan, warm_start, model)
    model.data_record = _record_data(plan)
    return finish_model(plan, model)


def prepare_training(plan: FitPlan) -> tuple[Objective, FitBudget]:
    """Run the stages before training, and return the loss around the new model, and the budget."""
    fitted_pipeline = fit_pipeline(plan)
    initialize_new_periods(plan, fitted_pipeline.pipeline)
    model, is_warm = initialize_model(plan, fitted_pipeline)
    objective = build_objective(plan, model, fitted_pipeline.error_scale)
    budget = allocate_budget(plan, objective, fitted_pipeline.fit_seconds, is_warm)
    objective.set_node_sampler(budget.batch_size, budget.training_origins)
    return objective, budget


def finish_model(plan: FitPlan, model: ForecastModel) -> ForecastModel:
    """Release the state that only fitting needs, and record what later updates need."""
    model.pipeline.finish()
    model.optimizer_step_count = _count_steps(model)
    if plan.warm_start is not None:
        model.optimizer_step_count = plan.warm_start.model.optimizer_step_count
        model.learned_step_count += plan.warm_start.omitted_step_count
    return model.eval()


@contextlib.contextmanager
def use_fit_context(plan: FitPlan) -> Iterator[None]:
    """Disable gradients, seed the generators, and manage memory and threads for the block."""
    memory_context = contextlib.nullcontext() if plan.is_memory_mapped else keep_freed_memory()
    with (
        torch.no_grad(),
        use_seed(plan.options.seed, plan.device),
        memory_context,
        limit_spin_waits(),
    ):
        yield
    release_freed_memory()


@contextlib.contextmanager
def _restore_on_interrupt(model: ForecastModel) -> Iterator[None]:
    """On Ctrl-C, return to the trained pipeline and networks, and continue after the block."""
    device = model.device
    states = {module: copy_state(module) for module in (model.pipeline, model.strategy)}
    try:
        yield
    except KeyboardInterrupt:
        model.to(device)
        for module, state in states.items():
            module.load_state_dict(state)
        suffix = "" if model.has_intervals else ", without intervals"
        warn_user(f"The fit was interrupted, and keeps its best model{suffix}.", FitWarning)


def _restore_absent_nodes(plan: FitPlan, old_model: ForecastModel, model: ForecastModel) -> None:
    """Keep the solved weights and the statistics of the nodes without a reading in this signal."""
    blocks = plan.dataset.iter_prefix_blocks(plan.learnable_step_count)
    is_absent = torch.cat([block.missing[0].all(0).all(1) for _, block in blocks])
    is_absent = is_absent[: old_model.layout.nodes]
    if is_absent.any():
        restore_nodes(old_model, model, is_absent)


def _record_data(plan: FitPlan) -> DataRecord:
    reading_counts = plan.dataset.count_observed(torch.ones_like(plan.target_mask))
    return DataRecord.from_signal(
        plan.signal,
        plan.schema.find_columns(plan.signal),
        reading_counts.nonzero()[:, 0].numpy(),
        earlier=get_data_record(plan.warm_start.model) if plan.warm_start else None,
    )


def _count_steps(model: ForecastModel) -> int:
    return int(model.history[-1]["steps"]) if model.history else 0

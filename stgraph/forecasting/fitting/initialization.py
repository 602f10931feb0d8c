"""Stage 3 of a fit: the model, with its networks built, transferred or solved in closed form."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from stgraph.data.windows.window import Window
from stgraph.exceptions import DataWarning, warn_user
from stgraph.forecasting.fitting.covariate_updating import add_category_weights
from stgraph.forecasting.fitting.node_selection import find_leading_nodes
from stgraph.forecasting.fitting.origins import make_example_sampler, subsample_origins
from stgraph.forecasting.fitting.pipeline_fitting import FittedPipeline
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.batches import describe_channels
from stgraph.forecasting.model.forecast_model import ForecastModel, split_origins
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.forecasting.model.sizes import build_spec
from stgraph.forecasting.model.state_transfer import restore_trained_entries, transfer_model
from stgraph.nn import Batch, History
from stgraph.nn.protocols import needs_leading_nodes
from stgraph.utils.devices import should_use_bfloat16
from stgraph.utils.formatting import format_names

_ESTIMATE_TIME_FRACTION = 0.8  # of the time limit, for a network's `estimate`


def initialize_model(plan: FitPlan, fitted: FittedPipeline) -> tuple[ForecastModel, bool]:
    """Return the model on its device, and whether a warm start provided all network tensors."""
    example_window, _ = fitted.pipeline(plan.dataset.get_windows(plan.training_origins[:1]))
    spec = build_spec(
        plan.config,
        plan.schema,
        plan.layout,
        describe_channels(example_window, plan.layout),
        _choose_leading_nodes(plan, fitted.history),
        fitted.importance,
    )
    model = ForecastModel(plan.config, plan.schema, fitted.pipeline, spec).eval()
    is_warm = plan.warm_start is not None and transfer_model(
        add_category_weights(plan, plan.warm_start.model, model), model
    )
    _fit_output_constraints(plan, model)
    estimate_network(plan, model, fitted.history, plan.training_origins)
    model.to(plan.device)
    for submodel in model.strategy.submodels:
        submodel.use_bfloat16 = should_use_bfloat16(plan.options.precision, plan.device, submodel)
    return model, is_warm


def initialize_new_periods(plan: FitPlan, pipeline: Pipeline) -> None:
    """Let the trained transforms of a warm start score the periods that it did not read."""
    if plan.warm_start is None or plan.warm_start.model.layout.periods == plan.layout.periods:
        return
    sample_examples = make_example_sampler(plan.dataset, plan.training_origins)
    pipeline.initialize(sample_examples)
    restore_trained_entries(plan.warm_start.model.pipeline, pipeline)
    pipeline.initialize(sample_examples, skip_trained=True)  # they read the trained transforms


def estimate_network(plan: FitPlan, model: ForecastModel, history: Window, origins: Tensor) -> None:
    """Call the network's `estimate`, if it has one. `history` is the output of the pipeline."""
    if not plan.config.is_closed_form:
        return
    submodel = model.strategy.submodels[0]
    step_indices = submodel.steps - 1

    def make_examples(batch_origins: Tensor) -> tuple[Batch, Tensor, Tensor]:
        window, change = model.pipeline(plan.dataset.get_windows(batch_origins))
        y, observed_mask = plan.dataset.get_targets(batch_origins)
        observed_mask = observed_mask[:, step_indices]
        y = change.apply(y)[:, step_indices] * observed_mask
        return submodel.make_batch(window), y, observed_mask

    def iter_batches(count: int) -> Iterator[tuple[Batch, Tensor, Tensor]]:
        return map(make_examples, split_origins(subsample_origins(origins, count), plan.layout))

    submodel.network.estimate(
        History(
            values=history.observed[0],
            time_of_day=history.calendar.slot[0],
            day_of_week=history.calendar.weekday[0],
            examples=lambda count: make_examples(subsample_origins(origins, count)),
            late=lambda: plan.timer.elapsed_seconds > _ESTIMATE_TIME_FRACTION * plan.timer.limit,
            batches=iter_batches,
        )
    )


def _choose_leading_nodes(plan: FitPlan, history: Window) -> Tensor | None:
    """The nodes of a warm start keep theirs, because their learned edges refer to them."""
    config = plan.config
    if not needs_leading_nodes(
        config.network_class, config.network_options, not config.is_built_in
    ):
        return None
    index = find_leading_nodes(history.observed[0, :, :, 0])
    old_index = None if plan.warm_start is None else plan.warm_start.model.spec.leads
    if old_index is None:
        return index
    return torch.cat([old_index, index[len(old_index) :, : old_index.size(1)]])


def _fit_output_constraints(plan: FitPlan, model: ForecastModel) -> None:
    """Record which series are never negative, and when each is never read."""
    has_whole_history = plan.warm_start is not None and not plan.warm_start.omitted_step_count
    for nodes, block in plan.dataset.iter_prefix_blocks(plan.learnable_step_count):
        if has_whole_history:  # a negative reading of an earlier table may have been corrected
            model.lower_bound[nodes].masked_fill_(~block.missing[0].all(0), 0)
        model.lower_bound[nodes].masked_fill_((block.readings[0] < 0).any(0), -torch.inf)
        model.forecast_mask.fit(block, nodes)
    unobserved_mask = model.forecast_mask.unobserved_mask.all(1)[model.target_indices].numpy()
    if unobserved_mask.any():
        names = format_names(np.array(model.schema.targets)[unobserved_mask])
        warn_user(
            f"The sensors {names} have no reading, and get empty forecasts until they do.",
            DataWarning,
        )

"""Stage 2 of a fit: the statistics and the initial parameters of the transforms."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.quality.mask import MAX_IN_MEMORY_ELEMENTS
from stgraph.data.windows.memmap_dataset import MemmapWindowDataset
from stgraph.data.windows.window import Window
from stgraph.forecasting.fitting.covariate_updating import find_input_usage
from stgraph.forecasting.fitting.origins import make_example_sampler
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.fitting.warm_start import WarmStart
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.forecasting.model.state_transfer import transfer_pipeline
from stgraph.transforms.base import Example, ExampleSampler, concatenate_examples
from stgraph.transforms.input_usage import InputUsage

_MIN_IMPORTANCE = 0.1  # of a series in the loss, relative to the average
_SCALE_SERIES_COUNT = 5000  # single-series windows from which the error scales are estimated
# After this fraction of a time limit, a sample of examples holds at most this many series.
_TIME_FRACTION = 0.25
_LATE_SERIES_COUNT = 1000


class FittedPipeline(NamedTuple):
    """The result of `fit_pipeline`.

    Attributes:
        history: The training span as one window, after the pipeline.
        error_scale: `[node, target]`, the divisor of each series' errors in the loss.
        importance: `[node, target]`, the resulting weight of one network unit.
        fit_seconds: The duration of the stage.
    """

    pipeline: Pipeline
    history: Window
    error_scale: Tensor
    importance: Tensor
    fit_seconds: float


def fit_pipeline(plan: FitPlan) -> FittedPipeline:
    """Fit the transforms to the training span. A warm start keeps their trained parameters."""
    start_seconds = plan.timer.elapsed_seconds
    pipeline = _build_pipeline(plan)
    history = fit_statistics(plan, pipeline, plan.training_step_count)
    sampler = make_example_sampler(plan.dataset, plan.training_origins)

    def sample_examples(series_count: int) -> Iterator[Example]:
        is_late = plan.timer.elapsed_seconds > _TIME_FRACTION * plan.timer.limit
        return sampler(min(series_count, _LATE_SERIES_COUNT) if is_late else series_count)

    pipeline.initialize(sample_examples, skip_trained=plan.warm_start is not None)
    fit_seconds = plan.timer.elapsed_seconds - start_seconds
    error_scale, importance = estimate_error_scales(plan, pipeline, sample_examples)
    return FittedPipeline(pipeline, history, error_scale, importance, fit_seconds)


def fit_statistics(plan: FitPlan, pipeline: Pipeline, step_count: int) -> Window:
    """Fit the buffers of `pipeline` to the first `step_count` steps, and return those, transformed."""
    dataset = plan.dataset
    if isinstance(dataset, MemmapWindowDataset) and plan.config.is_closed_form:
        # The returned steps are all that the network's `estimate` gets.
        rows = dataset.get_prefix(step_count, MAX_IN_MEMORY_ELEMENTS)
    else:
        rows = dataset.get_prefix(step_count)
    usage = find_input_usage(plan.warm_start.model.schema, rows) if plan.warm_start else None
    if usage and plan.warm_start and plan.warm_start.omitted_step_count:
        for old, new in zip(_build_pipeline(plan).transforms, pipeline.transforms):
            new.keep_input_centers(old, usage)
    history = pipeline.fit(rows)
    if plan.is_memory_mapped:
        pipeline.fit_node_blocks(dataset.iter_prefix_blocks(step_count))
    if plan.warm_start is not None:
        _blend_earlier_statistics(plan, plan.warm_start, pipeline, usage, step_count)
    return history


def estimate_error_scales(
    plan: FitPlan, pipeline: Pipeline, sample_examples: ExampleSampler
) -> tuple[Tensor, Tensor]:
    """Return `error_scale` and `importance`.

    Errors count in data units, so that large series matter most, but small ones have a minimum
    weight.
    """

    def measure_example(example: Example) -> tuple[Tensor, ...]:
        window, change = pipeline(example.window)
        baseline = change.invert(torch.zeros_like(example.y))
        error = (example.y - baseline).abs().nanmean(1, keepdim=True)
        return torch.where(error.isfinite(), window.unit, torch.nan), error

    examples = sample_examples(_SCALE_SERIES_COUNT)
    unit, error = (x.nanmean((0, 1)) for x in concatenate_examples(examples, measure_example))
    target_mask = plan.target_mask[:, 0]
    mean_unit = unit[target_mask].nanmean(0).nan_to_num(1).clamp_min(1e-12)
    scale = (unit.maximum(error) / _MIN_IMPORTANCE).minimum(mean_unit).where(error > 0, mean_unit)
    importance = (unit / scale).nan_to_num(1).clamp_min(_MIN_IMPORTANCE)
    return scale, importance / importance[target_mask].square().mean(0).sqrt()


def _build_pipeline(plan: FitPlan) -> Pipeline:
    pipeline = Pipeline(plan.config.transforms, plan.layout).eval()
    if plan.warm_start is not None:
        transfer_pipeline(plan.warm_start.model.pipeline, pipeline)
    return pipeline


def _blend_earlier_statistics(
    plan: FitPlan,
    warm_start: WarmStart,
    pipeline: Pipeline,
    usage: InputUsage | None,
    step_count: int,
) -> None:
    """Weight the earlier model's statistics by the steps that only it has seen."""
    blocks = plan.dataset.iter_prefix_blocks(step_count)
    counts = torch.cat([(~block.missing[0]).sum(0) for _, block in blocks]).amax(1).float()
    was_observed = ~warm_start.model.forecast_mask.unobserved_mask.all(1).cpu()
    old_nodes = slice(len(was_observed))
    earlier_counts = torch.zeros_like(counts)
    # A node without any reading in this signal keeps its earlier statistics.
    earlier_counts[old_nodes] = was_observed * (
        warm_start.omitted_step_count + (counts[old_nodes] == 0)
    )
    if earlier_counts.any():
        weight = earlier_counts / (earlier_counts + counts).clamp_min(1)
        earlier = _build_pipeline(plan)
        for old, new in zip(earlier.transforms, pipeline.transforms):
            if usage is not None:
                new.merge_inputs(old, usage)
        pipeline.blend_statistics(earlier, weight)
    if warm_start.omitted_step_count:
        pipeline.finish()  # leave-one-out statistics would reflect only this signal

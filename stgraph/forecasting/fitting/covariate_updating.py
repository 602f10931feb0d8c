"""The covariates of an update: a check of their dates, and categories that appear or are absent."""

import copy
import dataclasses

import torch
from torch import Tensor

from stgraph.data.signal import Signal
from stgraph.data.windows.window import Channels, Window
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.fitting.warm_start import count_learned_steps
from stgraph.forecasting.model.covariate_checks import check_history
from stgraph.forecasting.model.forecast_model import ForecastModel, split_origins
from stgraph.forecasting.model.input_weights import grow_input_weights
from stgraph.forecasting.model.schema import Schema
from stgraph.io.tables.categories import NO_EVENT, check_category_count
from stgraph.transforms.input_usage import InputUsage

_PROBE_WINDOW_COUNT = 64


def update_covariates(model: ForecastModel, signal: Signal) -> Signal:
    """Check that the new steps of an aligned signal have inputs, and append their new categories."""
    start = min(count_learned_steps(model, signal), max(len(signal) - model.layout.window, 0))
    covariates = []
    for covariate in signal.inputs:
        check_history(signal, covariate, range(start, len(signal)))
        if covariate.categories is not None and covariate.unknown_labels:
            values = covariate.values[: len(signal)]
            labels = covariate.find_labels(values[values < 0])
            categories = covariate.categories + tuple(sorted(set(labels) - {NO_EVENT}))
            check_category_count(covariate.name, categories)
            covariate = covariate.recode_categories(categories)
        covariates.append(covariate)
    return dataclasses.replace(signal, inputs=tuple(covariates))


def find_input_usage(old_schema: Schema, rows: Window) -> InputUsage | None:
    """Compare the channels of `rows` with the earlier model's. It is `None` if all are numbers."""
    covariates = old_schema.covariates
    if all(covariate.kind == "number" for covariate in covariates):
        return None
    input_index = torch.repeat_interleave(torch.tensor([len(group.names) for group in rows.inputs]))
    is_discrete = torch.tensor([item.kind != "number" for item in covariates])[input_index]
    histories = [group.past for group in rows.inputs if group.past is not None]
    node_count = rows.readings.size(2)
    present_masks = [(past[0].abs() > 0).any(0).expand(node_count, -1) for past in histories]
    return InputUsage(
        input_index=input_index,
        is_known=torch.tensor([item.known for item in covariates])[input_index],
        is_label=torch.tensor([item.categories is not None for item in covariates])[input_index],
        is_old=torch.cat(_find_old_channels(old_schema, rows)),
        is_discrete=is_discrete,
        is_absent_by_node=is_discrete & ~torch.cat(present_masks, dim=1)[:, None],
    )


def add_category_weights(
    plan: FitPlan, source: ForecastModel, target: ForecastModel
) -> ForecastModel:
    """Return `source` with a weight of 0 in its networks for each new category of `target`."""
    covariate_pairs = zip(source.schema.covariates, target.schema.covariates)
    if all(old.categories == new.categories for old, new in covariate_pairs):
        return source
    grown = copy.copy(source)
    if not any(True for _ in source.strategy.parameters()):  # it is solved again
        grown._modules = source._modules | {"strategy": target.strategy}
        return grown
    grown._modules = source._modules | {"strategy": copy.deepcopy(source.strategy).cpu()}
    origins = split_origins(plan.training_origins[-1:].repeat(_PROBE_WINDOW_COUNT), plan.layout)[0]
    window, _ = target.pipeline(plan.dataset.get_windows(origins))
    old_masks = _find_old_channels(source.schema, window)
    window = window.replace(
        readings=torch.randn_like(window.readings),
        inputs=tuple(map(_randomize_channels, window.inputs, old_masks)),
        channels=tuple(map(_randomize_channels, window.channels)),
    )
    for old, new in zip(grown.strategy.submodels, target.strategy.submodels):
        grow_input_weights(old.network, new.network, new.make_batch(window))
    return grown


def _find_old_channels(old_schema: Schema, window: Window) -> list[Tensor]:
    """Return a `[channel]` mask for each of `window.inputs`. New categories follow the old ones."""
    return [
        torch.arange(len(group.names)) < max(len(covariate.categories or ()), 1)
        for group, covariate in zip(window.inputs, old_schema.covariates)
    ]


def _randomize_channels(group: Channels, mask: Tensor | bool = True) -> Channels:
    past, future = (
        None if values is None else torch.randn_like(values) * mask
        for values in (group.past, group.future)
    )
    return group._replace(past=past, future=future)

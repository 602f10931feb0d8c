"""The seasonal decomposition of a signal, using the components that a model has fitted."""

import dataclasses
import itertools

import numpy as np
import torch

from stgraph.data.calendar import Calendar, compute_calendar
from stgraph.data.signal import Signal
from stgraph.data.windows.window_dataset import WindowDataset
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.transforms import (
    CalendarEffects,
    KnownEffects,
    MinMax,
    Profile,
    ScaleInputs,
    Transform,
    ZScore,
)
from stgraph.transforms.effect_removal import Effect
from stgraph.transforms.estimators.seasonal_decomposition import (
    FittedComponents,
    SeasonalDecomposition,
)
from stgraph.transforms.estimators.seasonal_profile import get_day_types
from stgraph.utils.time_grid import count_steps_until


def decompose_signal(model: ForecastModel, signal: Signal) -> SeasonalDecomposition:
    """Decompose the readings of `signal`. The network is not called."""
    aligned_signal, columns = align_signal(model.schema, signal)
    overlap_step_count = count_steps_until(aligned_signal.times, model.schema.times[-1])
    return SeasonalDecomposition(
        aligned_signal,
        len(signal.sensors),
        columns,
        _extract_components(model, aligned_signal, columns),
        max(model.learned_step_count - overlap_step_count, 0),
    )


def list_unscaled_transforms(model: ForecastModel) -> list[Transform]:
    """Return the transforms before the first scaler, which work in the units of the data."""
    transforms = model.pipeline.transforms
    return list(itertools.takewhile(lambda item: not isinstance(item, ZScore | MinMax), transforms))


@torch.no_grad()
def _extract_components(
    model: ForecastModel, signal: Signal, columns: np.ndarray
) -> FittedComponents:
    """Evaluate the fitted effects, profile and mask at each step, as `[time, node, variable]`."""
    arrays = compute_calendar(signal.times, signal.freq, signal.options.country)
    calendar = Calendar(*map(torch.from_numpy, arrays))
    components = FittedComponents()
    closed_mask = model.forecast_mask.closed_mask.cpu()
    if closed_mask.numel():
        components = components._replace(closed_mask=closed_mask[calendar.weekday, calendar.slot])
    window = None
    if any(covariate.known for covariate in signal.inputs):
        layout = dataclasses.replace(model.layout, periods=())
        dataset = WindowDataset(signal, columns, layout, range(len(signal)))
        window = dataset.to(model.device).get_prefix(len(signal))
    for transform in list_unscaled_transforms(model):
        if isinstance(transform, ScaleInputs) and window is not None:
            window = transform(window)[0]
        if isinstance(transform, KnownEffects) and window is not None:
            effect = Effect._make(values[0] for values in transform.effects(window))
            components = _append_effect(components, effect)
        if isinstance(transform, CalendarEffects) and transform.has_effects:
            effect = transform.compute_effect(Calendar._make(x.to(model.device) for x in calendar))
            components = _append_effect(components, effect)
        if isinstance(transform, Profile):
            components = components._replace(spread=transform.spread.cpu())
            table = transform.table.where(transform.spread.isfinite(), torch.nan).cpu()
            components = components._replace(profile=table[get_day_types(calendar), calendar.slot])
    return components


def _append_effect(components: FittedComponents, effect: Effect) -> FittedComponents:
    inner = Effect(effect.offset.cpu(), effect.factor.cpu())
    return components._replace(
        **Effect(components.offset, components.factor).compose(inner)._asdict()
    )

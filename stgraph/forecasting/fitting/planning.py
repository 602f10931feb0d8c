"""Stage 1 of a fit: the split, the nodes, the window sizes and the dataset."""

import dataclasses
import math
import numbers

import numpy as np
import torch
from torch import Tensor

from stgraph.data.calendar import get_season_lengths, has_weekdays
from stgraph.data.quality.hidden_readings import restore_hidden_readings
from stgraph.data.quality.mask import MAX_IN_MEMORY_ELEMENTS, QualityMask
from stgraph.data.signal import Signal
from stgraph.data.windows.memmap_dataset import AnyWindowDataset, MemmapWindowDataset
from stgraph.data.windows.periods import Period, choose_context_length, choose_periods
from stgraph.data.windows.window import Layout
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK, WindowDataset
from stgraph.exceptions import DataError, InsufficientDataError
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.config.model_options import check_model_options
from stgraph.forecasting.config.training_config import FitOptions, TrainingConfig
from stgraph.forecasting.fitting.fingerprint import open_checkpoint
from stgraph.forecasting.fitting.node_selection import select_input_nodes
from stgraph.forecasting.fitting.origins import find_origins
from stgraph.forecasting.fitting.warm_start import WarmStart, extend_layout
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.graph_alignment import build_topology
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.sizes import build_layout
from stgraph.nn.protocols import SupportsOptionSelection
from stgraph.training.checkpoint import Checkpoint
from stgraph.utils.devices import resolve_device
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices
from stgraph.utils.time_grid import DAY, to_microseconds
from stgraph.utils.timer import Timer

_MIN_MAGNITUDE = 1e-9  # the transforms add 1e-12 to their divisors


@dataclasses.dataclass(frozen=True)
class FitPlan:
    """Everything that is decided before anything is learned. Its tensors are on the CPU.

    Attributes:
        config: The model's configuration, with the network options that depend on the data.
        training: `config.training`, with this call's overrides.
        signal: The data, with gaps for the readings that `QualityMask` rejects.
        dataset: All steps of `signal`.
        training_step_count: The steps before the validation span.
        target_mask: `[node, 1]`, true for the sensors that are forecast.
        training_origins: The origins whose horizons lie in the training span.
        validation_origins: The origins whose horizons lie in the validation span.
    """

    config: ModelConfig
    training: TrainingConfig
    options: FitOptions
    warm_start: WarmStart | None
    device: torch.device
    timer: Timer
    checkpoint: Checkpoint | None
    schema: Schema
    layout: Layout
    signal: Signal
    dataset: AnyWindowDataset
    training_step_count: int
    target_mask: Tensor
    training_origins: Tensor
    validation_origins: Tensor

    @property
    def is_memory_mapped(self) -> bool:
        """Whether the readings are too large to copy, and are read on demand."""
        return isinstance(self.dataset, MemmapWindowDataset)

    @property
    def should_refit(self) -> bool:
        """Whether the model learns from the validation span at the end."""
        return self.training.refit and self.training_step_count < len(self.dataset)

    @property
    def learnable_step_count(self) -> int:
        """The steps from which a weight or a statistic of the final model may learn."""
        return len(self.dataset) if self.training.refit else self.training_step_count

    def find_all_origins(self) -> Tensor:
        """Return the origins whose horizons lie anywhere in the signal."""
        span = range(len(self.dataset))
        return find_origins(self.dataset, span, self.target_mask, self.config.steps)


def plan_fit(
    config: ModelConfig, signal: Signal, options: FitOptions, warm_start: ForecastModel | None
) -> FitPlan:
    """Split `signal`, and choose the nodes and the window sizes, or keep those of `warm_start`."""
    optimizer_options = {**options.overrides, "scheduler": options.scheduler}
    check_model_options(config.name, config.entry, config.transforms, optimizer_options)
    device = resolve_device(options.device)
    training = config.training.apply_overrides(options.overrides)
    _check_magnitude(signal)
    training_step_count = count_training_steps(signal, config, options)
    signal = _mask_faults(signal, len(signal) if training.refit else training_step_count)
    config = _choose_network_options(config, signal, training_step_count)
    if (min_step_count := config.input_step_range[0]) > len(signal):
        raise InsufficientDataError(
            f"{config.name} reads {min_step_count} steps, but the signal has {len(signal)}."
        )
    checkpoint = open_checkpoint(config, signal, options)
    if warm_start is None:
        schema = Schema.from_signal(signal, *_choose_nodes(config, signal, training_step_count))
        layout = _choose_layout(config, schema, training_step_count)
    else:
        old_schema = warm_start.schema
        added = [] if config.target_sensors else old_schema.find_unseen_sensors(signal)
        schema = Schema.from_signal(signal, old_schema.nodes + added, old_schema.targets + added)
        new_layout = _choose_layout(config, schema, training_step_count)
        layout = extend_layout(warm_start.layout, new_layout)
    dataset = _build_dataset(signal, schema, layout, config.lookback)
    target_mask = torch.zeros(layout.nodes, 1, dtype=torch.bool)
    target_mask[find_indices(schema.targets, schema.nodes)] = True
    training_origins = find_origins(dataset, range(training_step_count), target_mask, config.steps)
    if not len(training_origins):
        raise InsufficientDataError(
            f"The {training_step_count} training steps hold no reading of "
            f"{format_names(schema.targets)} to learn from."
        )
    validation_span = range(training_step_count, len(signal))
    return FitPlan(
        config=config,
        training=training,
        options=options,
        warm_start=None if warm_start is None else WarmStart.from_model(warm_start, signal),
        device=device,
        timer=Timer(options.time_limit, options.start_time),
        checkpoint=checkpoint,
        schema=schema,
        layout=layout,
        signal=signal,
        dataset=dataset,
        training_step_count=training_step_count,
        target_mask=target_mask,
        training_origins=training_origins,
        validation_origins=find_origins(dataset, validation_span, target_mask, config.steps),
    )


def count_training_steps(signal: Signal, config: ModelConfig, options: FitOptions) -> int:
    """Return the steps before `options.validation`, a fraction or the first held-out time."""
    validation = options.validation
    step_count = len(signal)
    max_horizon = config.max_horizon
    min_training_steps = config.window + max_horizon
    if not isinstance(validation, numbers.Real):
        split = signal.step_of(validation)
        if not min_training_steps <= split <= step_count - max_horizon:
            raise InsufficientDataError(
                f"validation={validation!r} leaves {split} steps to train and {step_count - split} "
                f"to validate, where {min_training_steps} and {max_horizon} are needed."
            )
        return split
    fraction = float(validation)
    split = step_count - (max(int(step_count * fraction), max_horizon) if fraction else 0)
    # Only the intervals of a closed-form model need validation, unless the call excludes the span.
    is_optional = config.entry.has_closed_form(config.transforms)
    if split < min_training_steps and is_optional and options.overrides.get("refit", True):
        fraction = 0.0
        split = step_count
    if split < min_training_steps:
        required = math.ceil(min_training_steps / (1 - fraction))
        if fraction:
            required = max(required, min_training_steps + max_horizon)
        raise InsufficientDataError(
            f"The signal has {step_count} steps, but a window of {config.window}, a horizon of "
            f"{max_horizon} and validation={fraction:g} need at least {required}."
        )
    return split


def _mask_faults(signal: Signal, step_count: int) -> Signal:
    """Return `signal` with NaN for faults. Later steps have no effect on the first `step_count`."""
    quality = QualityMask(restore_hidden_readings(signal))
    final_signal = quality.mask_signal()
    masked_signal = quality.view_signal(step_count - 1, signal.options.stuck == "missing")
    if masked_signal is not final_signal:
        masked_signal.values[step_count:] = final_signal.values[step_count:]
    return masked_signal


def _check_magnitude(signal: Signal) -> None:
    values = _get_latest_values(signal, len(signal))
    magnitudes = np.fmax(np.fmax.reduce(values).T, -np.fmin.reduce(values).T)
    for variable, magnitude in zip(signal.variables, np.fmax.reduce(magnitudes, axis=1)):
        if 0 < magnitude < _MIN_MAGNITUDE:
            raise DataError(
                f"The readings of {variable!r} are at most {magnitude:.3g} in magnitude, below the "
                f"limit of {_MIN_MAGNITUDE:g}. Convert them to a smaller unit."
            )


def _choose_network_options(config: ModelConfig, signal: Signal, step_count: int) -> ModelConfig:
    if not issubclass(config.network_class, SupportsOptionSelection):
        return config
    network_options = config.network_class.choose_options(
        config.network_options,
        torch.tensor(_get_latest_values(signal, step_count)),
        get_season_lengths(signal.freq),
        config.max_horizon,
    )
    return dataclasses.replace(config, network_options=network_options)


def _choose_nodes(
    config: ModelConfig, signal: Signal, step_count: int
) -> tuple[list[str], list[str]]:
    """Return the sensors that the network reads, and those that it forecasts."""
    nodes = targets = list(signal.sensors)
    if config.target_sensors:
        targets = signal[:0].select(config.target_sensors).sensors
        if config.input_sensors is not None:
            indices = select_input_nodes(
                _get_latest_values(signal, step_count),
                find_indices(targets, nodes),
                config.max_horizon,
                config.input_sensors,
            )
            nodes = [nodes[index] for index in indices]
    # Sorting makes a fit independent of the column order, on which a user's network may rely.
    return sorted(nodes) if config.is_built_in else nodes, targets


def _choose_layout(config: ModelConfig, schema: Schema, step_count: int) -> Layout:
    window = context = config.input_step_range[1]
    lookback = config.lookback or UNLIMITED_LOOKBACK
    recent = choose_context_length(schema.freq, config.max_horizon)
    periods: tuple[Period, ...] = ()
    if any(transform.reads_earlier for transform in config.transforms):
        context = max(window, min(recent, lookback))
        periods = choose_periods(schema.freq, config.max_horizon, step_count, lookback - context)
    years = 0
    if has_weekdays(schema.freq):
        years = int(step_count * to_microseconds(schema.freq) / (365 * DAY))
    return build_layout(
        config,
        schema,
        window=window,
        context=context,
        recent=min(context, recent),
        years=years,
        periods=periods,
    )


def _build_dataset(
    signal: Signal, schema: Schema, layout: Layout, lookback: int | None
) -> AnyWindowDataset:
    """Return a dataset of all steps."""
    signal, columns = align_signal(schema, signal)
    span = range(len(signal))
    topology = build_topology(schema, signal, span)
    if signal.values.size > MAX_IN_MEMORY_ELEMENTS:
        return MemmapWindowDataset(signal, columns, layout, topology, lookback)
    return WindowDataset(signal, columns, layout, span, topology, lookback, True)


def _get_latest_values(signal: Signal, step_count: int) -> np.ndarray:
    """Return as many of the steps before `step_count` as may be copied."""
    max_step_count = MAX_IN_MEMORY_ELEMENTS // signal.values[0].size
    return signal.values[max(step_count - max_step_count, 0) : step_count]

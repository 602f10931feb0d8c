"""A `ForecastModel` for files of formats 1 and 2."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.data.calendar import Calendar, count_slots, get_season_lengths
from stgraph.data.signal import Signal
from stgraph.data.windows.periods import choose_context_length
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.config.presets import edit_transforms
from stgraph.forecasting.config.registry import find_entry
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.graph_alignment import build_topology
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.sizes import build_layout
from stgraph.forecasting.serialization.config_codec import resolve_network_class
from stgraph.forecasting.serialization.legacy.batch_encoder import BatchEncoder
from stgraph.forecasting.serialization.legacy.intervals import LegacyIntervals
from stgraph.forecasting.serialization.legacy.signal_encoder import (
    EncodedSteps,
    LegacyDataset,
    LegacyWindow,
    SignalEncoder,
    get_covariate_group,
)
from stgraph.forecasting.serialization.migration import (
    add_graph_priors,
    migrate_network_options,
    migrate_schema,
    migrate_tensor_names,
)
from stgraph.forecasting.serialization.renamed_tensors import map_renamed_keys
from stgraph.forecasting.serialization.schema_codec import decode_schema
from stgraph.nn import Batch, Spec
from stgraph.transforms.calendar_channels import compute_calendar_features
from stgraph.utils.tensor_file import Metadata, Tensors, restore_state, select_prefix

LEGACY_FORMATS = (1, 2)


class LegacyModel(ForecastModel):
    """The present networks and strategies, behind the fixed pipeline of formats 1 and 2.

    Its list of transforms is empty. Its `config` holds the present preset, for a new fit.
    """

    has_fixed_pipeline = True
    output_gains: Tensor

    def __init__(self, metadata: Metadata, tensors: Tensors, user_class: type[nn.Module] | None):
        recipe = metadata["settings"]["recipe"]
        encoder_tensors = select_prefix("model.encoder", tensors)
        if metadata["format"] == 1:  # these parts were added in format 2
            recipe = recipe | {"echoes": False, "despike": False}
            encoder_tensors["gains"] = torch.zeros(0)
        config = _decode_config(metadata["settings"], user_class)
        schema_tensors = select_prefix("schema", migrate_tensor_names(tensors))
        schema = decode_schema(migrate_schema(metadata["schema"]), schema_tensors)
        window = config.input_step_range[1]
        recent = min(window, choose_context_length(schema.freq, config.max_horizon))
        layout = build_layout(
            config, schema, window=window, context=window, recent=recent, years=0, periods=()
        )

        def build_batch_encoder(steps: tuple[int, ...], weight: Tensor | None) -> BatchEncoder:
            periods = get_season_lengths(schema.freq)
            return BatchEncoder(recipe, encoder_tensors, weight, window, steps, periods)

        spec = _build_spec(config, schema, encoder_tensors, build_batch_encoder(config.steps, None))
        super().__init__(config, schema, Pipeline((), layout), spec)
        self.file_metadata = metadata
        self.file_tensors = tensors
        self.history = metadata["history"]
        self.lower_bound = tensors["model.floor"]
        self.signal_encoder = SignalEncoder(recipe, encoder_tensors)
        self.batch_encoders = nn.ModuleList()
        output_gains = []
        for index, submodel in enumerate(self.strategy.submodels):
            prefix = f"model.strategy.members.{index}"
            state = {key: tensors[name] for name, key in self._map_network_keys(index).items()}
            restore_state(submodel.network, add_graph_priors(submodel.network, state))
            regression_weight = tensors.get(f"{prefix}.anchor.weight")
            self.batch_encoders.append(build_batch_encoder(submodel.spec.ahead, regression_weight))
            output_gains.append(tensors[f"{prefix}.trust"])
        self.register_buffer("output_gains", torch.stack(output_gains))
        self.zero = -encoder_tensors["centre"] / encoder_tensors["scale"]
        interval_tensors = select_prefix("model.intervals", tensors)
        self.intervals = LegacyIntervals(interval_tensors, layout.slots, config.steps, self.zero)

    @property
    def has_intervals(self) -> bool:
        """Whether `predict` accepts levels."""
        return bool(self.intervals.tensors["quantiles"].numel())

    def encode_file(self) -> tuple[Metadata, Tensors]:
        """Return the file's content in its own format, with the networks' present parameters."""
        tensors = dict(self.file_tensors)
        for index, network in enumerate(self.networks):
            state = network.state_dict()
            tensors |= {name: state[key] for name, key in self._map_network_keys(index).items()}
        return self.file_metadata, tensors

    def make_dataset(self, signal: Signal, columns: np.ndarray, origins: range) -> LegacyDataset:
        """Return a dataset of the steps that `origins` read."""
        window = self.layout.window
        stop = origins[-1] + 1
        steps, start = self.signal_encoder.encode_span(
            signal, columns, max(origins[0] + 1 - window, 0), stop, self.layout.reach
        )
        steps = EncodedSteps(*(field.to(self.device) for field in steps))
        topology = build_topology(self.schema, signal, range(start, stop)).to(self.device)
        return LegacyDataset(steps, topology, start, window, self.layout.reach)

    def make_batch(self, window: LegacyWindow) -> Batch:
        """Return the first network's input."""
        return self.batch_encoders[0](
            window.steps, self.strategy.submodels[0], window.topology
        ).batch

    @torch.no_grad()
    def predict(
        self,
        window: LegacyWindow,
        levels: Sequence[float] = (),
        *,
        sample: bool = False,
        width_factors: Tensor | None = None,
    ) -> Tensor:
        """Return the same columns as `ForecastModel.predict`."""
        assert width_factors is None  # its intervals do not adapt
        columns = [self._predict_scaled(window, sample).cpu()]
        steps = EncodedSteps(*(field.cpu() for field in window.steps))
        is_negative = (steps.readings < self.zero) & ~steps.missing_mask
        lower_bound = self.lower_bound.cpu().masked_fill(
            is_negative.any(1, keepdim=True), -torch.inf
        )
        if levels:
            forecast = columns[0].clamp_min(lower_bound + self.zero)
            columns += self.intervals.compute_bounds(forecast, steps, list(levels))
        encoder = self.signal_encoder
        values = [(x * encoder.scale + encoder.center).clamp_min(lower_bound) for x in columns]
        return torch.stack(values, dim=4)[:, :, self.target_indices.cpu()]

    def _predict_scaled(self, window: LegacyWindow, sample: bool) -> Tensor:
        steps, topology = window
        strategy = self.strategy
        forecasts = []
        for call_index, submodel in enumerate(strategy.call_sequence):
            index = call_index % len(strategy.submodels)
            batch, offset, scale = self.batch_encoders[index](steps, submodel, topology)
            output = submodel(batch)
            noise = submodel.network.sample(batch) - output if sample else 0
            forecasts.append(offset + scale * (self.output_gains[index] * output + noise))
            if strategy.is_autoregressive:
                steps = steps.advance_step(forecasts[-1])
        forecast = torch.cat(forecasts, dim=1)
        return (
            forecast.index_select(1, strategy.steps - 1) if strategy.is_autoregressive else forecast
        )

    def _map_network_keys(self, index: int) -> dict[str, str]:
        """Map the file's names for one network's tensors to the keys of its `state_dict`."""
        prefix = f"model.strategy.members.{index}.network"
        keys = map_renamed_keys(self.networks[index], select_prefix(prefix, self.file_tensors))
        return {f"{prefix}.{old_key}": new_key for old_key, new_key in keys.items()}


def _decode_config(settings: dict[str, Any], user_class: type[nn.Module] | None) -> ModelConfig:
    network_class = resolve_network_class(settings["name"], settings["network"], user_class)
    preset = find_entry(network_class)[1].get_preset(settings["preset"])
    recipe = settings["recipe"]
    scaler = None if recipe["scaler"] == "zscore" else recipe["scaler"]
    return ModelConfig(
        name=settings["name"],
        network_class=network_class,
        preset=settings["preset"],
        window=settings["window"],
        lookback=None,
        steps=tuple(settings["steps"]),
        target_sensors=tuple(settings["target_sensors"]),
        input_sensors=settings["input_sensors"],
        transforms=edit_transforms(
            preset.transforms, scaler=scaler, profile=recipe["profile"], anchor=None
        ),
        strategy=recipe["strategy"],
        training=dataclasses.replace(preset.training, loss=recipe["loss"]),
        network_options=migrate_network_options(network_class, settings["options"]),
    )


def _build_spec(
    config: ModelConfig, schema: Schema, tensors: Tensors, encoder: BatchEncoder
) -> Spec:
    group_sizes = [0] * 4
    for covariate in schema.covariates:
        group_sizes[get_covariate_group(covariate)] += len(covariate.categories or [1])
    empty_calendar = Calendar(*torch.zeros(len(Calendar._fields), 1))
    group_sizes[3] += len(compute_calendar_features(encoder.recipe["calendar"], empty_calendar, 1))
    _, node_known_count, shared_past_count, shared_known_count = group_sizes
    past_count, known_count = encoder.channel_counts
    variable_count = len(schema.variables)
    unit = tensors["scale"] * tensors["spread"]
    target_mask = torch.from_numpy(np.isin(schema.nodes, schema.targets))
    importance = (unit / unit[target_mask].mean(0)).clamp_min(0.1)
    return Spec(
        num_nodes=len(schema.nodes),
        in_channels=variable_count * past_count + sum(group_sizes),
        known_channels=variable_count * known_count + node_known_count + shared_known_count,
        out_channels=variable_count,
        window=encoder.window,
        horizon=len(config.steps),
        steps=config.steps,
        steps_per_day=count_slots(schema.freq),
        shared_channels=shared_past_count + shared_known_count,
        shared_known=shared_known_count,
        cells=None if schema.grid is None else torch.tensor(schema.grid),
        leads=tensors["leads"] if tensors["leads"].numel() else None,
        importance=importance / importance[target_mask].square().mean(0).sqrt(),
    )

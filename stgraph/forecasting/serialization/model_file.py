"""Saving and loading of a fitted model. Every key of the file is written out in this package."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

import stgraph
from stgraph.exceptions import ModelFileError
from stgraph.forecasting.model.data_record import DataRecord
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.forecasting.model.weekly_summary import WeeklySummary
from stgraph.forecasting.serialization.config_codec import decode_config, encode_config
from stgraph.forecasting.serialization.legacy import LEGACY_FORMATS, LegacyModel
from stgraph.forecasting.serialization.migration import (
    add_graph_priors,
    add_neutral_state,
    migrate_format3,
    omit_neutral_state,
)
from stgraph.forecasting.serialization.renamed_tensors import map_renamed_keys
from stgraph.forecasting.serialization.schema_codec import decode_schema, encode_schema
from stgraph.forecasting.serialization.size_codec import (
    decode_layout,
    decode_spec,
    encode_layout,
    encode_spec,
)
from stgraph.forecasting.uncertainty.residual_paths import ResidualPaths
from stgraph.transforms import Transform
from stgraph.utils.devices import use_seed
from stgraph.utils.paths import PathLike
from stgraph.utils.tensor_file import (
    Metadata,
    Tensors,
    add_prefix,
    read_tensor_file,
    restore_state,
    select_prefix,
    write_tensor_file,
)

_EARLIER_TOTAL_MARGIN = 1.08


def save_model(model: ForecastModel, path: PathLike) -> None:
    """Write `model` in the current format, or a legacy model in its own."""
    metadata, tensors = (
        model.encode_file() if isinstance(model, LegacyModel) else _encode_model(model)
    )
    write_tensor_file(path, "model", metadata, tensors)


def load_model(
    path: PathLike,
    device: torch.device,
    network_class: type[nn.Module] | None,
    transform_classes: Iterable[type[Transform]],
) -> ForecastModel:
    """Read a model file of any format. The classes are those that the user defined."""
    metadata, tensors = read_tensor_file(path, "model")
    try:
        with use_seed(0, device), _limit_parameter_count(tensors):
            if metadata["format"] in LEGACY_FORMATS:
                return LegacyModel(metadata, tensors, network_class).to(device).eval()
            if metadata["format"] == 3:
                metadata, tensors = migrate_format3(metadata, tensors)
            model = _decode_model(metadata, tensors, network_class, transform_classes)
    except (ValueError, RuntimeError, TypeError, KeyError) as error:
        raise ModelFileError(f"Cannot load {path}: {error}") from error
    return model.to(device).eval()


def _list_modules(model: ForecastModel) -> dict[str, nn.Module]:
    """Return the modules whose `state_dict` the file holds, by their prefix in the file."""
    return {
        "pipeline": model.pipeline,
        "networks": nn.ModuleList(model.networks),
        "interval_model": model.interval_model,
        "forecast_mask": model.forecast_mask,
    }


def _encode_model(model: ForecastModel) -> tuple[Metadata, Tensors]:
    schema_metadata, schema_tensors = encode_schema(model.schema)
    spec_metadata, spec_tensors = encode_spec(model.spec)
    metadata = {
        "version": stgraph.__version__,
        "config": encode_config(model.config),
        "schema": schema_metadata,
        "layout": encode_layout(model.layout),
        "spec": spec_metadata,
        "history": model.history,
        "learned_step_count": model.learned_step_count,
        "optimizer_step_count": model.optimizer_step_count,
    }
    tensors = add_prefix("schema", schema_tensors) | add_prefix("spec", spec_tensors)
    tensors["lower_bound"] = model.lower_bound
    if model.residual_paths is not None:
        tensors |= add_prefix("residual_paths", _encode_paths(model.residual_paths))
    if model.data_record is not None:
        tensors |= add_prefix("data_record", _encode_record(model.data_record))
    for prefix, module in _list_modules(model).items():
        tensors |= add_prefix(prefix, omit_neutral_state(module))
    return metadata, tensors


def _decode_model(
    metadata: Metadata,
    tensors: Tensors,
    network_class: type[nn.Module] | None,
    transform_classes: Iterable[type[Transform]],
) -> ForecastModel:
    config = decode_config(metadata["config"], network_class, transform_classes)
    schema = decode_schema(metadata["schema"], select_prefix("schema", tensors))
    layout = decode_layout(metadata["layout"], config, schema)
    spec = decode_spec(metadata["spec"], select_prefix("spec", tensors), config, schema, layout)
    model = ForecastModel(config, schema, Pipeline(config.transforms, layout), spec)
    for prefix, module in _list_modules(model).items():
        state = select_prefix(prefix, tensors)
        if metadata["format"] == 3:  # tensor names can be migrated only once the modules exist
            state = {new: state[old] for old, new in map_renamed_keys(module, state).items()}
            state = add_graph_priors(module, state)
        restore_state(module, add_neutral_state(module, state))
    model.lower_bound.copy_(tensors["lower_bound"])
    if paths := select_prefix("residual_paths", tensors):
        model.residual_paths = _decode_paths(paths)
    if record := select_prefix("data_record", tensors):
        model.data_record = _decode_record(record)
    model.history = metadata["history"]
    model.learned_step_count = metadata["learned_step_count"]
    model.optimizer_step_count = metadata["optimizer_step_count"]
    return model


def _encode_paths(paths: ResidualPaths) -> Tensors:
    tensors = {"residuals": paths.residuals, "min_scale": paths.min_scale}
    if not len(paths.origins):
        return tensors
    return tensors | {
        "origins": paths.origins,
        "held_out_mask": paths.held_out_mask,
        "width_factor": torch.tensor([paths.width_factor], dtype=torch.float64),
    }


def _decode_paths(tensors: Tensors) -> ResidualPaths:
    """A file without origins keeps its intervals: they do not adapt, and totals have a margin."""
    return ResidualPaths(
        tensors["residuals"],
        tensors["min_scale"],
        tensors.get("origins", torch.zeros(0, dtype=torch.long)),
        tensors.get("held_out_mask", torch.zeros(0, dtype=torch.bool)),
        float(tensors.get("width_factor", _EARLIER_TOTAL_MARGIN)),
    )


def _encode_record(record: DataRecord) -> Tensors:
    tensors = {"spans": torch.from_numpy(record.spans)}
    if (summary := record.summary) is None:
        return tensors
    return tensors | {
        "stop_bin": torch.tensor([summary.stop_bin]),
        "weekly_means": summary.means,
        "pooled_mask": summary.pooled_mask,
        "daily_change": summary.daily_change,
        "daily_spread": summary.daily_spread,
    }


def _decode_record(tensors: Tensors) -> DataRecord:
    summary = None
    if "weekly_means" in tensors:
        summary = WeeklySummary(
            int(tensors["stop_bin"]),
            tensors["weekly_means"],
            tensors["pooled_mask"],
            tensors["daily_change"],
            tensors["daily_spread"],
        )
    return DataRecord(tensors["spans"].numpy(), summary)


@contextlib.contextmanager
def _limit_parameter_count(tensors: Tensors) -> Iterator[None]:
    """Stop building a model at the first parameter that the file is too small to hold."""
    remaining_count = 2 * sum(tensor.numel() for tensor in tensors.values()) + 2**20
    thread_id = threading.get_ident()

    def count_parameter(module: nn.Module, name: str, parameter: Tensor | None) -> None:
        nonlocal remaining_count
        if (
            parameter is None
            or threading.get_ident() != thread_id
            or nn.parameter.is_lazy(parameter)
        ):
            return
        remaining_count -= parameter.numel()
        if remaining_count < 0:
            raise ModelFileError("its configuration describes more parameters than it holds.")

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        yield

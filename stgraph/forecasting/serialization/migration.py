"""The migration from format 3 to format 4. `renamed_tensors.py` has the tensors of modules.

Keys that early files lack get the values that those files were written with.
"""

import re

import torch
from torch import Tensor, nn

from stgraph.models import ATGraph
from stgraph.nn import TopKGraphLearner
from stgraph.transforms import KnownEffects, LinearBaseline, LocalScale, Persistence, Profile
from stgraph.utils.tensor_file import Metadata, Tensors, add_prefix

# (pattern of a format 3 name, its replacement)
_TENSOR_PATTERNS = [
    (r"schema\.input(\d+)$", r"schema.covariates.\1"),
    (r"spec\.leads$", "spec.leading_node_index"),
    (r"paths\.errors$", "residual_paths.residuals"),
    (r"paths\.least_unit$", "residual_paths.min_scale"),
    (r"model\.floor$", "lower_bound"),
    (r"model\.pipeline\.", "pipeline."),
    (r"model\.strategy\.members\.(\d+)\.network\.", r"networks.\1."),
    (r"model\.intervals\.", "interval_model."),
    (r"model\.unobserved\.", "forecast_mask."),
]


def migrate_format3(metadata: Metadata, tensors: Tensors) -> tuple[Metadata, Tensors]:
    """Return the content of a format 3 file under the keys of format 4. `format` stays 3."""
    layout = metadata["layout"]
    spec = metadata["spec"]
    history = metadata["history"]
    migrated = {
        "format": metadata["format"],
        "config": _migrate_config(metadata["settings"]),
        "schema": migrate_schema(metadata["schema"]),
        "layout": {
            "input_step_count": layout["window"],
            "context_step_count": layout["context"],
            "recent_step_count": layout["recent"],
            "year_count": layout["years"],
            "periods": [
                _rename_keys(period, in_steps="is_in_steps", like_days="is_same_day_type")
                for period in layout["periods"]
            ],
        },
        "spec": {
            "channel_names": spec["channels"],
            "known_channel_count": spec["known_channels"],
            "shared_channel_count": spec["shared_channels"],
            "shared_known_channel_count": spec["shared_known"],
            "static_channel_count": spec.get("static_channels", 0),
            "edge_channel_count": spec.get("edge_channels", 0),
        },
        "history": history,
        "learned_step_count": metadata.get("learned_rows", metadata["schema"]["steps"]),
        "optimizer_step_count": metadata.get("fit_steps", history[-1]["steps"] if history else 0),
    }
    return migrated, migrate_tensor_names(tensors)


def migrate_tensor_names(tensors: Tensors) -> Tensors:
    """Move the tensors of formats 1 to 3 to the sections of format 4."""

    def rename_tensor(name: str) -> str:
        for pattern, replacement in _TENSOR_PATTERNS:
            if match := re.match(pattern, name):
                return match.expand(replacement) + name[match.end() :]
        return name

    return {rename_tensor(name): tensor for name, tensor in tensors.items()}


def migrate_schema(schema: Metadata) -> Metadata:
    """Convert the `schema` section of formats 1 to 3."""
    migrated = _rename_keys(
        schema,
        start="start_time",
        zone="time_zone",
        steps="step_count",
        graph_zone="graph_time_zone",
    )
    options = dict(migrated.pop("options"))
    migrated["readings_format"] = _migrate_table_format(options.pop("decided", {}))
    migrated["covariates_format"] = _migrate_table_format(options.pop("decided_for_covariates", {}))
    migrated["read_options"] = options
    migrated["covariates"] = [
        {"name": name, "is_known": is_known, "categories": categories}
        for name, is_known, categories in migrated.pop("inputs")
    ]
    return migrated


def migrate_network_options(network_class: type[nn.Module], options: Metadata) -> Metadata:
    """Add the constructor options that a built-in network gained after the file was written."""
    return {"weighted": True} | options if network_class is ATGraph else options


def add_graph_priors(module: nn.Module, state: Tensors) -> Tensors:
    """Add the `prior` of each graph learner, which formats 1 to 3 rebuilt from the constructor."""
    priors = {
        f"{name}.prior": learner.prior
        for name, learner in module.named_modules(remove_duplicate=False)
        if isinstance(learner, TopKGraphLearner) and learner.prior is not None
    }
    return priors | state


def add_neutral_state(module: nn.Module, state: Tensors) -> Tensors:
    """Add the tensors that early files lack, with the values that keep their forecasts."""
    return _make_neutral_state(module, state) | state


def omit_neutral_state(module: nn.Module) -> Tensors:
    """Return the `state_dict` of `module`, without the tensors that `add_neutral_state` restores."""
    state = dict(module.state_dict())
    for name, neutral in _make_neutral_state(module, state).items():
        tensor = state[name].cpu()
        if tensor.shape == neutral.shape and tensor.allclose(neutral, 0, 0, equal_nan=True):
            del state[name]
    return state


def _make_neutral_state(module: nn.Module, state: Tensors) -> Tensors:
    neutral_state: Tensors = {}
    for prefix, submodule in module.named_modules():
        tensors = {}
        if isinstance(submodule, KnownEffects):
            tensors = _make_zero_effects(submodule, state[f"{prefix}.weight"])
        if isinstance(submodule, LocalScale):
            tensors = {"training_dispersion": torch.zeros(submodule.training_dispersion.shape)}
        if isinstance(submodule, Profile | Persistence | LinearBaseline):
            tensors = {"upstream_weight": torch.zeros(())}
        neutral_state |= add_prefix(prefix, tensors)
    return neutral_state


def _make_zero_effects(transform: KnownEffects, weight: Tensor) -> Tensors:
    """An update replaces the limits, which are NaN, and blends the coefficients."""
    if not weight.numel():
        return {"input_limits": torch.zeros(0), "significant_weight": torch.zeros(0)}
    return {
        "input_limits": torch.full((4, weight.size(3)), torch.nan),
        "significant_weight": torch.zeros(2, len(transform.lags), *weight.shape[1:]),
    }


def _migrate_config(settings: Metadata) -> Metadata:
    config = _rename_keys(settings, network="is_built_in", options="network_options")
    if config["is_built_in"] and config["name"] == "atgraph":
        config["network_options"] = migrate_network_options(ATGraph, config["network_options"])
    config["transforms"] = [_migrate_transform(transform) for transform in settings["transforms"]]
    training = {"max_gradient_norm": 5.0} | _rename_keys(
        settings["training"], average="use_annealing", outages="use_history_dropout"
    )
    if training["optimizer"] == "muon":  # it no longer exists, and only a later update reads this
        training["optimizer"] = "soap"
    return config | {"training": training}


def _migrate_transform(transform: Metadata) -> Metadata:
    transform = _rename_keys(transform, built_in="is_built_in")
    if transform["is_built_in"] and transform["name"] == "Persistence":
        transform["options"] = {"knots": 24} | transform["options"]
    if transform["is_built_in"] and transform["name"] == "LinearBaseline":
        transform["options"] = {"robust": True} | transform["options"]
    return transform


def _migrate_table_format(record: Metadata) -> Metadata:
    return {
        "sep": record.get("sep"),
        "decimal": record.get("decimal"),
        "is_headerless": record.get("headless"),
        "sheet": record.get("sheet"),
        "time_columns": record.get("time", ()),
        "time_format": record.get("time_format"),
        "has_fixed_offset": record.get("offset_only", False),
        "categorical_columns": record.get("words", ()),
        "event_columns": record.get("events", ()),
    }


def _rename_keys(record: Metadata, **new_keys: str) -> Metadata:
    return {new_keys.get(key, key): value for key, value in record.items()}

"""The tensor names that differ between format 4 and earlier formats."""

from collections.abc import Iterable

from torch import nn

from stgraph import models, transforms
from stgraph import nn as layers
from stgraph.forecasting.model.forecast_mask import ForecastMask
from stgraph.forecasting.uncertainty.interval_model import IntervalModel

# For each module class, {name in formats 1 to 3: name in format 4}. A name is that of a parameter,
# a buffer or a submodule, or a dotted path. It applies to subclasses too, at any depth of a network.
_RENAMED_ATTRIBUTES: dict[type[nn.Module], dict[str, str]] = {
    # Layers
    layers.DiffusionConv: {"own": "root"},
    layers.GlobalMix: {"gather": "pool_logits", "spread": "unpool_weight"},
    layers.GraphAttention: {"edge_map": "edge_projection"},
    layers.PeriodAttention: {
        "embed": "feature_encoder",
        "likeness": "day_type_encoder",
        "merit": "score_bias",
        "over_nodes": "node_mean_projection",
        "over_periods": "period_mean_projection",
        "own": "self_projection",
        "period": "period_embedding",
        "usual_oddness": "outlier_threshold",
        "weekday": "weekday_embedding",
    },
    layers.SequenceHead: {
        "known": "known_encoder",
        "weights": "known_coefficients",
    },
    layers.TopKGraphLearner: {"bonus": "prior_bias"},
    # Networks
    models.atgraph.BottleneckLayer: {
        "mix": "global_mix",
        "own": "root_projection",
        "others": "message_projection",
    },
    models.ATGraph: {"graph": "graph_learner"},
    models.MTGNN: {"graph": "graph_learner", "inform": "context_projection"},
    models.mtgnn.MTGNNLayer: {"along": "inflow", "against": "outflow"},
    models.rgst.RGSTCG: {
        "cells": "local_decoder",
        "spread": "code_variance",
        "next_spread": "next_variance",
    },
    models.rgst.LocalDecoder: {
        "around": "neighborhood_conv",
        "place": "cell_embedding",
        "city": "state_projection",
    },
    models.AGCRN: {"embedding": "node_embedding.weight"},
    models.baselines.tcn.WeightNormConv: {
        "parametrizations.weight.original0": "magnitude",
        "parametrizations.weight.original1": "direction",
    },
    models.DCRNN: {"seen": "trained_window_count"},
    models.GraphWaveNet: {
        "receivers": "target_embedding",
        "senders": "source_embedding",
        "times": "temporal_layers",
        "spaces": "spatial_layers",
    },
    models.baselines.gwnet.Mixing: {"given": "diffusion"},
    models.HCP: {
        "members": "membership",
        "centre": "mean",
        "points": "training_features",
        "dual": "dual_weights",
    },
    models.LightGBM: {"text": "serialized_boosters"},
    models.STAEformer: {"along_time": "temporal_encoder", "across_nodes": "spatial_encoder"},
    # Transforms
    transforms.DampOutliers: {"large_jump": "jump_quantile"},
    transforms.KnownEffects: {"ordinary": "input_medians"},
    transforms.LinearBaseline: {
        "wandering": "nonstationarity",
        "low": "min_level",
        "high": "max_level",
    },
    transforms.MinMax: {"centre": "center"},
    transforms.Persistence: {
        "describe": "window_encoder",
        "when": "calendar_encoder",
        "step": "step_encoder",
        "read": "term_encoder",
        "start": "regression_weight",
    },
    transforms.ZScore: {"centre": "center"},
    # Uncertainty
    IntervalModel: {
        "of_window": "window_encoder",
        "of_step": "step_encoder",
        "rest": "mlp",
        "direct_window": "window_skip",
        "direct_step": "step_skip",
        "usual_error": "mean_error",
        "experience": "feature_range",
        "factors": "conformal_quantiles",
    },
    ForecastMask: {"silent": "unobserved_mask", "closed": "closed_mask"},
}


def map_renamed_keys(module: nn.Module, old_keys: Iterable[str]) -> dict[str, str]:
    """Map the `state_dict` keys that `module` had in formats 1 to 3 to its present keys."""
    return {key: _rename_key(module, key) for key in old_keys}


def _rename_key(module: nn.Module, key: str) -> str:
    old_path = new_path = key.partition(".")[0]
    for module_class in reversed(type(module).__mro__):
        for old_name, new_name in _RENAMED_ATTRIBUTES.get(module_class, {}).items():
            if key == old_name or key.startswith(f"{old_name}."):
                old_path, new_path = old_name, new_name
    remainder = key.removeprefix(old_path).removeprefix(".")
    if not remainder:
        return new_path
    try:
        submodule = module.get_submodule(new_path)
    except AttributeError:
        return key  # load_state_dict reports it
    return f"{new_path}.{_rename_key(submodule, remainder)}"

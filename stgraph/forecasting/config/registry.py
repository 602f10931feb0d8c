"""The registry of built-in models. A new model needs a file in `stgraph.models` and an entry here."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any

import pandas as pd
from torch import nn

from stgraph import models
from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.config.presets import DEFAULT, LINEAR, PAPER, UNSCALED, Preset
from stgraph.nn import OnGrid
from stgraph.nn.protocols import NetworkTags, SupportsEstimate
from stgraph.transforms import (
    CalendarChannels,
    FillGaps,
    LevelChannels,
    LinearBaseline,
    LocalScale,
    MinMax,
    Profile,
    ScaleInputs,
    SeasonalAverage,
    SeasonalLags,
    Transform,
    ZScore,
)
from stgraph.utils.validation import make_unknown_name_error

# For networks that do not embed the calendar themselves.
_WITH_CALENDAR = DEFAULT.replace(CalendarChannels(("clock", "working_day")))
# The recipe that the authors' code for MTGNN and Graph WaveNet shares.
_TRAFFIC_PAPER = PAPER.replace(
    CalendarChannels(("time_of_day",)), weight_decay=1e-4, max_gradient_norm=5.0
)
_RGST = _WITH_CALENDAR.replace(
    loss="mse", batch_size=32, network_options={"local": 48, "features": 32, "channels": 4}
)
_RGST_PAPER = PAPER.replace(
    CalendarChannels(("holiday", "working_day", "weekday")), loss="mse", optimizer="sgd"
)
_LAG_TABLE = Preset(
    (
        ScaleInputs(),
        Profile(),
        SeasonalAverage(),
        LocalScale(),
        FillGaps(mark=True),
        SeasonalLags(),
    )
)
# A pretrained model scales each series itself, and takes gaps as gaps.
_PRETRAINED = Preset((ScaleInputs(clip=False), FillGaps(mark=True))).replace(refit=False)
_MEAN_LOSSES: dict[str, dict[str, Any]] = {"mse": {}, "rmse": {}}
# A repeated reading estimates both; the loss then selects whether totals are medians or means.
_MEDIAN_AND_MEAN_LOSSES: dict[str, dict[str, Any]] = {"mae": {}} | _MEAN_LOSSES
_LEAST_SQUARES = {
    "transforms": tuple(
        LinearBaseline(robust=False) if isinstance(transform, LinearBaseline) else transform
        for transform in LINEAR.transforms
    )
}
_LIGHTGBM_OBJECTIVES = {"mae": "l1", "mse": "l2", "rmse": "l2", "huber": "huber"}
_DROPOUT_RANGE = 0.0, 0.4
_RECURRENT_SPACE = {"hidden": [16, 32, 64, 96]}
_GRID_INPUTS = "grid past known"
_GRAPH_INPUTS = "graph past known"


@dataclasses.dataclass(frozen=True)
class RegistryEntry:
    """A built-in model.

    Attributes:
        network_class: The network.
        description: One line for `list_models`.
        inputs: Which of `graph`, `grid`, `past` and `known` it can use, separated by spaces.
        default: The default preset.
        paper: The paper preset.
        search_space: The network options that `tune` searches: a list of choices, or a range.
        is_trained: Whether gradient descent fits it.
        losses: For a model that is not trained, the losses that it can minimize, each with the
            fields of the preset that select it.
    """

    network_class: type[nn.Module]
    description: str
    inputs: str = "past known"
    default: Preset = _WITH_CALENDAR
    paper: Preset = PAPER
    search_space: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_trained: bool = True
    losses: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @property
    def is_solved(self) -> bool:
        """Whether the network is fitted without gradient descent. Its transforms may still need it."""
        return not self.is_trained or issubclass(self.network_class, SupportsEstimate)

    def get_preset(self, name: str, loss: object = None) -> Preset:
        """Return the preset `"default"` or `"paper"`, adapted to a loss of `losses`."""
        preset = self.default if name == "default" else self.paper
        return preset.replace(**self.losses.get(loss, {})) if isinstance(loss, str) else preset

    def has_closed_form(self, transforms: Iterable[Transform]) -> bool:
        """Return whether it is known that gradient descent fits no part of the model."""
        return not self.is_trained and set(map(type, transforms)) <= _UNTRAINED_TRANSFORMS


def _make_untrained_entry(
    network_class: type[nn.Module],
    description: str,
    inputs: str,
    preset: Preset,
    losses: dict[str, dict[str, Any]],
    **space: Any,
) -> RegistryEntry:
    return RegistryEntry(
        network_class,
        description,
        inputs,
        preset,
        preset.replace(refit=False),
        space,
        is_trained=False,
        losses=losses,
    )


MODELS = {
    "atgraph": RegistryEntry(
        models.ATGraph,
        "Gated TCN and node-adaptive graph attention",
        _GRAPH_INPUTS,
        DEFAULT.replace(
            network_options={
                "channels": 48,
                "layers": 2,
                "embedding_dim": 4,
                "head_channels": 96,
                "dropout": 0.3,
                "learned_edges": 6,
                "context": True,
                "attention_channels": 16,
                "hubs": 32,
            }
        ),
        PAPER.replace(network_options={"weighted": False}),
        search_space={
            "channels": [32, 48, 64],
            "head_channels": [64, 96, 192],
            "dropout": _DROPOUT_RANGE,
        },
    ),
    "lagmixer": RegistryEntry(
        models.LagMixer,
        "Perceptron with a lag filter and signed weights on each edge",
        _GRAPH_INPUTS,
        DEFAULT.replace(LevelChannels()),
        search_space={"channels": [48, 64, 96], "layers": [2, 3, 4], "dropout": _DROPOUT_RANGE},
    ),
    "mtgnn": RegistryEntry(
        models.MTGNN,
        "Gated inceptions and mix-hop on a learned graph",
        _GRAPH_INPUTS,
        DEFAULT.replace(
            network_options={
                "layers": 2,
                "residual_channels": 16,
                "conv_channels": 16,
                "dropout": 0.1,
                "k": 6,
                "embedding_dim": 10,
                "context": True,
                "given_edges": True,
            }
        ),
        _TRAFFIC_PAPER,
        search_space={
            "layers": [1, 2, 3],
            "residual_channels": [16, 32],
            "k": [3, 6, 12],
            "dropout": _DROPOUT_RANGE,
        },
    ),
    "lstm-aed": RegistryEntry(
        models.LSTMAED,
        "LSTM encoder-decoder with attention, for day-ahead curves",
        default=_WITH_CALENDAR.replace(
            input_sensors=6, batch_size=32, network_options={"hidden": 32}
        ),
        paper=PAPER.replace(
            transforms=(
                ScaleInputs(clip=False),
                MinMax(),
                FillGaps(),
                CalendarChannels(("working_day",)),
            ),
            loss="mse",
            input_sensors=0.95,
        ),
        search_space=_RECURRENT_SPACE,
    ),
    "bilstm": RegistryEntry(
        models.BiLSTM,
        "Bidirectional LSTM, recursive",
        default=_WITH_CALENDAR.replace(
            strategy="recursive", lr=2e-3
        ),  # a recursion compounds its noise
        paper=PAPER.replace(strategy="recursive", loss="rmse"),
        search_space=_RECURRENT_SPACE,
    ),
    "rgst": RegistryEntry(
        models.RGST,
        "Gaussian states with self-attention",
        _GRID_INPUTS,
        _RGST,
        _RGST_PAPER.replace(
            network_options={"merge": "gru"}
        ),  # the interpretation of the paper that validates best
        search_space={"local": [24, 48, 96], "features": [16, 32, 64], "channels": [4, 8]},
    ),
    "rgst-g": RegistryEntry(
        models.RGSTG, "Gaussian codes, then a GRU", _GRID_INPUTS, _RGST, _RGST_PAPER
    ),
    "rgst-cg": RegistryEntry(models.RGSTCG, "CNN, then a GRU", _GRID_INPUTS, _RGST, _RGST_PAPER),
    "last": _make_untrained_entry(
        models.Last, "The last reading", "", UNSCALED, _MEDIAN_AND_MEAN_LOSSES
    ),
    "seasonal": _make_untrained_entry(
        models.Seasonal, "The last season", "", UNSCALED, _MEDIAN_AND_MEAN_LOSSES
    ),
    "ha": _make_untrained_entry(
        models.HistoricalAverage,
        "The mean for the time of the week",
        "",
        UNSCALED.replace(refit=False),
        _MEAN_LOSSES,
    ),
    "linear": _make_untrained_entry(
        models.Linear,
        "A regression on the window",
        "known",
        LINEAR,
        {"mae": {}, "huber": {}, "mse": _LEAST_SQUARES, "rmse": _LEAST_SQUARES},
    ),
    "arima": _make_untrained_entry(
        models.ARIMA,
        "ARIMA for each sensor",
        "",
        Preset((ScaleInputs(), ZScore(), FillGaps(alpha=1.0))).replace(refit=False),
        _MEAN_LOSSES,
    ),
    "hcp": _make_untrained_entry(
        models.HCP,
        "Reconciled Gaussian processes; shared inputs only",
        _GRID_INPUTS,
        UNSCALED.replace(CalendarChannels(("clock", "working_day"))),
        _MEAN_LOSSES,
    ),
    "mlp": RegistryEntry(models.MLP, "A perceptron (BP)"),
    "lstm": RegistryEntry(models.LSTM, "An LSTM", search_space=_RECURRENT_SPACE),
    "gru": RegistryEntry(models.GRU, "A GRU", search_space=_RECURRENT_SPACE),
    "cnn": RegistryEntry(models.CNN, "Convolutions along time"),
    "gcn": RegistryEntry(models.GCN, "Graph convolutions", _GRAPH_INPUTS),
    "tcn": RegistryEntry(models.TCN, "Dilated causal convolutions"),
    "lstnet": RegistryEntry(
        models.LSTNet,
        "CNN, GRU, skip GRU and highway",
        default=_WITH_CALENDAR.replace(batch_size=32),
    ),
    "convlstm": RegistryEntry(models.ConvLSTM, "A convolutional LSTM", _GRID_INPUTS),
    "deepar": RegistryEntry(models.DeepAR, "A probabilistic autoregressive LSTM"),
    "nbeats": RegistryEntry(models.NBeats, "Doubly residual perceptrons"),
    "nhits": RegistryEntry(models.NHiTS, "The same at several rates"),
    "dcrnn": RegistryEntry(
        models.DCRNN,
        "A diffusion-convolution encoder-decoder",
        _GRAPH_INPUTS,
        _WITH_CALENDAR.replace(network_options={"hidden": 16, "layers": 1, "decay": 10.0}),
        _TRAFFIC_PAPER.replace(lr=1e-2, weight_decay=0.0),
    ),
    "astgcn": RegistryEntry(
        models.ASTGCN,
        "Spatial-temporal attention",
        _GRAPH_INPUTS,
        _WITH_CALENDAR.replace(network_options={"channels": 16}),
        PAPER.replace(loss="mse"),
    ),
    "gwnet": RegistryEntry(
        models.GraphWaveNet,
        "Graph WaveNet",
        _GRAPH_INPUTS,
        _WITH_CALENDAR.replace(
            network_options={
                "channels": 16,
                "skip_channels": 64,
                "head_channels": 128,
                "dropout": 0.0,
            }
        ),
        _TRAFFIC_PAPER,
        search_space={"channels": [16, 32], "skip_channels": [64, 128], "dropout": _DROPOUT_RANGE},
    ),
    "stid": RegistryEntry(
        models.STID,
        "A perceptron with identity embeddings",
        default=DEFAULT.replace(network_options={"dropout": 0.0}),
        paper=_TRAFFIC_PAPER.replace(lr=2e-3, batch_size=32),
        search_space={
            "embedding_dim": [16, 32, 48],
            "layers": [1, 2, 3],
            "dropout": _DROPOUT_RANGE,
        },
    ),
    "agcrn": RegistryEntry(
        models.AGCRN,
        "Node-adaptive GRUs on a learned graph",
        default=_WITH_CALENDAR.replace(
            network_options={"hidden": 24, "layers": 1, "embedding_dim": 4}
        ),
        paper=PAPER.replace(lr=3e-3),
        search_space=_RECURRENT_SPACE | {"embedding_dim": [2, 4, 10]},
    ),
    "staeformer": RegistryEntry(
        models.STAEformer,
        "Transformers in time and space, on adaptive embeddings",
        default=DEFAULT.replace(
            network_options={
                "embedding_dim": 8,
                "adaptive_dim": 8,
                "feed_forward": 64,
                "heads": 2,
                "layers": 1,
                "dropout": 0.0,
            }
        ),
        paper=PAPER.replace(batch_size=16, weight_decay=3e-4),
        search_space={"adaptive_dim": [8, 24, 40], "layers": [1, 2], "dropout": _DROPOUT_RANGE},
    ),
    "lightgbm": _make_untrained_entry(
        models.LightGBM,
        "Boosted trees on lags and the calendar",
        "past known",
        _LAG_TABLE,
        {
            loss: {"network_options": {"objective": objective}}
            for loss, objective in _LIGHTGBM_OBJECTIVES.items()
        },
        leaves=(15, 255),
        learning_rate=(0.03, 0.2),
        min_leaf_rows=(20, 500),
        feature_fraction=(0.2, 0.8),
    ),
    "chronos-2": _make_untrained_entry(
        models.Chronos2, "Pretrained; it needs no training", "past known", _PRETRAINED, {"mae": {}}
    ),
}

_UNTRAINED_TRANSFORMS = {
    type(transform)
    for entry in MODELS.values()
    if not entry.is_trained
    for transform in entry.default.transforms
}


def find_entry(model: object) -> tuple[str, RegistryEntry]:
    """Return the name and the entry of a model, given its name or its network class."""
    for name, entry in MODELS.items():
        if model is entry.network_class or (isinstance(model, str) and model.lower() == name):
            return name, entry
    if isinstance(model, str):
        raise make_unknown_name_error("model", model, MODELS)
    if not (isinstance(model, type) and issubclass(model, nn.Module)):
        raise InvalidArgumentError(
            f"model must be a name or an nn.Module class, got {type(model).__name__}. Pass the "
            "class itself: the Forecaster builds it once it knows the sizes of the data."
        )
    entry_by_class = {entry.network_class: entry for entry in MODELS.values()}
    for parent_class in model.__mro__:
        if parent_class in entry_by_class:
            return model.__name__, _derive_entry(entry_by_class[parent_class], model)
    return model.__name__, RegistryEntry(model, "")


def _derive_entry(entry: RegistryEntry, subclass: type[nn.Module]) -> RegistryEntry:
    """Copy a parent's entry, without the options that `subclass` lacks or gives a new default."""
    parameters = inspect.signature(subclass).parameters
    parent_parameters = inspect.signature(entry.network_class).parameters
    has_kwargs = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())

    def is_inherited(name: str) -> bool:
        if name not in parameters:
            return has_kwargs
        default = parameters[name].default
        return default in (parent_parameters[name].default, inspect.Parameter.empty)

    def filter_options(options: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if is_inherited(name)}

    def filter_preset(preset: Preset) -> Preset:
        return preset.replace(network_options=filter_options(preset.network_options))

    return dataclasses.replace(
        entry,
        network_class=subclass,
        default=filter_preset(entry.default),
        paper=filter_preset(entry.paper),
        search_space=filter_options(entry.search_space),
        is_trained=True,
    )


def list_models() -> pd.DataFrame:
    """List the built-in models, and the parts of a Signal that each uses with the default preset.

    Returns:
        A row for each model name. `about` describes it; `graph`, `grid`, `past` and `known` say
        what it can use; and `needs` is `"grid"`, an optional package, or empty.

    Examples:
        >>> sg.list_models().loc["rgst", "needs"]
        'grid'
    """
    rows = {
        name: {"about": entry.description}
        | {kind: kind in entry.inputs.split() for kind in ("graph", "grid", "past", "known")}
        | {"needs": _describe_requirement(entry.network_class)}
        for name, entry in MODELS.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def _describe_requirement(network_class: type[nn.Module]) -> str:
    if (dependency := NetworkTags.from_class(network_class).extra) is not None:
        return dependency.package
    return "grid" if issubclass(network_class, OnGrid) else ""

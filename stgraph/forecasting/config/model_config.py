"""The arguments of a `Forecaster`, validated and completed from its preset."""

import copy
import dataclasses
import inspect
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import nn

from stgraph.exceptions import InvalidArgumentError, SizeLimitError
from stgraph.forecasting.config.model_options import check_model_options
from stgraph.forecasting.config.presets import Preset, edit_transforms
from stgraph.forecasting.config.registry import MODELS, RegistryEntry, find_entry
from stgraph.forecasting.config.training_config import TrainingConfig
from stgraph.nn.protocols import (
    NetworkTags,
    SupportsDataLoss,
    SupportsEstimate,
    SupportsLoss,
    SupportsWindowLength,
)
from stgraph.transforms import Transform
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.type_aliases import LossFunction
from stgraph.utils.validation import check_choice, check_positive_int, to_list

MAX_WINDOW_STEPS = 100_000  # applies to horizons too
STRATEGIES = "multi-output", "direct", "recursive", "hybrid"

type Bounds = tuple[float | None, float | None]

# An unknown network option may be a misspelling of one of these.
_FORECASTER_KEYWORDS = [
    "window",
    "horizon",
    "lookback",
    "preset",
    "transforms",
    "strategy",
    "target_sensors",
    "scaler",
    "loss",
    "bounds",
]


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Everything that is needed to build the same model again, whatever later presets hold.

    Attributes:
        steps: The steps ahead to forecast, in ascending order.
        transforms: Unfitted transforms. A fit works on copies.
        network_options: The network's constructor arguments, including its defaults.
        bounds: The minimum and the maximum of any forecast. `None` sets no limit on its side.
    """

    name: str
    network_class: type[nn.Module]
    preset: str
    window: int
    lookback: int | None
    steps: tuple[int, ...]
    target_sensors: tuple[str, ...]
    input_sensors: int | float | None
    transforms: tuple[Transform, ...]
    strategy: str
    training: TrainingConfig
    network_options: dict[str, Any]
    bounds: Bounds = None, None

    def __post_init__(self) -> None:
        check_choice("strategy", self.strategy, STRATEGIES)
        check_window_steps("window", self.window)
        check_positive_int("The number of steps in horizon", len(self.steps))
        check_window_steps("horizon", self.max_horizon)
        if (
            self.lookback is not None
            and check_positive_int("lookback", self.lookback) < self.window
        ):
            raise InvalidArgumentError(
                f"lookback={self.lookback} limits the steps that a forecast reads, so it cannot be "
                f"less than window={self.window}."
            )
        for transform in self.transforms:
            if not isinstance(transform, Transform):
                raise InvalidArgumentError(
                    "transforms must hold instances such as sg.transforms.ZScore(), got "
                    f"{transform!r:.60}."
                )

    @property
    def is_built_in(self) -> bool:
        """Whether the network is in the registry, as opposed to user-defined."""
        return self.name in MODELS and MODELS[self.name].network_class is self.network_class

    @property
    def tags(self) -> NetworkTags:
        """The network's declared properties."""
        return NetworkTags.from_class(self.network_class)

    @property
    def has_custom_loss(self) -> bool:
        """Whether the network defines its own `loss` or `compute_data_loss`."""
        return issubclass(self.network_class, SupportsLoss | SupportsDataLoss)

    @property
    def is_closed_form(self) -> bool:
        """Whether the network is fitted by its `estimate` method."""
        return issubclass(self.network_class, SupportsEstimate)

    @property
    def entry(self) -> RegistryEntry:
        """The registry's entry for the network, or the one derived for a user-defined network."""
        return find_entry(self.network_class)[1]

    @property
    def max_horizon(self) -> int:
        """The last step ahead."""
        return self.steps[-1]

    @property
    def input_step_range(self) -> tuple[int, int]:
        """The minimum and the maximum number of steps that the network reads."""
        if not issubclass(self.network_class, SupportsWindowLength):
            return self.window, self.window
        min_steps, max_steps = self.network_class.steps_read(self.window, self.network_options)
        if min_steps > (self.lookback or min_steps):
            raise InvalidArgumentError(
                f"{self.name} reads {min_steps} steps, more than lookback={self.lookback}."
            )
        return min_steps, min(max_steps, self.lookback or max_steps)


def build_model_config(
    model: str | type[nn.Module],
    *,
    window: int,
    horizon: int | Iterable[int],
    lookback: int | None,
    preset: str,
    transforms: Iterable[Transform] | None,
    strategy: str | None,
    target_sensors: Any,
    input_sensors: int | float | None,
    loss: str | LossFunction | None,
    bounds: Any,
    transform_edits: dict[str, Any],
    network_options: dict[str, Any],
) -> ModelConfig:
    """Combine the arguments of `Forecaster` with the preset.

    `transform_edits` holds `scaler`, `anchor` and `profile`.
    """
    check_choice("preset", preset, ["default", "paper"])
    check_choice("strategy", strategy, [None, *STRATEGIES])
    name, entry = find_entry(model)
    defaults = copy.deepcopy(entry.get_preset(preset, loss))  # its transforms are mutable
    transforms = _resolve_transforms(defaults, transforms, transform_edits)
    check_model_options(name, entry, transforms, {"loss": loss, "strategy": strategy})
    targets = tuple(map(normalize_id, to_list(target_sensors)))
    return ModelConfig(
        name=name,
        network_class=entry.network_class,
        preset=preset,
        window=check_positive_int("window", window),
        lookback=None if lookback is None else check_positive_int("lookback", lookback),
        steps=_parse_horizon(horizon),
        target_sensors=targets,
        input_sensors=_parse_input_sensors(input_sensors, targets) or defaults.input_sensors,
        transforms=transforms,
        strategy=strategy or defaults.strategy,
        training=dataclasses.replace(defaults.training, loss=loss or defaults.training.loss),
        network_options=_resolve_network_options(
            name, entry.network_class, defaults.network_options | network_options
        ),
        bounds=_parse_bounds(bounds),
    )


def check_window_steps(parameter: str, value: Any) -> int:
    """Return `value` as an `int`, or raise an error unless it is from 1 to `MAX_WINDOW_STEPS`."""
    if check_positive_int(parameter, value) > MAX_WINDOW_STEPS:
        raise SizeLimitError(
            f"{parameter} is {value:,} steps, above the limit of {MAX_WINDOW_STEPS:,}."
        )
    return int(value)


def is_serializable(value: Any) -> bool:
    """Return whether a model file can hold `value` as an option."""
    if isinstance(value, list | tuple):
        return all(map(is_serializable, value))
    return value is None or isinstance(value, str | int | float)


def _parse_horizon(horizon: Any) -> tuple[int, ...]:
    if np.isscalar(horizon):
        return tuple(range(1, check_window_steps("horizon", horizon) + 1))
    if isinstance(horizon, range) and horizon:
        check_window_steps("horizon", max(horizon[0], horizon[-1]))
    steps = {check_positive_int("A step of horizon", step) for step in to_list(horizon)}
    return tuple(sorted(steps))


def _parse_bounds(bounds: Any) -> Bounds:
    """An infinite limit is the same as `None`."""
    limits = [None, None] if bounds is None else to_list(bounds)
    if len(limits) == 2 and all(isinstance(limit, numbers.Real | None) for limit in limits):
        lower = -math.inf if limits[0] is None else float(limits[0])
        upper = math.inf if limits[1] is None else float(limits[1])
        if lower < upper:
            return lower if math.isfinite(lower) else None, upper if math.isfinite(upper) else None
    raise InvalidArgumentError(
        "bounds must be a minimum and a greater maximum, such as (0, 100) or (0, None), got "
        f"{bounds!r:.60}."
    )


def _parse_input_sensors(value: int | float | None, targets: tuple[str, ...]) -> int | float | None:
    if value is None:
        return None
    if not targets:
        raise InvalidArgumentError(
            f"input_sensors={value!r} selects inputs for targets, so it needs target_sensors=."
        )
    if isinstance(value, float) and -1 <= value <= 1:
        return value or 1e-12  # a threshold of zero must not count as unset
    return check_positive_int("input_sensors (unless a correlation)", value)


def _resolve_transforms(
    preset: Preset, transforms: Iterable[Transform] | None, edits: dict[str, Any]
) -> tuple[Transform, ...]:
    if transforms is None:
        return edit_transforms(preset.transforms, **edits)
    for name, value in edits.items():
        if value is not None:
            raise InvalidArgumentError(
                f"{name}= edits the preset's transforms. With transforms=, edit the list instead."
            )
    return tuple(to_list(transforms))


def _resolve_network_options(
    name: str, network_class: type[nn.Module], options: dict[str, Any]
) -> dict[str, Any]:
    """Check `options` against the constructor, and add its serializable defaults."""
    parameters = list(inspect.signature(network_class).parameters.values())[1:]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        valid_names = [parameter.name for parameter in parameters] + _FORECASTER_KEYWORDS
        for option in options:
            check_choice(f"option for {name}:", option, valid_names)
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if is_serializable(parameter.default)
    }
    return defaults | {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in options.items()
    }

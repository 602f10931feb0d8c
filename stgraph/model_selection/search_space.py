"""Search spaces for `tune`: a list holds choices, and a pair the bounds of a range."""

import inspect
from collections.abc import Mapping
from typing import Any

from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.forecaster import Forecaster
from stgraph.utils.optional_imports import OPTUNA

# The ranges, as multiples of the preset's values.
_LR_FACTORS = 1 / 3, 3
_WEIGHT_DECAY_FACTORS = 1 / 10, 3
_MIN_LOG_SCALE_RATIO = 5  # of a range's bounds


def build_default_space(config: ModelConfig, fit_keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the registry's space and ranges around the preset's rates, except what the user set."""
    default_options = Forecaster(
        config.network_class, preset=config.preset
    ).settings.network_options
    space = {
        name: values
        for name, values in config.entry.search_space.items()
        if config.network_options.get(name) == default_options.get(name)
    }
    if not config.entry.is_solved and "optimizer" not in fit_keywords:  # the rates depend on it
        space["lr"] = tuple(config.training.lr * factor for factor in _LR_FACTORS)
        if weight_decay := config.training.weight_decay:
            space["weight_decay"] = tuple(weight_decay * factor for factor in _WEIGHT_DECAY_FACTORS)
    return {name: values for name, values in space.items() if name not in fit_keywords}


def list_network_options(config: ModelConfig, space: Mapping[str, Any]) -> list[str]:
    """Return the network's option names; with `**kwargs`, all names of `space`."""
    parameters = list(inspect.signature(config.network_class).parameters.values())[1:]
    has_kwargs = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return list(space) if has_kwargs else [parameter.name for parameter in parameters]


def to_distribution(name: str, values: Any) -> Any:
    """Convert one entry of a space to an Optuna distribution."""
    distributions = OPTUNA.load().distributions
    if isinstance(values, distributions.BaseDistribution):
        return values
    if isinstance(values, list | range) and values:
        return distributions.CategoricalDistribution(list(values))
    match values:
        case tuple((int() | float() as low, int() | float() as high)) if low < high:
            is_log = low > 0 and high >= _MIN_LOG_SCALE_RATIO * low
            if isinstance(low, int) and isinstance(high, int):
                return distributions.IntDistribution(low, high, log=is_log)
            return distributions.FloatDistribution(low, high, log=is_log)
    raise InvalidArgumentError(
        f"space has {name}={values!r}. Pass a list of choices, a pair (low, high), or an Optuna "
        "distribution."
    )

"""The options that would have no effect on a model, and are therefore refused."""

from collections.abc import Iterable, Mapping
from typing import Any

from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.config.registry import RegistryEntry
from stgraph.nn.protocols import SupportsDataLoss, SupportsLoss
from stgraph.transforms import Transform

# The other options of `fit` are limits, which a model without gradient descent meets too.
OPTIMIZER_KEYWORDS = "lr", "weight_decay", "optimizer", "scheduler"


def find_ineffective_options(
    entry: RegistryEntry, transforms: Iterable[Transform], options: Mapping[str, Any]
) -> dict[str, str]:
    """Return the reason for each of `options`, of `Forecaster` or `fit`, that a model cannot use."""
    has_closed_form = entry.has_closed_form(transforms)
    loss = options.get("loss")
    reasons = {}
    if issubclass(entry.network_class, SupportsLoss | SupportsDataLoss):
        reasons["loss"] = "defines its own loss"
    elif has_closed_form and not (isinstance(loss, str) and loss in entry.losses):
        reasons["loss"] = (
            f"can only minimize {' or '.join(map(repr, entry.losses)) or 'its own loss'}"
        )
    if entry.is_solved and options.get("strategy") != "multi-output":
        reasons["strategy"] = "forecasts all steps at once"
    if has_closed_form:
        reasons |= dict.fromkeys(OPTIMIZER_KEYWORDS, "is not trained by gradient descent")
    return {name: reason for name, reason in reasons.items() if options.get(name) is not None}


def check_model_options(
    model_name: str,
    entry: RegistryEntry,
    transforms: Iterable[Transform],
    options: Mapping[str, Any],
) -> None:
    """Raise `InvalidArgumentError` if one of `options` would have no effect on the model."""
    for name, reason in find_ineffective_options(entry, transforms, options).items():
        raise InvalidArgumentError(
            f"{model_name} {reason}, so it takes no {name}={options[name]!r:.40}."
        )

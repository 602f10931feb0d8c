"""The labeled models of a comparison."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.forecasting.forecaster import Forecaster
from stgraph.utils.validation import check_positive_int

type ModelLike = str | type[nn.Module] | Forecaster
type Models = ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike]

_BASELINES = "last", "ha"


def build_candidates(
    models: Models, preset: str, arguments: dict[str, Any], baselines: bool = True
) -> dict[str, Forecaster]:
    """Return a Forecaster for each label. `arguments` apply to names and classes."""
    models = [models] if isinstance(models, str | type | Forecaster) else models
    labeled_models: list[tuple[str | None, Any]] = (
        list(models.items()) if isinstance(models, Mapping) else [(None, item) for item in models]
    )
    for _, model in labeled_models:
        if isinstance(model, Forecaster):
            config = model.settings
            inherited = {"window": config.window, "horizon": config.steps}
            arguments = inherited | {"target_sensors": config.target_sensors} | arguments
    candidates: dict[str, Forecaster] = {}
    for label, model in labeled_models:
        if isinstance(model, Forecaster):
            label = label or model.label
        else:
            model = Forecaster(model, preset=preset, **arguments)
            label = label or model.settings.name
        candidates[label if label not in candidates else f"{label} ({len(candidates) + 1})"] = model
    for name in _BASELINES if baselines else ():
        candidates.setdefault(name, Forecaster(name, preset=preset, **arguments))
    check_positive_int("The number of models", len(candidates))
    _check_same_targets(candidates, Forecaster("last", **arguments))
    return candidates


def describe_setups(candidates: dict[str, Forecaster]) -> dict[str, str | None]:
    """Return each candidate's preset and lookback, if they differ. The baselines use neither."""
    descriptions = {
        label: f"preset={model.settings.preset}, lookback={model.settings.lookback}"
        for label, model in candidates.items()
        if model.settings.name not in _BASELINES
    }
    has_differences = len(set(descriptions.values())) > 1
    return {label: descriptions.get(label) if has_differences else None for label in candidates}


def _check_same_targets(candidates: dict[str, Forecaster], reference: Forecaster) -> None:
    def get_targets(model: Forecaster) -> tuple[tuple[int, ...], set[str]]:
        return model.settings.steps, set(model.settings.target_sensors)

    for label, model in candidates.items():
        if get_targets(model) != get_targets(reference):
            raise InvalidArgumentError(
                f"{label} has another horizon or other target_sensors than the rest, so their "
                "scores could not be compared."
            )

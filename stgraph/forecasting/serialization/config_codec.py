"""The `config` section of a model file."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from stgraph import transforms
from stgraph.exceptions import ModelFileError
from stgraph.forecasting.config.model_config import ModelConfig, is_serializable
from stgraph.forecasting.config.registry import MODELS
from stgraph.forecasting.config.training_config import TrainingConfig
from stgraph.transforms import Transform
from stgraph.utils.tensor_file import Metadata
from stgraph.utils.validation import check_choice


def encode_config(config: ModelConfig) -> Metadata:
    """Write out every option, so that later presets cannot change a saved model."""
    training = config.training
    record = {
        "name": config.name,
        "is_built_in": config.is_built_in,
        "preset": config.preset,
        "window": config.window,
        "lookback": config.lookback,
        "steps": config.steps,
        "target_sensors": config.target_sensors,
        "input_sensors": config.input_sensors,
        "transforms": [_encode_transform(transform) for transform in config.transforms],
        "strategy": config.strategy,
        "network_options": _check_options(config.network_options),
        "training": {
            "loss": training.loss_name,
            "optimizer": training.optimizer,
            "lr": training.lr,
            "weight_decay": training.weight_decay,
            "max_gradient_norm": training.max_gradient_norm,
            "batch_size": training.batch_size,
            "use_annealing": training.use_annealing,
            "use_history_dropout": training.use_history_dropout,
            "refit": training.refit,
        },
    }
    return record if config.bounds == (None, None) else record | {"bounds": config.bounds}


def decode_config(
    record: Metadata,
    network_class: type[nn.Module] | None,
    transform_classes: Iterable[type[Transform]],
) -> ModelConfig:
    """Invert `encode_config`. The classes are those that the user defined."""
    class_by_name = {cls.__name__: cls for cls in transform_classes}
    training = record["training"]
    return ModelConfig(
        name=record["name"],
        network_class=resolve_network_class(record["name"], record["is_built_in"], network_class),
        preset=record["preset"],
        window=record["window"],
        lookback=record["lookback"],
        steps=tuple(record["steps"]),
        target_sensors=tuple(record["target_sensors"]),
        input_sensors=record["input_sensors"],
        transforms=tuple(_decode_transform(item, class_by_name) for item in record["transforms"]),
        strategy=record["strategy"],
        network_options=record["network_options"],
        bounds=tuple(record.get("bounds", (None, None))),
        training=TrainingConfig(
            loss=training["loss"],
            optimizer=training["optimizer"],
            lr=training["lr"],
            weight_decay=training["weight_decay"],
            max_gradient_norm=training["max_gradient_norm"],
            batch_size=training["batch_size"],
            use_annealing=training["use_annealing"],
            use_history_dropout=training["use_history_dropout"],
            refit=training["refit"],
        ),
    )


def resolve_network_class(
    name: str, is_built_in: bool, user_class: type[nn.Module] | None
) -> type[nn.Module]:
    """Return the registry's class for `name`, or the one that the user passed to `load`."""
    if is_built_in:
        check_choice("model", name, MODELS)
        return MODELS[name].network_class
    if user_class is None:
        raise ModelFileError(
            "it holds your own network, and a model file holds no code. Pass the class: "
            f"Forecaster.load(path, network={name})."
        )
    return user_class


def _encode_transform(transform: Transform) -> Metadata:
    name = type(transform).__name__
    return {
        "name": name,
        "is_built_in": getattr(transforms, name, None) is type(transform),
        "options": _check_options(transform.options),
    }


def _decode_transform(record: Metadata, class_by_name: dict[str, type[Transform]]) -> Transform:
    name = record["name"]
    if record["is_built_in"]:
        check_choice("transform", name, transforms.__all__)
        return getattr(transforms, name)(**record["options"])
    if name not in class_by_name:
        raise ModelFileError(
            "it holds your own transform, and a model file holds no code. Pass the class: "
            f"Forecaster.load(path, transforms=[{name}])."
        )
    return class_by_name[name](**record["options"])


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if not is_serializable(value):
            raise ModelFileError(
                f"The option {name}={value!r:.40} cannot be saved: a model file holds only "
                "numbers, text and lists of them. Build it in the constructor."
            )
    return options

"""The text of `repr(model)` and `print(model)`."""

import math

from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.model.forecast_model import ForecastModel

_STATISTIC_BY_LOSS = {"mae": "the median", "mse": "the mean", "rmse": "the mean"}


def format_summary(config: ModelConfig, model: ForecastModel | None) -> str:
    """Return one line with the main arguments and the fitted state."""
    is_contiguous = len(config.steps) == config.max_horizon
    horizon = config.max_horizon if is_contiguous else list(config.steps)
    lookback = f", lookback={config.lookback}" if config.lookback else ""
    state = "not fitted"
    if model is not None:
        parameter_count = sum(parameter.numel() for parameter in model.strategy.parameters())
        state = (
            f"fitted on {len(model.schema.sensors):,} sensors up to {model.schema.times[-1]}, "
            f"{parameter_count:,} parameters"
        )
    return (
        f"Forecaster({config.name!r}, window={config.window}, horizon={horizon}{lookback}, "
        f"preset={config.preset!r}; {state})"
    )


def format_details(config: ModelConfig, model: ForecastModel | None) -> str:
    """Return the summary, the transforms with their findings, the network and the training result."""
    lines = [format_summary(config, model)]
    transforms = config.transforms if model is None else model.pipeline.transforms
    for number, transform in enumerate(transforms, start=1):
        findings = "" if model is None else transform.findings()
        lines.append(f"  {number}. {transform!r}{': ' if findings else ''}{findings}")
    inputs = f", reads {', '.join(model.spec.channels)}" if model and model.spec.channels else ""
    network_name = config.network_class.__name__
    lines.append(f"  {len(transforms) + 1}. {network_name}, {config.strategy}{inputs}")
    if model is not None and model.schema.covariates:
        lines.append(f"  Inputs: {', '.join(item.describe() for item in model.schema.covariates)}")
    if model is not None and model.has_fixed_pipeline:
        lines.append("  It is from a file of an earlier format, and keeps its fixed pipeline.")
    elif model is not None and model.history:
        lines.append(f"  {_format_training(config, model.history)}")
    return "\n".join(lines)


def _format_training(config: ModelConfig, history: list[dict[str, float]]) -> str:
    loss_name = "its own loss" if config.has_custom_loss else config.training.loss_name
    text = f"Trained for {history[-1]['steps']:,} steps on {loss_name}"
    if loss_name in _STATISTIC_BY_LOSS:
        text += f", so it forecasts {_STATISTIC_BY_LOSS[loss_name]}"
    if validated_rows := [row for row in history if not math.isnan(row["validation"])]:
        best = min(validated_rows, key=lambda row: row["validation"])
        text += f". Validation was best in epoch {best['epoch']}, at {best['validation']:.4g}"
    return f"{text}."

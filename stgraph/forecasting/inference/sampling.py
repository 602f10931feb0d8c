"""Samples of possible futures, for any model."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.exceptions import SizeLimitError
from stgraph.forecasting.inference.adaptive_intervals import AdaptiveIntervals
from stgraph.forecasting.inference.forecast_batch import ForecastBatch, to_forecast_table
from stgraph.forecasting.inference.path_source import PathSource
from stgraph.forecasting.inference.prediction import make_labels
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_last_origin,
    get_windows,
)
from stgraph.forecasting.uncertainty.residual_paths import apply_residuals
from stgraph.nn.protocols import SupportsSampling
from stgraph.utils.devices import use_seed

MAX_SAMPLE_ROWS = 50_000_000  # a table of about 4 GB

_LOG_SCALE_JITTER = 0.1  # for paths that are used more than once


def sample_forecasts(data: PredictionInput, count: int, seed: int) -> pd.DataFrame:
    """Return `count` samples from the last origin, numbered in the column `sample`."""
    model = data.model
    last_origin = get_last_origin(data)
    labels = make_labels(data, last_origin, [])
    row_count = len(labels.steps) * len(labels.sensors) * len(labels.variables)
    if count * row_count > MAX_SAMPLE_ROWS:
        raise SizeLimitError(
            f"count={count:,} samples are {count * row_count:,} rows, above the limit of "
            f"{MAX_SAMPLE_ROWS:,}. Pass count={MAX_SAMPLE_ROWS // row_count:,} or less, and call "
            "again with another seed= for more."
        )
    window = get_windows(data, last_origin)
    with use_seed(seed, model.device):
        if issubclass(model.config.network_class, SupportsSampling):
            values = torch.cat([model.predict(window, sample=True) for _ in range(count)])
        else:
            values = _sample_from_residuals(data, window, count)[..., None]
    origins = np.full(count, last_origin[0])
    batch = ForecastBatch(labels, origins, origins[:, None] + labels.steps, values.numpy())
    table = to_forecast_table([batch])
    return table.assign(sample=np.arange(count).repeat(row_count))


def _sample_from_residuals(data: PredictionInput, window: Any, count: int) -> Tensor:
    """Use every path once before reusing any, and rescale reused paths at random."""
    model = data.model
    origins = np.array(get_last_origin(data))
    paths = PathSource(data).get_paths(int(origins[0]))
    path_count = len(paths.residuals)
    sample_indices = torch.arange(count)
    scale = (_LOG_SCALE_JITTER * torch.randn(count) * (sample_indices >= path_count)).exp()
    scale = scale[:, None, None, None] * AdaptiveIntervals(data).compute_factors(origins)
    residuals = paths.residuals[torch.randperm(path_count)[sample_indices % path_count]]
    forecast = model.predict_reference_interval(window)[0]
    samples = apply_residuals(residuals * scale, forecast, paths.min_scale)
    return samples.clamp_(*model.get_target_limits(forecast))

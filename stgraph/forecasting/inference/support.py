"""The targets for which a model has the data to make a forecast."""

from typing import Any

import torch
from torch import Tensor

from stgraph.forecasting.model.forecast_model import ForecastModel


def find_supported_targets(model: ForecastModel, window: Any) -> Tensor:
    """Return `[batch, step, target sensor, variable]`, false where `ForecastMask` hides a forecast.

    The result does not depend on the network. A NaN forecast of a supported target is therefore a
    failure of the network, which must not remove the target from a score or a total.
    """
    if model.has_fixed_pipeline:  # such a model hides no forecast
        hidden_mask = torch.zeros_like(window.steps.missing_mask[:, :1])
    else:
        hidden_mask = model.forecast_mask(window)
    return ~model.select_targets(hidden_mask.expand(-1, model.layout.reach, -1, -1)).cpu()

"""The fingerprint that ties a checkpoint to the data and the settings of one fit."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from stgraph.data.signal import Signal
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.config.training_config import FitOptions, TrainingConfig
from stgraph.training.checkpoint import Checkpoint
from stgraph.transforms import Transform
from stgraph.utils.paths import check_output_path

_IGNORED_OPTIONS = "device", "checkpoint", "progress", "callbacks", "start_time"


def open_checkpoint(config: ModelConfig, signal: Signal, options: FitOptions) -> Checkpoint | None:
    """Open `options.checkpoint`. The file of another fit is refused before any work is done."""
    if options.checkpoint is None:
        return None
    path = Path(options.checkpoint).expanduser()
    check_output_path(path)
    graph = signal.graph
    description = [
        vars(config),
        {name: value for name, value in vars(options).items() if name not in _IGNORED_OPTIONS},
        [signal.sensors, signal.variables, signal.times[0], signal.freq, signal.options.to_dict()],
        [signal.values, signal.grid, signal.coordinates, signal.static],
        [vars(covariate) for covariate in signal.inputs],
        graph and [graph.edge_index, graph.edge_weight, graph.edge_columns, graph.times],
    ]
    text = json.dumps(description, default=_describe_value)
    return Checkpoint(path, hashlib.sha256(text.encode()).hexdigest())


def _describe_value(value: Any) -> Any:
    """Return a JSON value that is the same in every process. Functions are not told apart."""
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy()
    if isinstance(value, pd.DataFrame | pd.Index):
        return pd.util.hash_pandas_object(value).to_numpy()
    if isinstance(value, np.ndarray):
        return [value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    if isinstance(value, TrainingConfig):
        return vars(value)
    if isinstance(value, Transform):
        return [type(value).__name__, value.options]
    return "function" if callable(value) else str(value)

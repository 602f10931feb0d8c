from . import datasets, exceptions, models, nn, plot, transforms
from .data.graph import Graph
from .data.interop.pyg_temporal import import_pygt
from .data.signal import Signal, read
from .datasets.simulator import simulate
from .forecasting.config.registry import list_models
from .forecasting.forecaster import Forecaster
from .forecasting.network_check import check_network
from .model_selection.benchmark import run_benchmark
from .model_selection.comparison import compare
from .model_selection.tuning import tune
from .nn import Batch, Spec

__version__: str
__all__ = [
    "Batch",
    "Forecaster",
    "Graph",
    "Signal",
    "Spec",
    "check_network",
    "compare",
    "datasets",
    "exceptions",
    "import_pygt",
    "list_models",
    "models",
    "nn",
    "plot",
    "read",
    "run_benchmark",
    "simulate",
    "transforms",
    "tune",
]

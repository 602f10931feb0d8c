"""Plots of forecasts, errors, graphs and data.

Each function draws on `ax`, or on a new figure if `ax` is `None`, and returns the Matplotlib axes.
Save the result with `ax.figure.savefig(path)`.
"""

from stgraph.plot.attention_plot import attention
from stgraph.plot.error_plot import errors
from stgraph.plot.explanation_plot import explanation
from stgraph.plot.forecast_plot import forecast
from stgraph.plot.graph_plot import graph
from stgraph.plot.grid_plot import grid
from stgraph.plot.missing_plot import missing
from stgraph.plot.training_plot import training

__all__ = ["attention", "errors", "explanation", "forecast", "graph", "grid", "missing", "training"]

"""The plot of attention weights."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stgraph.data.signal import Signal
from stgraph.forecasting.forecaster import Forecaster
from stgraph.io.raw_table import Table
from stgraph.plot.axes_setup import prepare_axes
from stgraph.plot.graph_plot import graph


def attention(model: Forecaster, signal: Signal | Table, *, ax: Axes | None = None) -> Axes:
    """Plot the attention weights of the latest forecast, as returned by `model.attention(signal)`.

    Attention over edges (`atgraph`) is plotted as a graph. Attention over time steps (`rgst` and
    `lstm-aed`) is plotted as a heat map, with the forecast origin at step 0.

    Args:
        model: A fitted model with attention.
        signal: The readings, whose last step is the forecast origin.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=2, freq="h")
        >>> model = sg.Forecaster("lstm-aed", window=6, horizon=3)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> sg.plot.attention(model, signal).get_xlabel()
        'attends to step (0 is the origin)'
    """
    weights = model.attention(signal)
    if "source" in weights:
        ax = graph(model, weights, ax=ax)
        ax.set_title("Attention", loc="left")
        return ax
    times = weights.columns.union(weights.index)
    origin_index = model.settings.window - 1
    step_by_time = pd.Series(range(len(times)), times) - origin_index
    ax = prepare_axes(
        ax, "Attention", xlabel="attends to step (0 is the origin)", ylabel="step", figsize=(6, 4.5)
    )
    mesh = ax.pcolormesh(
        step_by_time[weights.columns], step_by_time[weights.index], weights, cmap="Blues", vmin=0
    )
    ax.figure.colorbar(mesh, ax=ax, label="weight")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return ax

"""The plot of the additive decomposition of one forecast."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from stgraph.exceptions import InvalidArgumentError
from stgraph.plot.axes_setup import (
    FIGURE_HEIGHT,
    FIGURE_WIDTH,
    add_legend_below,
    escape_mathtext,
    format_time_axis,
    prepare_axes,
)
from stgraph.plot.series_selection import select_series

_BAR_WIDTH = 0.7  # steps
_LEGEND_HEIGHT = 0.5  # inches
_COMPONENT_LABELS = {"recent": "its own recent readings", "neighbours": "the other sensors"}


def explanation(
    table: pd.DataFrame,
    sensor: str | int | None = None,
    *,
    variable: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the additive components of one sensor's forecast as stacked bars.

    The bars of each step start at the seasonal baseline, the column `usual`. Positive components
    are stacked above it and negative components below it.

    Args:
        table: The result of `Forecaster.explain`.
        sensor: The sensor to plot. Defaults to the first in `table`.
        variable: The variable to plot. Defaults to the first in `table`.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=3, freq="h")
        >>> model = sg.Forecaster("linear").fit(signal, validation=0, max_steps=2, progress=False)
        >>> ax = sg.plot.explanation(model.explain(signal), sensor="s1")
        >>> ax.get_title("left")
        's1: ...usual'
    """
    if "usual" not in table:
        raise InvalidArgumentError(
            "table has no column 'usual'. Pass the result of model.explain(signal)."
        )
    series, sensor, variable = select_series(table, sensor, variable)
    title = f"{sensor}: {_describe_deviation(series.forecast.mean(), series.usual.mean())}"
    figsize = (FIGURE_WIDTH, FIGURE_HEIGHT + _LEGEND_HEIGHT)
    ax = prepare_axes(ax, title, ylabel=variable, figsize=figsize)
    handles: list[Any] = [
        *ax.plot(series.time, series.usual, color="0.45", linestyle="--", linewidth=1.2),
        *ax.plot(series.time, series.forecast, color="0.1", linewidth=1.3, marker="."),
    ]
    labels = ["usual", "forecast"]

    bar_width = _BAR_WIDTH * series.time.diff().min() if len(series) > 1 else _BAR_WIDTH
    stack_top = series.usual
    stack_bottom = series.usual
    for index, (name, component) in enumerate(series.loc[:, "recent":].items()):
        bar_start = stack_top.where(component > 0, stack_bottom)
        handles.append(
            ax.bar(series.time, component, bar_width, bar_start, color=f"C{index}", alpha=0.8)
        )
        mean_text = _format_number(component.mean(), sign="+")
        labels.append(
            escape_mathtext(f"{_COMPONENT_LABELS.get(name, name)}: {mean_text} on average")
        )
        stack_top = stack_top + component.clip(lower=0)
        stack_bottom = stack_bottom + component.clip(upper=0)

    ax.use_sticky_edges = False  # Otherwise the bars remove the margin of the y-axis.
    ax.autoscale()
    format_time_axis(ax, pd.Index(series.time))
    add_legend_below(ax, handles, labels, column_count=2)
    return ax


def _describe_deviation(forecast: float, baseline: float) -> str:
    direction = "above" if forecast > baseline else "below"
    if baseline > 0 and forecast >= 0:
        fraction = abs(forecast / baseline - 1)
        return f"{fraction:.0%} {direction} the usual" if round(fraction, 2) else "as usual"
    return f"{_format_number(abs(forecast - baseline))} {direction} the usual"


def _format_number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 10 else f"{value:{sign}.2g}"

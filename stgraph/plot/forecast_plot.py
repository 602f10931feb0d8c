"""The plot of one forecast with its prediction intervals."""

import pandas as pd
from matplotlib.axes import Axes

from stgraph.data.signal import Signal, as_signal
from stgraph.plot.axes_setup import add_legend_below, format_time_axis, prepare_axes
from stgraph.plot.series_selection import select_series

_MIN_HISTORY_STEPS = 36  # Gives a short forecast some context.
_MAX_MARKER_COUNT = 24  # More markers would hide the line and its intervals.
_SINGLE_TIME_MARGIN = pd.Timedelta(days=2)  # Matplotlib's default is two years.


def forecast(
    table: pd.DataFrame,
    signal: Signal | pd.DataFrame | None = None,
    *,
    sensor: str | int | None = None,
    variable: str | None = None,
    history: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the forecast of one sensor with its prediction intervals and the observed readings.

    Args:
        table: The result of `Forecaster.predict` or `Forecaster.backtest`. Of a backtest, the last
            origin is plotted.
        signal: The readings to plot before and during the forecast. Ignored if `table` contains
            totals.
        sensor: The sensor to plot. Defaults to the first in `table`.
        variable: The variable to plot. Defaults to the first in `table`.
        history: The number of steps of `signal` to plot before the forecast. Defaults to the
            horizon, but at least 36.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=3, freq="h")
        >>> table = sg.Forecaster("last").fit(signal, validation=0).predict(signal)
        >>> ax = sg.plot.forecast(table, signal, sensor="s1")
        >>> [line.get_label() for line in ax.lines]
        ['readings', 'forecast']
    """
    series, sensor, variable = select_series(table, sensor, variable)
    if "origin" in series:
        series = series[series.origin == series.origin.max()]
    ax = prepare_axes(ax, sensor, ylabel=variable)
    if signal is not None and not table.attrs.get("totals"):
        signal = as_signal(signal, {})
        start, end = signal.times.searchsorted([series.time.iloc[0], series.time.iloc[-1]])
        history = history or max(series.step.max(), _MIN_HISTORY_STEPS)
        readings = signal[max(0, start - history) : end + 1].select([sensor])
        values = readings.values[:, 0, readings.variables.index(variable)]
        ax.plot(readings.times, values, color="0.25", linewidth=1, label="readings")
    marker = "." if len(series) <= _MAX_MARKER_COUNT else None
    ax.plot(
        series.time, series.forecast, color="C0", linewidth=1.3, marker=marker, label="forecast"
    )
    _draw_intervals(ax, series)
    if isinstance(time := series.time.iloc[0], pd.Timestamp) and ax.dataLim.width == 0:
        ax.set_xlim(time - _SINGLE_TIME_MARGIN, time + _SINGLE_TIME_MARGIN)
    format_time_axis(ax, pd.Index(series.time))
    add_legend_below(ax, *ax.get_legend_handles_labels(), column_count=4)
    return ax


def _draw_intervals(ax: Axes, series: pd.DataFrame) -> None:
    """Draw a band for each level, with the widest the most transparent."""
    levels = [name.removeprefix("lower_") for name in series if name.startswith("lower_")]
    # A band over a single step has zero width, so that step gets a vertical bar.
    is_single_step = len(series) == 1
    draw_interval = ax.vlines if is_single_step else ax.fill_between
    for rank, level in enumerate(sorted(levels, key=float)):
        draw_interval(
            series.time,
            series[f"lower_{level}"],
            series[f"upper_{level}"],
            color="C0",
            alpha=0.3 / (1 + rank),
            linewidth=8 if is_single_step else 0,
            label=f"{level}% interval",
        )

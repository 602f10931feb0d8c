"""The heat map of a gridded signal."""

import datetime

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stgraph.data.signal import Signal
from stgraph.exceptions import InvalidArgumentError
from stgraph.plot.axes_setup import escape_mathtext, prepare_axes
from stgraph.utils.validation import check_choice


def grid(
    signal: Signal,
    time: str | int | datetime.date | np.datetime64 | None = None,
    *,
    variable: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the readings of a gridded signal as a heat map.

    Args:
        signal: A signal with a `grid`.
        time: The timestamp or step index to plot. By default, the mean over time is plotted.
        variable: The variable to plot. Defaults to the first.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> signal = sg.simulate(sensors=4, days=1, freq="h")
        >>> sg.plot.grid(signal, "2024-01-01 08:00").get_title("left")
        '2024-01-01 08:00:00'
    """
    if signal.grid is None:
        raise InvalidArgumentError(
            "signal has no grid. Read it with grid=, or use Signal.from_trips."
        )
    variable = variable or signal.variables[0]
    check_choice("variable", variable, signal.variables)
    selection = signal if time is None else signal[signal.step_of(time) :][:1]
    if not len(selection):
        raise InvalidArgumentError(f"time={time!r} is after the end of signal, {signal.times[-1]}.")
    values = selection.values[:, :, selection.variables.index(variable)]
    cell_means = np.full(signal.grid.max(0) + 1, np.nan)
    # Unlike `np.nanmean`, pandas does not warn about a sensor without readings.
    cell_means[tuple(signal.grid.T)] = pd.DataFrame(values).mean()
    title = "Mean" if time is None else str(selection.times[0])
    ax = prepare_axes(ax, title, xlabel="column", ylabel="row", figsize=(5.5, 5))
    image = ax.imshow(cell_means, origin="lower", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label=escape_mathtext(variable))
    return ax

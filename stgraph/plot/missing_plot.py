"""The heat map of missing readings."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stgraph.data.signal import Signal, as_signal
from stgraph.plot.axes_setup import (
    FIGURE_HEIGHT,
    FIGURE_WIDTH,
    POINTS_PER_INCH,
    SENSOR_FONT_SIZE,
    escape_mathtext,
    format_time_axis,
    prepare_axes,
    update_layout,
)

_MAX_TIME_BINS = 1000
_MAX_FULL_HEIGHT_ROWS = 300  # Beyond this many sensors, the figure does not grow.
_ROW_HEIGHT = 8.5  # points
_MARGIN_HEIGHT = 1.0  # inches, for the title and the time axis


def missing(signal: Signal | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the fraction of missing readings by sensor and time as a heat map.

    A new figure is tall enough to label up to 300 sensors. If the labels do not all fit, the
    sensors with the most missing readings have priority.

    Args:
        signal: The readings.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> frame = pd.DataFrame({"a": [1.0, np.nan], "b": [3.0, 4.0]})
        >>> sg.plot.missing(frame).get_title("left")
        'Missing readings: 25.0%'
    """
    signal = as_signal(signal, {})
    sensor_count = len(signal.sensors)
    missing_fraction = np.isnan(signal.values).mean(2, dtype="f4")
    bin_starts = np.arange(0, len(signal), 1 + len(signal) // _MAX_TIME_BINS)
    bin_sizes = np.diff(bin_starts, append=len(signal))
    binned_fraction = np.add.reduceat(missing_fraction, bin_starts) / bin_sizes[:, None]

    rows_height = min(sensor_count, _MAX_FULL_HEIGHT_ROWS) * _ROW_HEIGHT / POINTS_PER_INCH
    height = max(FIGURE_HEIGHT, _MARGIN_HEIGHT + rows_height)
    title = f"Missing readings: {missing_fraction.mean():.1%}"
    ax = prepare_axes(ax, title, ylabel="sensor", figsize=(FIGURE_WIDTH, height))
    mesh = ax.pcolormesh(
        signal.times[bin_starts],
        np.arange(sensor_count),
        binned_fraction.T,
        cmap="Greys",
        vmin=0,
        vmax=1,
        rasterized=True,
    )
    # The color bar keeps its default height in a taller figure.
    ax.figure.colorbar(
        mesh, ax=ax, label="fraction missing", shrink=FIGURE_HEIGHT / height, anchor=(0, 1)
    )
    ax.set_ylim(sensor_count - 0.5, -0.5)
    format_time_axis(ax, signal.times)
    _label_rows(ax, signal.sensors, priority=missing_fraction.mean(0))
    return ax


def _label_rows(ax: Axes, sensors: Sequence[str], priority: np.ndarray) -> None:
    """Label as many rows as fit without overlap, in order of descending `priority`."""
    update_layout(ax)
    row_height = ax.bbox.height / ax.figure.dpi * POINTS_PER_INCH / len(sensors)
    overlap_radius = math.ceil(SENSOR_FONT_SIZE / row_height) - 1  # rows
    is_available = np.ones(len(sensors), bool)
    labeled_rows = []
    for row in np.argsort(-priority, kind="stable"):
        if is_available[row]:
            labeled_rows.append(row)
            is_available[max(0, row - overlap_radius) : row + overlap_radius + 1] = False
    labeled_rows.sort()
    labels = [escape_mathtext(sensors[row]) for row in labeled_rows]
    ax.set_yticks(labeled_rows, labels, fontsize=SENSOR_FONT_SIZE)
    if len(labeled_rows) < len(sensors):
        ax.set_ylabel(f"sensor ({len(labeled_rows):,} of {len(sensors):,} labeled)")

"""The figure size, text and axis formatting that all plots share."""

from collections.abc import Sequence

import matplotlib.dates
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

FIGURE_WIDTH = 8.0  # inches
FIGURE_HEIGHT = 3.6  # inches
POINTS_PER_INCH = 72
SENSOR_FONT_SIZE = 7  # points


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, so that Matplotlib does not parse an identifier as a formula."""
    return str(text).replace("$", r"\$")


def prepare_axes(
    ax: Axes | None,
    title: str,
    *,
    xlabel: str = "",
    ylabel: str = "",
    figsize: tuple[float, float] = (FIGURE_WIDTH, FIGURE_HEIGHT),
) -> Axes:
    """Set the title and axis labels of `ax`, or of new axes of `figsize` inches if it is `None`."""
    if ax is None:
        _, ax = plt.subplots(figsize=figsize, layout="constrained")
    ax.set_title(escape_mathtext(title), loc="left")
    ax.set(xlabel=escape_mathtext(xlabel), ylabel=escape_mathtext(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def update_layout(ax: Axes) -> None:
    """Run the layout engine, so that the size and limits of `ax` can be measured."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()


def format_time_axis(ax: Axes, times: pd.Index) -> None:
    """Use concise date ticks in the time zone of `times`, unless they are step numbers."""
    if isinstance(times, pd.DatetimeIndex):
        locator = matplotlib.dates.AutoDateLocator(tz=times.tz, minticks=3, maxticks=8)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator, tz=times.tz))


def add_legend_below(
    ax: Axes, handles: Sequence[Artist], labels: Sequence[str], column_count: int
) -> None:
    """Add a legend below the x-axis."""
    ax.legend(
        handles,
        labels,
        frameon=False,
        ncols=column_count,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
    )

"""Placement of node labels without overlaps."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.patheffects import withStroke

from stgraph.plot.axes_setup import SENSOR_FONT_SIZE, escape_mathtext

# With adjustText's default limit, which is in seconds, the figure would depend on the CPU load.
_MAX_ITERATIONS = 500


def draw_node_labels(ax: Axes, sensors: Sequence[str], markers: PathCollection) -> None:
    """Label each of the scatter plot `markers`, and connect distant labels to their markers."""
    from adjustText import adjust_text

    ax.margins(0.1)
    labels = [
        ax.text(
            x,
            y,
            escape_mathtext(sensor),
            fontsize=SENSOR_FONT_SIZE,
            ha="center",
            va="center",
            in_layout=False,
            path_effects=[withStroke(linewidth=2, foreground="white")],
        )
        for sensor, (x, y) in zip(sensors, np.asarray(markers.get_offsets()))
    ]
    adjust_text(
        labels,
        objects=markers,
        ax=ax,
        expand=(1.1, 1.3),
        force_text=(0.1, 0.5),
        # Pulling labels back to their nodes, or swapping labels of different widths to uncross
        # their lines, leaves overlaps in dense clusters.
        force_pull=0,
        prevent_crossings=False,
        iter_lim=_MAX_ITERATIONS,
        arrowprops={"arrowstyle": "-", "color": "0.3", "linewidth": 0.5, "shrinkA": 0},
    )

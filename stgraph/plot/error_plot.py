"""The plot of the forecast error by step."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stgraph.exceptions import InvalidArgumentError
from stgraph.plot.axes_setup import escape_mathtext, prepare_axes
from stgraph.utils.validation import check_choice


def errors(
    scores: pd.DataFrame | Mapping[str, pd.DataFrame],
    metric: str = "mae",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot an error metric against the forecast step, with one line per model.

    Args:
        scores: The result of `compare(by="step")` or `Forecaster.evaluate(by="step")`, or a mapping
            from labels to results of the latter.
        metric: The column of `scores` to plot.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=3, freq="h")
        >>> model = sg.Forecaster("last").fit(signal[:48], validation=0)
        >>> ax = sg.plot.errors({"last": model.evaluate(signal, by="step")}, "rmse")
        >>> ax.get_ylabel()
        'RMSE'
    """
    table = pd.concat(scores, names=["model"]) if isinstance(scores, Mapping) else scores
    if "step" not in table.index.names:
        raise InvalidArgumentError(
            "scores has no index level 'step'. Pass by='step' to compare or evaluate."
        )
    check_choice("metric", metric, list(table.columns))
    if table.index.nlevels == 1:
        table = pd.concat({metric: table}, names=["model"])
    ax = prepare_axes(ax, "Error by step", xlabel="steps ahead", ylabel=metric.upper())
    lines = []
    labels = []
    for model_name, model_scores in table[metric].dropna().groupby("model", sort=False):
        lines += ax.plot(model_scores.index.get_level_values("step"), model_scores, marker=".")
        labels.append(escape_mathtext(model_name))
    ax.legend(lines, labels, frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax

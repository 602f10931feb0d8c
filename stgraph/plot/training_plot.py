"""The plot of learning curves."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stgraph.exceptions import UnsupportedOperationError
from stgraph.forecasting.forecaster import Forecaster
from stgraph.plot.axes_setup import prepare_axes


def training(model: Forecaster, *, ax: Axes | None = None) -> Axes:
    """Plot the validation error by epoch, and the training loss on a secondary y-axis.

    Args:
        model: A fitted model that is trained by gradient descent.
        ax: The axes to draw on. Defaults to a new figure.

    Returns:
        The axes of the validation error.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=3, freq="h")
        >>> model = sg.Forecaster("gru", window=6, horizon=3)
        >>> model = model.fit(signal, max_steps=2, progress=False)
        >>> sg.plot.training(model).get_ylabel()
        'validation error'
    """
    history = model.history
    if history.empty:
        raise UnsupportedOperationError(
            f"model.history is empty, because {model!r} is not trained in epochs."
        )
    ax = prepare_axes(ax, "Training", xlabel="epoch", ylabel="validation error")
    loss_ax = ax.twinx()
    loss_ax.set_ylabel("training loss")
    lines = ax.plot(history.epoch, history.validation, marker=".")
    lines += loss_ax.plot(history.epoch, history.loss, color="0.6", linestyle="--", marker=".")
    loss_ax.legend(lines, ["validation", "training"], frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax

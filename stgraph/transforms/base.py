"""The base class of all transforms."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from stgraph.data.windows.changes import Change
from stgraph.data.windows.window import Layout, Window
from stgraph.exceptions import InvalidArgumentError
from stgraph.transforms.input_usage import InputUsage


class Example(NamedTuple):
    """A batch of windows and its targets, in the same units.

    Attributes:
        window: The windows.
        y: `[batch, reach, node, target]`, the readings after each origin. NaN is missing.
    """

    window: Window
    y: Tensor


ExampleSampler = Callable[[int], Iterator[Example]]
"""Maps a count to about that many single-series windows, in batches and in time order."""


class Transform(nn.Module):
    """One stage of the pipeline between the readings and the network.

    A subclass defines `forward`, and any of `setup`, `fit`, `initialize` and `finish`, which a fit
    calls in this order. Its constructor takes plain options, and stores each in an attribute of the
    same name. Its parameters are trained with those of the network. Parameters and buffers are saved
    in the model file.

    Attributes:
        reads_earlier: Whether its windows must hold the earlier periods.
        node_axes: The node axis of each buffer that differs by node; `{}` if there is no such
            buffer. If every transform declares this, their parameters can train on subsets of nodes.
        fits_by_node: Whether `fit` works on a subset of the nodes. If so, it is fitted on all steps
            of data that does not fit in memory, and not only on the latest steps.
        for_unseen: The fill value of each buffer in `node_axes` for a sensor that was not fitted, or
            `None` for the mean over the other sensors. Unless every saved buffer has an entry, such
            a sensor requires `Forecaster.update`.

    Examples:
        >>> class SquareRoot(sg.transforms.Transform):
        ...     node_axes = {}
        ...
        ...     def fit(self, rows):
        ...         return self(rows)[0]
        ...
        ...     def forward(self, window):
        ...         return window.apply_elementwise(torch.sqrt, torch.square)
        >>> window = sg.transforms.Window.from_readings(torch.full((1, 2, 1, 1), 9.0), reach=1)
        >>> window, change = SquareRoot()(window)
        >>> window.readings.flatten(), change.invert(torch.tensor(4.0))
        (tensor([3., 3.]), tensor(16.))
    """

    reads_earlier: ClassVar[bool] = False
    node_axes: ClassVar[Mapping[str, int] | None] = None
    fits_by_node: bool = False
    for_unseen: ClassVar[Mapping[str, float | None]] = {}

    def setup(self, layout: Layout) -> None:
        """Create the parameters and buffers. It is called before fitting and before loading.

        Args:
            layout: The sizes of the windows.
        """

    def fit(self, rows: Window) -> Window:
        """Estimate statistics from the training data, and store them in buffers.

        It is called again with the validation steps included, after these have been used for model
        selection and calibration.

        Args:
            rows: All training steps, as one window without a horizon.

        Returns:
            The window on which the next transform is fitted. The default is `rows`, unchanged.
        """
        return rows

    def initialize(self, examples: ExampleSampler) -> None:
        """Solve for weights, or for their initial values, after all transforms are fitted.

        Args:
            examples: A function from a sample size to an iterator of `(window, y)` batches, as this
                transform receives them.
        """

    def finish(self) -> None:
        """Release the state that is only needed during a fit."""

    def forward(self, window: Window) -> tuple[Window, Change]:
        """Transform a batch of windows, without modifying the argument.

        Args:
            window: The output of the previous transform.

        Returns:
            The transformed windows, and the change that is applied to their targets and inverted on
            their forecast.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(window).")

    def for_nodes(self, nodes: slice) -> Self:
        """Return a view for windows that hold a subset of the nodes.

        Args:
            nodes: The subset.

        Returns:
            A shallow copy that shares the parameters, with the buffers in `node_axes` sliced.
        """
        view = copy.copy(self)
        view._buffers = dict(self._buffers)
        for name, axis in (self.node_axes or {}).items():
            buffer = getattr(self, name)
            if buffer is not None and buffer.numel():
                setattr(view, name, buffer[(slice(None),) * axis + (nodes,)])
        return view

    def join(self, views: list[Self]) -> None:
        """Concatenate the buffers in `node_axes` over `views`, and average other float buffers.

        Args:
            views: Results of `for_nodes` that cover all nodes, in order.
        """
        for name, buffer in views[0].named_buffers(recurse=False):
            if not buffer.numel():
                continue
            chunks = [getattr(view, name) for view in views]
            axis = (self.node_axes or {}).get(name)
            if axis is not None:
                buffer = torch.cat(chunks, axis)
            elif buffer.is_floating_point():
                buffer = torch.stack(chunks).mean(0)
            setattr(self, name, buffer)
        self.finish()

    def keep_input_centers(self, earlier: Self, usage: InputUsage) -> None:
        """Make the next `fit` measure effects from the same categories as `earlier` does.

        An update on recent rows calls it, so that the two fits can be averaged.

        Args:
            earlier: A copy of the earlier model's transform.
            usage: Which channels of `Window.inputs` each of the two fits sees.
        """

    def merge_inputs(self, earlier: Self, usage: InputUsage) -> None:
        """Exchange the statistics of the categories that only one of two fits has seen.

        An update on recent rows calls it, and then averages the buffers that have equal shapes.

        Args:
            earlier: A copy of the earlier model's transform, which may be modified.
            usage: Which channels of `Window.inputs` each of the two has seen.
        """

    @property
    def takes_unseen_sensors(self) -> bool:
        """Whether every saved buffer can be extended to a sensor that was not fitted."""
        if self.node_axes is None:
            return self.state_dict().keys() <= dict(self.named_parameters()).keys()
        return all(name in self.for_unseen for name in self.node_axes if name in self.state_dict())

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments. `type(self)(**self.options)` is an unfitted copy."""
        return {
            name: getattr(self, name)
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def findings(self) -> str:
        """Return a short summary of the fitted state, which `print(model)` shows."""
        return ""

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"{type(self).__name__}({options})"


def concatenate_examples(
    examples: Iterator[Example], extract: Callable[[Example], tuple[Tensor, ...]]
) -> list[Tensor]:
    """Concatenate each tensor that `extract` returns over all batches of `examples`."""
    return [torch.cat(batches) for batches in zip(*map(extract, examples))]


def add_upstream_baseline(window: Window, upstream: Window, weight: Tensor) -> Window:
    """Add the baseline that `upstream` had, times `weight`, to the one that replaced it in `window`."""
    if window.baseline is None or upstream.baseline is None:
        return window
    return window.replace(baseline=window.baseline + weight * upstream.baseline)


def add_doubt(window: Window, doubt: Tensor) -> Window:
    """Return `window` with `doubt` added to that of the earlier transforms."""
    return window.replace(doubt=doubt if window.doubt is None else window.doubt + doubt)


def require_field(values: Tensor | None, field: str, transform_name: str) -> Tensor:
    """Return `values`, a field of `Window` that `Profile` sets, or raise if it is `None`."""
    if values is None:
        raise InvalidArgumentError(
            f"{transform_name} requires window.{field}, but it is None. "
            f"Put Profile() before {transform_name} in transforms."
        )
    return values

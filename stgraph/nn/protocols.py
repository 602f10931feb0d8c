"""The optional interfaces of a network: protocols for its methods, and tags for its properties.

A network implements a protocol by defining the method on its class; it need not inherit from
anything. Only the class is inspected, so a submodule named `attention` or `loss` is never a hook.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, runtime_checkable

from torch import Tensor, nn

from stgraph.nn import Batch, History
from stgraph.utils.optional_imports import OptionalDependency


@runtime_checkable
class SupportsLoss(Protocol):
    """A network with its own training objective, which also selects the best epoch."""

    def loss(self, batch: Batch, y: Tensor, mask: Tensor) -> Tensor:
        """Return the mean loss over the entries of `y` where `mask` is true."""


@runtime_checkable
class SupportsDataLoss(Protocol):
    """A network with its own training objective in the data's units, such as a likelihood.

    It takes precedence over `SupportsLoss`, and also selects the best epoch.
    """

    def compute_data_loss(
        self, batch: Batch, y: Tensor, mask: Tensor, to_data_units: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the mean loss over the entries of `y` where `mask` is true.

        Args:
            batch: The network's input.
            y: `[batch, horizon, node, target]`, the readings as they are in the data; 0 outside `mask`.
            mask: Where `y` was observed.
            to_data_units: Maps a tensor in the shape and units of the network's output to the
                forecast that it stands for. It is differentiable, and does not clip at 0.
        """


@runtime_checkable
class SupportsEstimate(Protocol):
    """A network that is fitted in closed form, not by gradient descent."""

    def estimate(self, history: History) -> None:
        """Fit the network to `history`, and store the result in buffers."""


@runtime_checkable
class SupportsQuantiles(Protocol):
    """A network that predicts its own intervals, which are then not calibrated."""

    def predict_quantiles(self, batch: Batch, probabilities: Sequence[float]) -> Tensor:
        """Return `[batch, horizon, node, target, probability]`."""


@runtime_checkable
class SupportsSampling(Protocol):
    """A network with a predictive distribution, from which `Forecaster.sample` draws."""

    def sample(self, batch: Batch) -> Tensor:
        """Return one draw, shaped like the output of `forward`."""


@runtime_checkable
class SupportsEdgeAttention(Protocol):
    """A network whose `Forecaster.attention` is a table of edges."""

    def edge_attention(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return `edge_index` and the attention weights, `[batch, edge, head]`."""


@runtime_checkable
class SupportsTemporalAttention(Protocol):
    """A network whose `Forecaster.attention` is a matrix of time steps."""

    def attention(self, batch: Batch) -> Tensor:
        """Return the attention weights, `[batch, query step, key step]`."""


@runtime_checkable
class SupportsAdjacency(Protocol):
    """A network or layer with a dense learned graph, which `Forecaster.learned_graph` returns."""

    def adjacency(self) -> Tensor:
        """Return the edge weights, `[target, source]`."""


@runtime_checkable
class SupportsOptionSelection(Protocol):
    """A network that derives some of its constructor's options from the training data."""

    @staticmethod
    def choose_options(
        options: dict[str, Any], values: Tensor, seasons: list[int], reach: int
    ) -> dict[str, Any]:
        """Return the completed `options`, given `[time, node, target]` readings."""


@runtime_checkable
class SupportsWindowLength(Protocol):
    """A network that reads another number of steps than the `window` argument."""

    @staticmethod
    def steps_read(window: int, options: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and the maximum number of input steps."""


@dataclasses.dataclass(frozen=True)
class NetworkTags:
    """Properties that a network declares as class attributes of the same names.

    Attributes:
        takes_unseen_sensors: The mean of its per-node weights is valid for a new sensor.
        exportable: It can be exported to ONNX.
        uses_seed: It is random although it is not trained, so `compare` fits it for every seed.
        extra: The optional dependency that it requires.
        calibration_cells: The maximum number of forecast values that one validation may compute.

    Examples:
        >>> from stgraph.nn.protocols import NetworkTags
        >>> NetworkTags.from_class(sg.models.ATGraph).takes_unseen_sensors
        True
    """

    takes_unseen_sensors: bool = False
    exportable: bool = True
    uses_seed: bool = False
    extra: OptionalDependency | None = None
    calibration_cells: int = 2_000_000

    @classmethod
    def from_class(cls, network_class: type[nn.Module]) -> Self:
        """Read the tags of `network_class`. Undeclared tags keep their defaults."""
        defaults = vars(cls())
        return cls(**{name: getattr(network_class, name, defaults[name]) for name in defaults})


def needs_leading_nodes(
    network_class: type[nn.Module], options: dict[str, Any], default: bool
) -> bool:
    """Return whether the network reads `Spec.leads`, as its static `needs_leads(options)` declares.

    The declaration is not inherited, because a subclass may have other options than its parent.
    """
    declaration = vars(network_class).get("needs_leads")
    return default if declaration is None else declaration.__get__(None, network_class)(options)

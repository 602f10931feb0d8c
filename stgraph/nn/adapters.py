"""Adapters that turn a plain sequence module into a network."""

import copyreg
import dataclasses
import inspect
import sys
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from stgraph.exceptions import DataError
from stgraph.nn.contract import Batch, Spec

_DELEGATED_METHODS = "loss", "compute_data_loss", "sample", "attention"


class _AdaptedClass(type):
    """The metaclass of the results of `Adapter.of`, which tells `pickle` how to rebuild them."""


def _reduce_adapted_class(cls: Any) -> Any:
    is_importable = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
    if is_importable or not vars(cls).get("_is_generated"):
        return cls.__qualname__
    return cls.__base__.of, (cls.wraps,)


copyreg.pickle(_AdaptedClass, _reduce_adapted_class)


class Adapter(nn.Module):
    """Base class of wrappers that remove the node axis for a sequence module, and restore it.

    `Adapter.of(Module)` returns a network class. `Module(spec, **options)` receives a `Spec` with the
    sizes after flattening. Its `forward(x)` maps `[batch, window, in_channels]` to
    `[batch, horizon, out_channels]`; a `forward(x, known)` also receives
    `[batch, horizon, known_channels]`. For a custom objective it defines `loss`, which takes the same
    inputs followed by `y` and `mask`, or `compute_data_loss`, which also takes `to_data_units`.

    A subclass implements `inner_spec`, `flatten` and `restore`.

    Args:
        spec: The sizes of the data.
        **options: Keyword arguments for the wrapped module.

    Attributes:
        wraps: The class of the wrapped module.
        module: The wrapped module.

    Examples:
        >>> class LastValue(torch.nn.Module):
        ...     def __init__(self, spec: sg.Spec):
        ...         super().__init__()
        ...         self.spec = spec
        ...
        ...     def forward(self, x):
        ...         return x[:, -1:, : self.spec.out_channels].expand(-1, self.spec.horizon, -1)
        >>> network_class = sg.nn.PerSensor.of(LastValue)
        >>> network_class.wraps is LastValue
        True
    """

    wraps: ClassVar[type[nn.Module]]

    def __init__(self, spec: Spec, **options: Any):
        super().__init__()
        self.spec = spec
        self.module: Any = self.wraps(self.inner_spec(), **options)
        self.takes_known = "known" in inspect.signature(self.module.forward).parameters

    @classmethod
    def of(cls, module: type[nn.Module]) -> type[nn.Module]:
        """Create the network class that runs `module` behind this adapter.

        Args:
            module: The class of the sequence module.

        Returns:
            A subclass of this adapter with the name, the docstring and the signature of `module`.
            It can be pickled if `module` can.
        """
        namespace = {
            "wraps": module,
            "__doc__": module.__doc__,
            "__module__": sys._getframemodulename(1),  # the caller's, as for `namedtuple`
            "_is_generated": True,
            "__signature__": inspect.signature(module),
        }
        for name in _DELEGATED_METHODS:
            if inspect.isfunction(getattr(module, name, None)):
                namespace[name] = getattr(cls, f"_call_{name}")
        return cast(type[nn.Module], _AdaptedClass(module.__name__, (cls,), namespace))

    def inner_spec(self) -> Spec:
        """Return the sizes that the wrapped module sees."""
        raise NotImplementedError

    def flatten(self, x: Tensor, shared: int = 0) -> Tensor:
        """Convert a tensor to the layout of the wrapped module.

        Args:
            x: `[batch, time, node, channel]`.
            shared: The number of trailing channels that are equal for all nodes.
        """
        raise NotImplementedError

    def restore(self, y: Tensor) -> Tensor:
        """Convert the output `y` of the wrapped module to `[batch, horizon, node, target]`."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """Run the wrapped module on `batch`, and return `[batch, horizon, node, target]`."""
        return self.restore(self.module(*self._flatten_inputs(batch)))

    def _flatten_inputs(self, batch: Batch) -> list[Tensor]:
        x = self.flatten(batch.x, self.spec.shared_channels)
        return [x, self.flatten(batch.known, self.spec.shared_known)] if self.takes_known else [x]

    def _call_loss(self, batch: Batch, y: Tensor, mask: Tensor) -> Tensor:
        return self.module.loss(*self._flatten_inputs(batch), self.flatten(y), self.flatten(mask))

    def _call_compute_data_loss(
        self, batch: Batch, y: Tensor, mask: Tensor, to_data_units: Callable[[Tensor], Tensor]
    ) -> Tensor:
        return self.module.compute_data_loss(
            *self._flatten_inputs(batch),
            self.flatten(y),
            self.flatten(mask),
            lambda output: self.flatten(to_data_units(self.restore(output))),
        )

    def _call_sample(self, batch: Batch) -> Tensor:
        return self.restore(self.module.sample(*self._flatten_inputs(batch)))

    def _call_attention(self, batch: Batch) -> Tensor:
        return self.module.attention(*self._flatten_inputs(batch))


class PerSensor(Adapter):
    """Move the nodes into the batch, so that one shared module sees each node separately.

    Shapes:
        - input of the module: `[batch * node, window, in_channels]`
        - output of the module: `[batch * node, horizon, out_channels]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> network = sg.nn.PerSensor.of(sg.models.GRU.wraps)(spec)
        >>> network.flatten(torch.randn(16, 12, 4, 2)).shape
        torch.Size([64, 12, 2])
    """

    def inner_spec(self) -> Spec:
        """Return the sizes of one node."""
        return dataclasses.replace(self.spec, num_nodes=1)

    def flatten(self, x: Tensor, shared: int = 0) -> Tensor:
        """Convert `[batch, time, node, channel]` to `[batch * node, time, channel]`."""
        return x.transpose(1, 2).flatten(0, 1)

    def restore(self, y: Tensor) -> Tensor:
        """Convert `[batch * node, horizon, target]` to `[batch, horizon, node, target]`."""
        return y.unflatten(0, (-1, self.spec.num_nodes)).transpose(1, 2)


class Joint(Adapter):
    """Move the nodes into the channels, so that the module sees one multivariate series.

    The channels that all nodes share appear once, at the end.

    Shapes:
        - input of the module: `[batch, window, (in_channels - shared) * node + shared]`
        - output of the module: `[batch, horizon, out_channels * node]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> network = sg.nn.Joint.of(sg.models.GRU.wraps)(spec)
        >>> network.flatten(torch.randn(16, 12, 4, 2)).shape
        torch.Size([16, 12, 8])
    """

    def inner_spec(self) -> Spec:
        """Return the sizes of one node that has the channels of all nodes."""
        spec = self.spec
        num_nodes = spec.num_nodes
        return dataclasses.replace(
            spec,
            num_nodes=1,
            in_channels=num_nodes * spec.in_channels - (num_nodes - 1) * spec.shared_channels,
            known_channels=num_nodes * spec.known_channels - (num_nodes - 1) * spec.shared_known,
            out_channels=num_nodes * spec.out_channels,
        )

    def flatten(self, x: Tensor, shared: int = 0) -> Tensor:
        """Convert `[batch, time, node, channel]` to `[batch, time, joint_channel]`."""
        first_shared = x.size(3) - shared
        node_channels = x[..., :first_shared].transpose(2, 3).flatten(2)
        return torch.cat([node_channels, x[:, :, 0, first_shared:]], dim=2)

    def restore(self, y: Tensor) -> Tensor:
        """Convert `[batch, horizon, target * node]` to `[batch, horizon, node, target]`."""
        return y.unflatten(2, (-1, self.spec.num_nodes)).transpose(2, 3)


class OnGrid(Adapter):
    """Arrange the nodes in rows and columns, so that the module sees a sequence of images.

    The shape of the grid is `spec.cells.amax(0) + 1`. A cell without a node holds zeros, except in the
    channels that all nodes share, and is masked in the loss.

    Shapes:
        - input of the module: `[batch, window, in_channels, row, col]`
        - output of the module: `[batch, horizon, out_channels, row, col]`

    Examples:
        >>> cells = torch.tensor([[0, 0], [0, 1], [1, 2]])
        >>> spec = sg.Spec(3, 2, known_channels=0, out_channels=1, window=12, horizon=3, cells=cells)
        >>> network = sg.nn.OnGrid.of(sg.models.ConvLSTM.wraps)(spec)
        >>> network.flatten(torch.randn(16, 12, 3, 2)).shape
        torch.Size([16, 12, 2, 2, 3])
    """

    cell_index: Tensor

    def __init__(self, spec: Spec, **options: Any):
        if spec.cells is None:
            raise DataError(
                f"{type(self).__name__} needs a grid. Read the data with grid= (a table of "
                "sensor,row,col), or build it with Signal.from_trips."
            )
        super().__init__(spec, **options)
        self.grid_shape = (spec.cells.amax(0) + 1).tolist()
        cell_index = spec.cells[:, 0] * self.grid_shape[1] + spec.cells[:, 1]
        self.register_buffer("cell_index", cell_index, persistent=False)

    def inner_spec(self) -> Spec:
        """Return the sizes unchanged."""
        return self.spec

    def flatten(self, x: Tensor, shared: int = 0) -> Tensor:
        """Convert `[batch, time, node, channel]` to `[batch, time, channel, row, col]`."""
        x = x.transpose(2, 3)
        grid = x.new_zeros(*x.shape[:3], self.grid_shape[0] * self.grid_shape[1])
        if shared:
            grid[:, :, -shared:] = x[:, :, -shared:, :1]
        return grid.index_copy(3, self.cell_index, x).unflatten(3, self.grid_shape)

    def restore(self, y: Tensor) -> Tensor:
        """Convert `[batch, horizon, target, row, col]` to `[batch, horizon, node, target]`."""
        return y.flatten(3).index_select(3, self.cell_index).transpose(2, 3)

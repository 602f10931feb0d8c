"""The graph and the static features that a network receives with the readings."""

from typing import NamedTuple

import torch
from torch import Tensor


class Topology(NamedTuple):
    """The graph fields of a `Batch`, for a span of steps or for a batch of windows.

    Attributes:
        edge_index: `[2, edge]`.
        edge_weight: `[edge]`. For a dynamic graph, `[state, edge]` for a span of steps and
            `[batch, time, edge]` for windows.
        edge_attr: `[edge, feature]`.
        static: `[node, feature]`.
        state: `[step]`, the row of `edge_weight` that applies at each step of a span. `None` for a
            static graph and for windows.
    """

    edge_index: Tensor
    edge_weight: Tensor
    edge_attr: Tensor
    static: Tensor
    state: Tensor | None = None

    @property
    def fields(self) -> dict[str, Tensor]:
        """The keyword arguments for `Batch`."""
        return {name: tensor for name, tensor in self._asdict().items() if name != "state"}

    def to(self, device: torch.device) -> "Topology":
        """Return a copy on `device`."""
        return Topology._make(None if tensor is None else tensor.to(device) for tensor in self)

    def select_steps(self, steps: Tensor) -> "Topology":
        """Return the topology of the windows that consist of `steps`, `[batch, time]`."""
        if self.state is None:
            return self
        return self._replace(edge_weight=self.edge_weight[self.state[steps]], state=None)

    def advance_step(self) -> "Topology":
        """Shift the windows by one step. The new step repeats the last edge weights."""
        weight = self.edge_weight
        if weight.dim() == 1:
            return self
        return self._replace(edge_weight=torch.cat([weight[:, 1:], weight[:, -1:]], dim=1))

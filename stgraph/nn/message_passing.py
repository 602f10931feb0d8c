"""Base classes for PyG `MessagePassing` layers that have fused kernels."""

from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, SumAggregation

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.propagate import Walk
from stgraph.nn.submodules import has_method_hooks

_HOOKED_METHODS = "propagate", "message", "aggregate", "edge_update"
_FUSED_METHODS = *_HOOKED_METHODS, "update", "message_and_aggregate"


class FusedMessagePassing(MessagePassing):
    """A `MessagePassing` that uses fused kernels in place of `message` and `aggregate`.

    The kernels are not used if a hook, an explainer or a subclass overrides those methods. The class
    that provides the kernels is declared with `has_kernels=True`.

    Attributes:
        reference_class: The class whose methods the kernels reproduce.
    """

    reference_class: ClassVar[type]

    def __init_subclass__(cls, has_kernels: bool = False) -> None:
        super().__init_subclass__()
        if has_kernels:
            cls.reference_class = cls

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Skip PyG's generated `propagate`, whose fixed arguments would bind all subclasses."""

    @property
    def can_fuse(self) -> bool:
        """Whether the fused kernels give the same result as `propagate`."""
        has_hooks = has_method_hooks(self, _HOOKED_METHODS)
        is_overridden = any(
            name in self.__dict__
            or getattr(type(self), name) is not getattr(self.reference_class, name)
            for name in _FUSED_METHODS
        )
        is_sum = isinstance(self.aggr_module, SumAggregation)
        return is_sum and not (self.explain or has_hooks or is_overridden)

    def explain_message(self, inputs: Tensor, dim_size: int) -> Tensor:
        """Apply an explainer's mask to the first edges. Appended edges stay unmasked.

        A layer that receives none of the explained edges, such as a layer on a learned graph, must
        set `explain = False`, which PyG's explainers respect.
        """
        assert self._edge_mask is not None
        edge_count = inputs.shape[self.node_dim]
        if len(self._edge_mask) > edge_count:
            raise InvalidArgumentError(
                f"The explainer's edge_mask has {len(self._edge_mask)} entries, but {self} received "
                f"{edge_count} edges. Set explain = False on layers that use another graph."
            )
        masked, appended = inputs.tensor_split([len(self._edge_mask)], self.node_dim)
        return torch.cat([super().explain_message(masked, dim_size), appended], self.node_dim)


class WeightedSum(FusedMessagePassing, has_kernels=True):
    """Base class of layers in which node i aggregates `Σ_j w_ji x_j` over its sources j."""

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        """Scale the features of each edge's source by the edge's weight."""
        return edge_weight.unsqueeze(-1) * x_j

    def propagate_hop(self, x: Tensor, walk: Walk) -> Tensor:
        """Propagate `x` by one hop, through PyG's `propagate`."""
        return self.propagate(walk.edge_index, x=x, edge_weight=walk.edge_weight)

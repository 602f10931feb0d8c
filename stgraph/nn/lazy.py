"""Support for `in_channels=-1`, with which a layer takes its input size from its first input."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from stgraph.exceptions import InvalidArgumentError

LAZY = -1


class LazyChannels(nn.Module):
    """Base class of layers that accept `in_channels=-1`.

    Unlike torch's `LazyModuleMixin`, it adds no hooks, which would disable the fused paths of the
    instances that have a fixed size.
    """

    in_channels: int

    def _infer_in_channels(self, x: Tensor) -> None:
        if self.in_channels == LAZY:
            with torch.inference_mode(False):  # an inference tensor could not be trained
                self._materialize_parameters(x.size(-1))

    def _materialize_parameters(self, in_channels: int) -> None:
        """Set `in_channels`, and initialize the parameters that have no shape yet."""
        raise NotImplementedError

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # An uninitialized parameter cannot be detached.
        has_lazy_parameter = any(map(is_lazy, self.parameters(recurse=False)))
        super()._save_to_state_dict(destination, prefix, keep_vars or has_lazy_parameter)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            saved = state_dict.get(prefix + name)
            if is_lazy(parameter) and saved is not None and not is_lazy(saved):
                parameter.materialize(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


def check_in_channels(in_channels: int) -> int:
    """Return `in_channels`, or raise `InvalidArgumentError` unless it is a size or -1."""
    if isinstance(in_channels, tuple | list) or in_channels < LAZY:
        raise InvalidArgumentError(
            f"in_channels must be one size, or -1 to infer it from the first input, got {in_channels}. "
            "Bipartite graphs are not supported."
        )
    return in_channels


def make_parameter(*shape: int) -> Tensor:
    """Create a parameter without initial values, and without a shape if one size is -1."""
    return nn.UninitializedParameter() if LAZY in shape else nn.Parameter(torch.empty(shape))


def make_linear(in_channels: int, out_channels: int, bias: bool = True) -> nn.Linear:
    """Create a linear layer, which is lazy if `in_channels` is negative."""
    if in_channels < 0:
        return nn.LazyLinear(out_channels, bias)
    return nn.Linear(in_channels, out_channels, bias)


def materialize_linear(linear: nn.Module, in_channels: int) -> None:
    """Turn a `LazyLinear` into a `Linear`. Weights that were loaded already are kept."""
    if isinstance(linear, nn.LazyLinear):
        linear(torch.empty(0, in_channels, dtype=linear.weight.dtype, device=linear.weight.device))

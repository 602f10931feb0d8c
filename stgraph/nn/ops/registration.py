"""Registration of the kernels as `torch.library` operators, in the namespace `torch.ops.stgraph`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from stgraph.nn.ops.backend import PLAIN_TENSOR_TYPES, can_read_values

# `torch.library.custom_op` would add alias checks and a wrapper to every call.
_library = torch.library.Library("stgraph", "DEF")


def define_operator(
    implementation: Callable[..., Any],
    *,
    fake: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register a function without side effects as an operator, for all devices.

    Args:
        implementation: The function. Its name and its annotations define the schema.
        fake: Returns empty tensors with the shapes, strides and dtypes of the outputs.
        setup_context: Saves what `backward` needs, as in `torch.library.register_autograd`.
        backward: Returns the gradient of each argument.

    Returns:
        A function that computes the operator. The operator also has a `vmap` rule.
    """
    name = implementation.__name__.removeprefix("_")
    _library.define(name + torch.library.infer_schema(implementation, mutates_args=()))
    _library.impl(name, implementation, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.stgraph, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(
        operator, functools.partial(_map_over_batch, operator), lib=_library
    )
    if backward is None or setup_context is None:
        return operator
    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)
    return _add_eager_path(operator, implementation, setup_context, backward)


def _add_eager_path(
    operator: Callable[..., Any],
    implementation: Callable[..., Any],
    setup_context: Callable[..., None],
    differentiate: Callable[..., Any],
) -> Callable[..., Any]:
    """Bypass the dispatcher for plain CPU tensors, because a recurrence makes hundreds of calls."""

    class EagerOperator(torch.autograd.Function):
        backward = staticmethod(differentiate)

        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = implementation(*arguments)
            setup_context(ctx, arguments, output)
            return output

    def call_operator(*arguments: Any) -> Any:
        if not (can_read_values(arguments[0]) and _has_only_plain_tensors(arguments)):
            return operator(*arguments)
        return (EagerOperator.apply if torch.is_grad_enabled() else implementation)(*arguments)

    return call_operator


def _has_only_plain_tensors(arguments: tuple[Any, ...]) -> bool:
    """Return `False` for a tensor subclass, and for the batched gradients of `autograd.grad`."""
    for value in arguments:
        if type(value) in PLAIN_TENSOR_TYPES:
            if is_legacy_batchedtensor(value):
                return False
        elif isinstance(value, Tensor):
            return False
    return True


def _map_over_batch(
    operator: Callable[..., Any], info: Any, in_dims: tuple[int | None, ...], *arguments: Any
) -> tuple[Any, Any]:
    """Call the operator once per sample, which allows any argument to be batched, even the graph."""
    outputs = [
        operator(
            *(
                value if dim is None else value.select(dim, index)
                for value, dim in zip(arguments, in_dims)
            )
        )
        for index in range(info.batch_size)
    ]
    if isinstance(outputs[0], Tensor):
        return torch.stack(outputs), 0
    return tuple(map(torch.stack, zip(*outputs))), (0,) * len(outputs[0])


def make_contiguous(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors in the layout that the kernels require."""
    return [tensor.contiguous() for tensor in tensors]

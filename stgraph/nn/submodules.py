"""The condition under which a fused path may read a submodule's weights in place of calling it."""

from torch import nn
from torch.nn.modules import module as torch_module


def is_unmodified(module: nn.Module, reference_class: type[nn.Module]) -> bool:
    """Return whether a call to `module` runs `reference_class.forward` and nothing else.

    A parametrization does not count as a modification, because it applies whenever a weight is read.
    """
    return (
        type(module).forward is reference_class.forward
        and "forward" not in module.__dict__
        and not module._forward_pre_hooks
        and not module._forward_hooks
        and not module._backward_pre_hooks
        and not module._backward_hooks
        and not torch_module._global_forward_pre_hooks
        and not torch_module._global_forward_hooks
        and not torch_module._global_backward_pre_hooks
        and not torch_module._global_backward_hooks
    )


def has_method_hooks(layer: nn.Module, method_names: tuple[str, ...]) -> bool:
    """Return whether a PyG `MessagePassing` layer has a hook on one of `method_names`."""
    return any(
        getattr(layer, f"_{name}_forward_pre_hooks") or getattr(layer, f"_{name}_forward_hooks")
        for name in method_names
    )

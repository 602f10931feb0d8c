"""The choice between the kernels and the reference implementation."""

import functools
import importlib
import importlib.util
from types import ModuleType

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from stgraph.exceptions import PerformanceWarning, warn_user
from stgraph.nn.ops import cpu
from stgraph.utils.jit import can_use_kernels

PLAIN_TENSOR_TYPES = Tensor, torch.nn.Parameter


def should_use_operators(x: Tensor) -> bool:
    """Return whether a layer calls the registered operators on `x`, in place of plain torch.

    Plain torch serves three cases in addition to those without kernels. An exported program then
    contains only ATen operators, so it runs without this package and converts to ONNX. On a GPU,
    `torch.compile` generates its own kernels. And `torch.library` has no rules for forward-mode
    differentiation or for `torch.func.grad`.
    """
    if forward_ad._current_level >= 0:
        return False
    if torch.compiler.is_compiling():
        return (
            x.is_cpu
            and x.dtype == torch.float32
            and x.numel() > 0
            and not torch.compiler.is_exporting()
            and not torch.is_autocast_enabled("cpu")
            and not has_function_transforms()
        )
    if has_function_transforms() and not _are_all_transforms_vmap():
        return False
    return get_kernels(x) is not None


def should_use_cpu_operators(x: Tensor) -> bool:
    """Return `should_use_operators(x)`, for an operator that has no GPU kernel."""
    return x.is_cpu and should_use_operators(x)


def can_use_autograd_function(x: Tensor) -> bool:
    """Return whether a CPU fast path that is an eager `autograd.Function` applies to `x`."""
    return can_use_kernels(x) and not has_function_transforms() and forward_ad._current_level < 0


def can_read_values(x: Tensor) -> bool:
    """Return whether Python can branch on the values of `x`: on the CPU, and outside any tracer."""
    return (
        not is_tracing()
        and type(x) in PLAIN_TENSOR_TYPES
        and x.is_cpu
        and not torch.jit.is_tracing()
        and not torch._C._len_torch_dispatch_stack()  # a mode, such as that of make_fx
    )


def is_tracing() -> bool:
    """Return whether the call runs under `torch.compile`, `torch.export` or `torch.func`."""
    return torch.compiler.is_compiling() or has_function_transforms()


def has_function_transforms() -> bool:
    """Return whether the caller runs inside a transform of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def _are_all_transforms_vmap() -> bool:
    interpreters = _functorch.get_interpreter_stack()
    return all(interpreter.key() == _functorch.TransformType.Vmap for interpreter in interpreters)


def get_kernels(x: Tensor) -> ModuleType | None:
    """Return the module `cpu` or `gpu`, or `None` if `x` requires the reference implementation."""
    if can_use_kernels(x):
        return cpu
    if x.is_cuda and x.dtype != torch.float64 and x.numel() and not torch.jit.is_tracing():
        return load_gpu_kernels(x.device)
    return None


@functools.cache
def load_gpu_kernels(device: torch.device) -> ModuleType | None:
    """Return the module `gpu`, or `None` if Triton cannot run on `device`."""
    if not importlib.util.find_spec("triton"):
        return None
    try:
        gpu = importlib.import_module("stgraph.nn.ops.gpu")
        gpu.check_launch(device)
    except Exception as error:  # an installed Triton still needs a C compiler and a recent GPU
        warn_user(
            f"Triton cannot run on {device}, so graph layers will be slower: {error}",
            PerformanceWarning,
        )
        return None
    return gpu

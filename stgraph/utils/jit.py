"""Numba compilation, with a disk cache, a compile timer, and torch's thread count."""

import contextlib
import contextvars
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch
from numba.core import caching, event

# These flags allow vectorized sums, but keep the semantics of NaN and infinity.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}


def compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function of arrays on its first call, and cache it on disk if possible."""
    dispatcher: Any = numba.njit(function, error_model="numpy", **options)
    # Numba raises RuntimeError if no cache directory is writable, as in a read-only container.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


class _OptionalCache(caching.FunctionCache):
    """Numba's disk cache, except that a failed write, such as to a full disk, is no error."""

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into kernels."""
    return numba.njit(function, fastmath=_FASTMATH_FLAGS, error_model="numpy", inline="always")


def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a parallel loop over arrays. The result accepts contiguous CPU tensors as arrays."""
    compiled_function = compile_lazily(
        function, parallel=True, fastmath=_FASTMATH_FLAGS, nogil=True
    )

    @functools.wraps(function)
    def launch_kernel(*arguments: Any) -> None:
        with _thread_pool:
            compiled_function(*_to_numba_arguments(arguments))

    return launch_kernel


def _to_numba_arguments(values: tuple[Any, ...]) -> list[Any]:
    return [
        (value.detach() if value.requires_grad else value).numpy()
        if isinstance(value, torch.Tensor)
        else value
        for value in values
    ]


def can_use_kernels(x: torch.Tensor) -> bool:
    """Return whether the Numba kernels apply to `x`: float32 on the CPU, outside any tracer."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu")
        and _thread_pool.is_usable
        and _kernels_enabled.get()
    )


@contextlib.contextmanager
def disable_kernels() -> Iterator[None]:
    """Use plain torch operators in the block, where compiling would cost more than it saves."""
    token = _kernels_enabled.set(False)
    try:
        yield
    finally:
        _kernels_enabled.reset(token)


class _ThreadPool:
    """Numba's thread pool, started by the first kernel and used by one caller at a time.

    Some of Numba's threading layers are not thread-safe, and the OpenMP layer is not fork-safe.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.thread_count = 0
        self.is_usable = True
        self.caller_state = threading.local()  # Numba's thread count is per calling thread
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def __enter__(self) -> None:
        if not self.thread_count:
            # The thread that starts the pool has its OpenMP thread count reset, which torch reads.
            with ThreadPoolExecutor(1) as executor:
                self.thread_count = executor.submit(numba.get_num_threads).result()
        active_count = min(torch.get_num_threads(), self.thread_count)
        if getattr(self.caller_state, "active_count", None) != active_count:
            numba.set_num_threads(active_count)
            self.caller_state.active_count = active_count
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def _reset_after_fork(self) -> None:
        self.is_usable = not self.thread_count
        torch.set_num_threads(1)  # torch would wait for threads that the child does not have


class _CompileTimer(event.Listener):
    """Accumulates the duration of the outermost Numba compilations."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.depth = 0
        self.start_time = 0.0

    def on_start(self, _: event.Event) -> None:
        if self.depth == 0:
            self.start_time = time.monotonic()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.monotonic() - self.start_time


def get_compile_seconds() -> float:
    """Return the time that this process has spent compiling Numba functions."""
    return _compile_timer.seconds


_kernels_enabled = contextvars.ContextVar("kernels_enabled", default=True)
_thread_pool = _ThreadPool()
_compile_timer = _CompileTimer()
event.register("numba:compile", _compile_timer)

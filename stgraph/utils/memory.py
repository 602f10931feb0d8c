"""Control over when glibc returns freed memory, without changing the process's settings."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

import numpy as np

_BLOCK_BYTES = 30 * 2**20  # glibc serves allocations of up to 32 MiB from its heap
_BLOCK_COUNT = 64


def release_freed_memory() -> None:
    """Return freed memory to the system, including the parts below live allocations."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextlib.contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Keep freed memory in the heap, so that each training step does not fault it in again.

    glibc trims only the top of its heap, so one allocation above a large unused range pins it.
    Under a limit on the address space, that range is left to the caller.
    """
    if sys.platform != "linux" or _has_address_space_limit():
        yield
        return
    blocks = []
    with contextlib.suppress(MemoryError):  # if the system refuses, a smaller range works
        # Freeing this raises glibc's mmap threshold, so that smaller blocks come from the heap.
        np.empty(_BLOCK_BYTES + 2**20, np.uint8)
        for _ in range(_BLOCK_COUNT):
            blocks.append(np.empty(_BLOCK_BYTES, np.uint8))
    blocks = sorted(blocks, key=lambda block: block.ctypes.data)[-1:]
    try:
        yield
    finally:
        blocks.clear()


def _has_address_space_limit() -> bool:
    import resource  # Windows does not have it

    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)

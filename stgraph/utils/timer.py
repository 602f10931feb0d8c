"""Time limits that exclude Numba's one-time compilation."""

import math
import time

from stgraph.utils.distributed import all_reduce_mean
from stgraph.utils.jit import get_compile_seconds


def get_time() -> float:
    """Return the seconds on a monotonic clock that stops while kernels are compiled."""
    return time.monotonic() - get_compile_seconds()


class Timer:
    """A time limit. Under `torchrun`, all processes read the same values from it.

    Args:
        limit: The limit in seconds, or `None`.
        start_time: A value of `get_time`. By default, the present.
    """

    def __init__(self, limit: float | None = None, start_time: float | None = None):
        self.limit = limit or math.inf
        self.start_time = get_time() if start_time is None else start_time

    @property
    def elapsed_seconds(self) -> float:
        """The seconds since `start_time`."""
        return all_reduce_mean(get_time() - self.start_time)

    @property
    def remaining_seconds(self) -> float:
        """The seconds until the limit; negative after it."""
        return self.limit - self.elapsed_seconds

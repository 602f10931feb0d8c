"""Limits the cost of OpenMP spin-waits on a busy machine, without changing process settings."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

_POLL_SECONDS = 0.2
_RECOVERY_POLL_SECONDS = 0.5
_CONTENTION_FRACTION = 0.2  # of wall time that the threads spend in the run queue
_PARALLEL_TENSOR_SIZE = 2**20  # large enough for torch to use all its threads


@contextlib.contextmanager
def limit_spin_waits() -> Iterator[None]:
    """Make torch's threads sleep between operations while another program competes for the cores.

    GNU OpenMP threads spin at barriers, which wastes a time slice whenever one of them is
    descheduled. They stop spinning when there are more threads than cores, so a second, idle
    thread team is started during contention. Results are unchanged to the bit.
    """
    if sys.platform != "linux" or torch.get_num_threads() == 1:
        yield
        return
    stop_event = threading.Event()
    monitor = threading.Thread(target=_run_monitor, args=(stop_event,), daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stop_event.set()
        monitor.join()


def _run_monitor(stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        if _detect_contention(_POLL_SECONDS, stop_event):
            with ThreadPoolExecutor(1) as executor:
                executor.submit(torch.ones, _PARALLEL_TENSOR_SIZE)  # starts the second team
                while _detect_contention(_RECOVERY_POLL_SECONDS, stop_event):
                    pass


def _detect_contention(seconds: float, stop_event: threading.Event) -> bool:
    """Wait for `seconds`, and return whether the threads spent much of it in the run queue."""
    start_seconds = _read_run_queue_seconds()
    if stop_event.wait(seconds):
        return False
    return _read_run_queue_seconds() - start_seconds > _CONTENTION_FRACTION * seconds


def _read_run_queue_seconds() -> float:
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has exited
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9

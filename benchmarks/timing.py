"""Timers, table output and the command line that the benchmarks share."""

import concurrent.futures
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def measure_seconds(function, repeat_count=5, warmup_count=1):
    """Return the median wall time of `function()`, after `warmup_count` calls that are discarded."""
    durations = []
    for _ in range(warmup_count + repeat_count):
        start_time = time.perf_counter()
        function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[warmup_count:])


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, and return its result and the peak memory in GiB."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_and_get_peak_memory, function, *arguments).result()


def _call_and_get_peak_memory(function, *arguments):
    result = function(*arguments)
    status_path = Path("/proc/self/status")  # on Linux, ru_maxrss includes the parent's peak
    if status_path.exists():
        return result, int(status_path.read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def print_row(*values):
    """Print one row of a Markdown table, with floats rounded to four significant digits."""
    texts = (f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)
    print("|", " | ".join(texts), "|", flush=True)


def run_benchmarks(benchmarks):
    """Run the entries of `benchmarks` that the command line names, or all of them.

    Each runs in a separate process, because the heap that one leaves changes the timing of the next.
    """
    names = sys.argv[1:] or list(benchmarks)
    if unknown_names := [name for name in names if name not in benchmarks]:
        sys.exit(f"Unknown part {unknown_names[0]!r}. Choose from: {', '.join(benchmarks)}")
    if len(names) == 1:
        print(f"\n{names[0]}, on {DEVICE} with {torch.get_num_threads()} threads")
        benchmarks[names[0]]()
        return
    module_name = sys.modules["__main__"].__spec__.name
    for name in names:
        subprocess.run([sys.executable, "-m", module_name, name], check=True)

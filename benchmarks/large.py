"""Time and memory for a simulated sensor network of LargeST's size, in a memory map.

The temporary file takes 3.6 GB. Private memory excludes the pages of that file. Linux is required.

Usage: python -m benchmarks.large [directory]
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import stgraph as sg
from benchmarks.timing import print_row, run_in_subprocess

SENSOR_COUNT = 8600
SENSORS_PER_COPY = 215
DAY_COUNT = 365
TEST_DAY_COUNT = 7
STEPS_PER_DAY = 288
OPTIMIZER_STEPS = 30


def write_readings(path):
    """Write copies of one simulation, each with a different scale and shift in time."""
    simulation = sg.simulate(SENSORS_PER_COPY, DAY_COUNT, "5min")
    values = np.lib.format.open_memmap(path, "w+", "f4", (len(simulation), SENSOR_COUNT))
    for copy_index, start in enumerate(range(0, SENSOR_COUNT, SENSORS_PER_COPY)):
        shifted = np.roll(simulation.values[:, :, 0], copy_index * 7 * STEPS_PER_DAY, axis=0)
        values[:, start : start + SENSORS_PER_COPY] = shifted * (1 + copy_index / 10)
    values.flush()


class PrivateMemoryMonitor(threading.Thread):
    """Samples the private memory of this process every 10 ms, and keeps the peak."""

    peak_gib = 0.0

    def run(self):
        while True:
            private_kib = Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]
            self.peak_gib = max(self.peak_gib, int(private_kib) / 2**20)
            time.sleep(0.01)


def measure_operations(path):
    monitor = PrivateMemoryMonitor(daemon=True)
    monitor.start()
    path_graph = sg.Graph(range(SENSOR_COUNT), [range(SENSOR_COUNT - 1), range(1, SENSOR_COUNT)])
    values = np.load(path, mmap_mode="r")
    signal = sg.Signal.from_array(values, first_time="2024-01-01", freq="5min", graph=path_graph)
    model = sg.Forecaster()
    operations = {
        f"fit, {OPTIMIZER_STEPS} steps": lambda: model.fit(
            signal[: -TEST_DAY_COUNT * STEPS_PER_DAY], max_steps=OPTIMIZER_STEPS, progress=False
        ),
        "save": lambda: model.save(path.with_suffix(".stgraph")),
        "predict, with an interval": lambda: model.predict(signal, level=90),
        "evaluate, 21 origins": lambda: print(model.evaluate(signal, stride=97, level=90)),
    }
    print_row("operation", "seconds", "peak private memory (GiB)")
    for name, operation in operations.items():
        monitor.peak_gib = 0.0
        start_time = time.perf_counter()
        operation()
        print_row(name, time.perf_counter() - start_time, monitor.peak_gib)


def main():
    parent_directory = sys.argv[1] if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        path = Path(directory) / "readings.npy"
        run_in_subprocess(write_readings, path)
        measure_operations(path)


if __name__ == "__main__":
    main()

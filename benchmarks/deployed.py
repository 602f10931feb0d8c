"""Speed under deployment conditions, such as a loaded CPU or an empty kernel cache.

The data is simulated. Both sides of each comparison are measured in the same run.

Usage: python -m benchmarks.deployed [part ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import stgraph as sg
from benchmarks.timing import measure_seconds, print_row, run_benchmarks

HORIZON = 12  # the default of Forecaster
FIT_SCRIPT = """
import stgraph as sg
print(sg.Forecaster().fit(sg.simulate(20, 60), time_limit=8, progress=False).history.steps.max())
"""


def run_python(cache_directory, *arguments):
    """Run Python with its Numba cache in `cache_directory`, and return its standard output."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, capture_output=True).stdout


def measure_cpu_contention():
    signal = sg.simulate(20, 60)

    def fit_model():
        sg.Forecaster().fit(signal, max_steps=100, progress=False)

    idle_seconds = measure_seconds(fit_model, repeat_count=1)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        contended_seconds = measure_seconds(fit_model, repeat_count=1, warmup_count=0)
        busy_process.kill()
    label = "fit without and with a CPU-bound process (s)"
    print_row(label, idle_seconds, contended_seconds, contended_seconds / idle_seconds)


def measure_cold_cache():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        signal = sg.simulate(207, 30)
        cold_steps = int(float(run_python(directory / "fit", "-c", FIT_SCRIPT)))
        warm_steps = int(float(run_python(directory / "fit", "-c", FIT_SCRIPT)))
        print_row("steps in 8 s, warm and cold", warm_steps, cold_steps, cold_steps / warm_steps)

        readings_path = directory / "readings.csv"
        model_path = directory / "model"
        signal.to_frame().to_csv(readings_path)
        sg.Forecaster().fit(signal, max_steps=5, progress=False).save(model_path)
        arguments = ("-m", "stgraph", "predict", model_path, readings_path, "--level=90")
        empty_caches = (directory / f"cache{index}" for index in range(3))
        cold_seconds = measure_seconds(
            lambda: run_python(next(empty_caches), *arguments), repeat_count=3, warmup_count=0
        )
        warm_seconds = measure_seconds(
            lambda: run_python(directory / "cache0", *arguments), repeat_count=3, warmup_count=0
        )
        label = "stgraph predict, warm and cold (s)"
        print_row(label, warm_seconds, cold_seconds, cold_seconds / warm_seconds)


def measure_arima_parallelism():
    signal = sg.simulate(400, 10, "30min")
    core_count = torch.get_num_threads()

    def fit_model():
        sg.Forecaster("arima").fit(signal)

    durations = []
    for thread_count in 1, core_count:
        torch.set_num_threads(thread_count)
        durations.append(measure_seconds(fit_model, repeat_count=1, warmup_count=0))
    label = f"arima on 400 sensors, one core and {core_count} (s)"
    print_row(label, *durations, durations[0] / durations[1])


def measure_forecast_milliseconds(method, signal, **options):
    """Return the CPU time of `method` per sensor and origin, after one warm-up call."""
    method(signal, level=90, **options)
    start_time = time.process_time()
    forecast_count = len(method(signal, level=90, **options)) / HORIZON
    return 1000 * (time.process_time() - start_time) / forecast_count


def compare_chronos_inference():
    """Compare the cost of a forecast with an interval, on one thread."""
    torch.set_num_threads(1)
    signal = sg.simulate(207, 60, outages=0)
    model = sg.Forecaster().fit(signal[:-300], max_steps=5, progress=False)
    small_signal = signal.select(signal.sensors[:8])
    chronos = sg.Forecaster("chronos-2").fit(small_signal[:-300], progress=False)
    chronos_cost = measure_forecast_milliseconds(chronos.backtest, small_signal, stride=100)
    for method in model.predict, model.backtest:
        cost = measure_forecast_milliseconds(method, signal)
        label = f"chronos-2, and {method.__name__} of the default model (ms)"
        print_row(label, chronos_cost, cost, chronos_cost / cost)


BENCHMARKS = {
    "busy": measure_cpu_contention,
    "cold": measure_cold_cache,
    "arima": measure_arima_parallelism,
    "chronos": compare_chronos_inference,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)

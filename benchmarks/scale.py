"""The speed of stgraph on small and large simulated signals.

Usage: python -m benchmarks.scale [part ...]
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import stgraph as sg
from benchmarks.timing import measure_seconds, print_row, run_benchmarks, run_in_subprocess


def measure_training_step(name, preset, node_count):
    # Only this benchmark needs the PyG layers that the module imports.
    from benchmarks.peers import measure_fit_step

    steps_per_epoch = 2 if preset == "paper" else 4
    return measure_fit_step(
        name, node_count, batch_size=8, steps_per_epoch=steps_per_epoch, epochs=2, preset=preset
    )


def measure_sensor_scaling():
    print_row("model", "step at 2,000 (s)", "at 20,000 (s)", "ratio", "peak GiB")
    for name, preset in ("atgraph", "default"), ("mtgnn", "default"), ("mtgnn", "paper"):
        small_seconds, _ = run_in_subprocess(measure_training_step, name, preset, 2000)
        large_seconds, peak_gib = run_in_subprocess(measure_training_step, name, preset, 20_000)
        ratio = large_seconds / small_seconds
        print_row(f"{name}, {preset}", small_seconds, large_seconds, ratio, peak_gib)


def measure_predict_latency():
    simulation = sg.simulate(207, 365, "5min")
    signal = sg.read(simulation.to_frame(), graph=simulation.graph)
    for name in "atgraph", "mtgnn":
        model = sg.Forecaster(name).fit(signal[:12_000], max_steps=5, progress=False)
        predict = functools.partial(model.predict, signal, level=90)
        print_row(name, f"{1000 * measure_seconds(predict, repeat_count=30):.1f} ms")


def measure_operations(node_count, day_count, directory, warmup_count):
    """Return the seconds of each public operation, by label."""
    signal = sg.simulate(node_count, day_count, "10min", seed=5)
    signal.to_frame().to_csv(directory / "readings.csv")
    coordinates = pd.DataFrame(signal.coordinates, signal.sensors, ["lat", "lon"])
    training_signal = signal[:-288]
    model = sg.Forecaster()
    fit_options = {"max_steps": 50, "progress": False}
    operations = {
        "read (CSV)": lambda: sg.read(directory / "readings.csv"),
        "Graph.from_coordinates": lambda: sg.Graph.from_coordinates(coordinates),
        "Graph.from_correlation": lambda: sg.Graph.from_correlation(signal),
        "summary": signal.summary,
        "resample": lambda: signal.resample("h"),
        "fit, 50 steps": lambda: model.fit(training_signal, **fit_options),
        "predict, with an interval": lambda: model.predict(signal, level=90),
        "backtest, 277 origins": lambda: model.backtest(signal),
        "evaluate, 277 origins": lambda: model.evaluate(signal),
        "save": lambda: model.save(directory / "model"),
        "load": lambda: sg.Forecaster.load(directory / "model"),
        "compare: linear, last, ha": lambda: sg.compare(
            signal, ["linear"], test=288, **fit_options
        ),
    }
    return {
        label: measure_seconds(operation, repeat_count=1, warmup_count=warmup_count)
        for label, operation in operations.items()
    }


def measure_public_methods():
    statements = {"import": "import stgraph", "first use": "from stgraph import Forecaster"}
    for label, statement in statements.items():
        run_statement = functools.partial(subprocess.run, [sys.executable, "-c", statement])
        print_row(label, measure_seconds(run_statement, repeat_count=1))
    help_command = [sys.executable, "-m", "stgraph", "-h"]
    print_row("--help", measure_seconds(lambda: subprocess.run(help_command, capture_output=True)))
    with tempfile.TemporaryDirectory() as directory:
        small_durations = measure_operations(20, 14, Path(directory), warmup_count=1)
        large_durations = measure_operations(1000, 60, Path(directory), warmup_count=0)
    for label, small_seconds in small_durations.items():
        print_row(label, small_seconds, large_durations[label])


def measure_all_models():
    node_counts = (20, 400)
    headers = [
        f"{quantity}, {node_count} sensors"
        for node_count in node_counts
        for quantity in ("fit (s)", "predict (ms)")
    ]
    print_row("model", *headers)
    signals = [sg.simulate(node_count, 10, "30min", seed=5) for node_count in node_counts]
    for name in sg.list_models().query("needs in ('', 'grid')").index:
        model = sg.Forecaster(name)
        results = []
        for signal, warmup_count in zip(signals, (1, 0)):
            fit = functools.partial(model.fit, signal, max_steps=10, progress=False)
            results.append(measure_seconds(fit, repeat_count=1, warmup_count=warmup_count))
            results.append(1000 * measure_seconds(functools.partial(model.predict, signal)))
        print_row(name, *results)


BENCHMARKS = {
    "sensors": measure_sensor_scaling,
    "predict": measure_predict_latency,
    "verbs": measure_public_methods,
    "models": measure_all_models,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)

"""The error of a model with the graph, relative to the same fit in which no sensor reads another.

The split is 70/10/20 with all history, and the test windows are scored.

Usage: STGRAPH_DATA=... [OPTIMIZER_STEPS=400] python -m benchmarks.graph_gain [DATASET ...]
"""

import functools
import os
from pathlib import Path

import stgraph as sg
from benchmarks.timing import print_row, run_benchmarks

HORIZONS = {"danube": 3, "aqi-36": 6}
OPTIMIZER_STEPS = int(os.environ.get("OPTIMIZER_STEPS", "400"))


def compute_errors(signal, horizon, **network_options):
    model = sg.Forecaster("lagmixer", horizon=horizon, **network_options)
    options = {"horizon": horizon, "lookback": None, "max_steps": OPTIMIZER_STEPS}
    scores = sg.run_benchmark(signal, [model], baselines=False, progress=False, **options)
    return scores.mae.item(), scores.mae_1.item()


def evaluate_graph_gain(dataset):
    directory = Path(os.environ["STGRAPH_DATA"]) / dataset
    signal = sg.read(directory / "readings.parquet", graph=directory / "edges.csv")
    horizon = HORIZONS[dataset]
    without_graph = compute_errors(signal.with_graph(None), horizon, learned_edges=0, hubs=0)
    with_graph = compute_errors(signal, horizon)
    print_row("steps", "MAE without the graph", "with the graph", "ratio")
    for name, baseline, error in zip(["all", "first"], without_graph, with_graph):
        print_row(name, baseline, error, error / baseline)


if __name__ == "__main__":
    run_benchmarks({name: functools.partial(evaluate_graph_gain, name) for name in HORIZONS})

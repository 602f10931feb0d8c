"""Accuracy on individual datasets. `benchmarks.league` has the comparison with Chronos-2.

Usage: STGRAPH_DATA=... python -m benchmarks.accuracy [part ...]
"""

import dataclasses
import functools

import numpy as np
import torch

import stgraph as sg
from benchmarks import protocols
from benchmarks.timing import print_row, run_benchmarks

TIME_LIMIT = 120
ABLATION_STEPS = 1500


class MyNet(torch.nn.Module):
    """The custom network of the tutorial."""

    def __init__(self, spec, hidden=32):
        super().__init__()
        self.temporal = sg.nn.GatedInception(spec.in_channels, hidden, kernel_sizes=(spec.window,))
        self.spatial = sg.nn.GraphAttention(hidden, hidden // 4, heads=4)
        self.head = torch.nn.Linear(hidden, spec.horizon * spec.out_channels)
        self.horizon = spec.horizon

    def forward(self, batch):
        h = self.temporal(batch.x)
        h = (h + self.spatial(h, batch.edge_index))[:, -1]
        return self.head(h).unflatten(-1, (self.horizon, -1)).transpose(1, 2)


def fit_and_report(protocol, network, model_options=None, **fit_options):
    """Fit a forecaster, print its test metrics, and return it."""
    model = protocol.make_forecaster(network, **model_options or {})
    fit_seconds = protocol.fit(model, **fit_options)
    metrics = protocol.evaluate(model, level=90).iloc[0]
    print_row(
        model.label,
        f"MAE {metrics.mae:.4g}",
        f"RMSE {metrics.rmse:.4g}",
        f"90% intervals cover {metrics.coverage_90:.1f}%",
        f"{fit_seconds:.0f} s",
        f"{model.history.steps.max()} steps",
    )
    return model


def compute_window_only_mae(protocol, model, stride=7):
    """Return the test MAE when `predict` receives only the steps of the window."""
    signal = protocol.signal
    errors = []
    for start in range(protocol.split, len(signal) - protocol.horizon + 1, stride):
        forecast = model.predict(signal[start - protocol.window : start]).forecast.to_numpy()
        errors.append(np.abs(forecast - signal.values[start : start + protocol.horizon].ravel()))
    return float(np.nanmean(errors))


def run_england_default():
    protocol = protocols.load_england_flow()
    model = fit_and_report(protocol, "atgraph", time_limit=TIME_LIMIT)
    print_row("the same, with 12 steps of history", compute_window_only_mae(protocol, model))


def run_england_variant(network, **model_options):
    fit_and_report(protocols.load_england_flow(), network, model_options, time_limit=TIME_LIMIT)


def run_graph_layer_ablation():
    """Score the last fifth of the training span, so that the test span is not used."""
    for full_protocol in protocols.load_england_flow(), protocols.load_bay_26():
        signal = full_protocol.signal[: full_protocol.split]
        with_graph = protocols.Protocol(signal, split=full_protocol.split * 4 // 5, stride=5)
        fit_and_report(with_graph, "atgraph", max_steps=ABLATION_STEPS)
        without_graph = dataclasses.replace(with_graph, signal=signal.with_graph(None))
        model_options = {"learned_edges": 0, "hubs": 0}
        fit_and_report(without_graph, "atgraph", model_options, max_steps=ABLATION_STEPS)


def run_dynamic_graph_ablation():
    """Test whether England's daily mobility graphs improve the forecast of its COVID-19 cases."""
    dynamic_protocol = protocols.load_england_covid()
    signal = dynamic_protocol.signal
    graphs = {"daily": signal.graph, "first day": signal.graph.at(0), "none": None}
    for name, graph in graphs.items():
        protocol = dataclasses.replace(dynamic_protocol, signal=signal.with_graph(graph))
        errors = []
        for seed in range(3):
            model = protocol.make_forecaster("atgraph")
            protocol.fit(model, seed=seed)
            errors.append(protocol.evaluate(model).mae[0])
        print_row(f"graph: {name}", np.mean(errors), f"from {min(errors):.3f} to {max(errors):.3f}")
    baseline = dynamic_protocol.make_forecaster("last")
    dynamic_protocol.fit(baseline)
    print_row("last value", dynamic_protocol.evaluate(baseline).mae[0])


def run_day_ahead_tasks():
    for load_protocol in protocols.load_england_day_ahead, protocols.load_freeway_day_ahead:
        fit_and_report(load_protocol(), "lstm-aed", time_limit=60)


def run_small_tasks():
    fit_and_report(protocols.load_single_lane(), "bilstm", time_limit=60)
    fit_and_report(protocols.load_nyc_taxi(), "rgst", time_limit=60)
    for load_protocol in protocols.load_truck_rates, protocols.load_diesel:
        for seed in range(3):
            fit_and_report(load_protocol(), "mtgnn", seed=seed)


BENCHMARKS = {
    "england": run_england_default,
    "mtgnn": functools.partial(run_england_variant, "mtgnn"),
    "own-network": functools.partial(run_england_variant, MyNet),
    "twelve-steps": functools.partial(run_england_variant, "atgraph", lookback=12),
    "graph-layers": run_graph_layer_ablation,
    "changing-graph": run_dynamic_graph_ablation,
    "day-ahead": run_day_ahead_tasks,
    "small-jobs": run_small_tasks,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)

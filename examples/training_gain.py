"""Measure what training adds to the default model. The road graph is removed, so edges are learned."""

import pandas as pd
from experiment import Experiment

import stgraph as sg


class NoNetwork(sg.models.ATGraph):
    """Outputs zeros, so that the forecast comes from the transforms alone."""

    def forward(self, batch):
        return 0 * super().forward(batch)


class FixedEdges(sg.models.ATGraph):
    """Freezes the learned edges at their initialization from correlations."""

    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.graph_learner.requires_grad_(False)


def get_endpoints(edges):
    return pd.MultiIndex.from_frame(edges[["source", "target"]])


def compare_with_roads(learned_edges, roads):
    is_road = get_endpoints(learned_edges).isin(roads)
    return {
        "roads": len(roads),
        "edges": len(learned_edges),
        "roads found": is_road.sum(),
        "weight on roads": learned_edges.weight[is_road].sum() / learned_edges.weight.sum(),
    }


experiment = Experiment("training_gain", "pems-bay", max_steps=600, seeds=1)
quick_size = {"sensors": 8, "days": 3}
simulation_size = quick_size if experiment.is_quick else {"sensors": 100, "days": 14}
signals = {
    "simulated": sg.simulate(**simulation_size),
    "real": experiment.load_signal(quick_size, missing_value=0),
}
variants = {
    "untrained": (sg.Forecaster(), {"max_steps": 1, "lr": 1e-30}),
    "no network": (sg.Forecaster(NoNetwork), {}),
    "no learned edges": (sg.Forecaster(learned_edges=0), {}),
    "fixed edges": (sg.Forecaster(FixedEdges), {}),
    "all trained": (sg.Forecaster(), {}),
}

results = {}
for dataset, signal_with_roads in signals.items():
    roads = get_endpoints(signal_with_roads.graph.to_frame())
    signal = signal_with_roads.with_graph(None)
    for name, (model, fit_overrides) in variants.items():
        model.fit(signal[: len(signal) * 4 // 5], **experiment.fit_options | fit_overrides)
        results[dataset, name] = {"mae": model.evaluate(signal, stride=5).mae[0]}
        if name in ("untrained", "all trained"):
            results[dataset, name] |= compare_with_roads(model.learned_graph(), roads)
experiment.save_table("errors", pd.DataFrame(results).T)

"""The time of a training step, compared with the implementations in PyG and PyG Temporal.

The data is simulated. The stgraph models are timed through `Forecaster.fit`, which includes the
extraction of windows. The reference implementations receive a precomputed batch.

Usage: python -m benchmarks.peers [part ...]
"""

import functools

import numpy as np
import pandas as pd
import torch
from torch_geometric.nn import ChebConv, GATConv, GATv2Conv, GCNConv, SAGEConv

import stgraph as sg
from benchmarks.timing import DEVICE, measure_seconds, print_row, run_benchmarks

USES_GPU = DEVICE == "cuda"
METR_LA_NODE_COUNT = 207
STEPS_PER_DAY = 96  # at the default frequency of simulate


def simulate_signal(node_count, step_count):
    """Simulate a signal with seven incoming edges per node, about as many as in METR-LA."""
    signal = sg.simulate(node_count, step_count / STEPS_PER_DAY, outages=0)
    coordinates = pd.DataFrame(signal.coordinates, signal.sensors, ["lat", "lon"])
    return signal.with_graph(sg.Graph.from_coordinates(coordinates, k=7))


def simulate_graph(node_count):
    return simulate_signal(node_count, step_count=2).graph


def measure_fit_step(name, node_count, batch_size=64, steps_per_epoch=2, epochs=4, **options):
    """Return the median seconds per optimizer step, over the epochs after the first."""
    steps_per_epoch *= 50 if USES_GPU else 1
    model = sg.Forecaster(name, **options)
    # The window and the horizon take 23 further steps. The half step guards against rounding down.
    signal = simulate_signal(node_count, steps_per_epoch * batch_size + 23.5)
    model.fit(signal, validation=0, epochs=epochs, batch_size=batch_size, progress=False)
    return float(np.median(np.diff(model.history.seconds))) / steps_per_epoch


def measure_reference_step(module, forward, cpu_repeat_count):
    """Return the median seconds of an Adam step on the output of `forward()`."""
    optimizer = torch.optim.Adam(module.to(DEVICE).parameters())

    def run_step():
        optimizer.zero_grad()
        forward().abs().mean().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 5)
        optimizer.step()

    return measure_seconds(run_step, repeat_count=20 if USES_GPU else cpu_repeat_count)


def print_comparison(label, measure_reference, measure_candidate):
    """Print the seconds that both functions return, their ratio, and on a GPU their peak memory."""
    durations = []
    peak_memories = []
    for measure in measure_reference, measure_candidate:
        if USES_GPU:
            torch.cuda.reset_peak_memory_stats()
        durations.append(measure())
        if USES_GPU:
            peak_memories.append(f"{torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
    formatted_durations = [f"{1000 * duration:.1f} ms" for duration in durations]
    print_row(label, *formatted_durations, f"{durations[0] / durations[1]:.1f}x", *peak_memories)


def make_gradient_timer(module, x, *graph_arguments):
    """Return a function that measures the forward and backward pass of `module`."""
    x = x.clone().requires_grad_()
    grad_output = torch.ones_like(module(x, *graph_arguments))
    inputs = [x, *module.parameters()]

    def compute_gradients():
        torch.autograd.grad(module(x, *graph_arguments), inputs, grad_output)

    return functools.partial(measure_seconds, compute_gradients, repeat_count=7, warmup_count=2)


def make_layer_inputs(batch_size=64, node_count=METR_LA_NODE_COUNT):
    """Return `x` of 12 steps, `edge_index`, and `edge_index` replicated for every snapshot."""
    edge_index = simulate_graph(node_count).edge_index.to(DEVICE)
    node_offsets = node_count * torch.arange(12 * batch_size, device=DEVICE)
    replicated_index = (edge_index[:, None] + node_offsets[:, None]).flatten(1)
    x = torch.randn(batch_size, 12, node_count, 32, device=DEVICE)
    return x, edge_index, replicated_index


def compare_mtgnn(node_count):
    reference = sg.import_pygt().nn.attention.MTGNN(
        gcn_true=True,
        build_adj=True,
        gcn_depth=2,
        num_nodes=node_count,
        kernel_set=[2, 3, 6, 7],
        kernel_size=7,
        dropout=0.3,
        subgraph_size=20,
        node_dim=40,
        dilation_exponential=1,
        conv_channels=32,
        residual_channels=32,
        skip_channels=64,
        end_channels=128,
        seq_length=12,
        in_dim=2,
        out_dim=12,
        layers=3,
        propalpha=0.05,
        tanhalpha=3,
        layer_norm_affline=True,
    )
    x = torch.randn(64, 2, node_count, 12, device=DEVICE)
    is_small = node_count < 500
    print_comparison(
        f"MTGNN, {node_count} nodes",
        lambda: measure_reference_step(reference, lambda: reference(x), 3 if is_small else 1),
        lambda: measure_fit_step(
            "mtgnn", node_count, steps_per_epoch=2 if is_small else 1, preset="paper"
        ),
    )


def compare_attention():
    x, edge_index, replicated_index = make_layer_inputs()
    conv = GATConv(32, 8, heads=4).to(DEVICE)
    stgraph_timer = make_gradient_timer(sg.nn.GraphAttention.from_pyg(conv), x, edge_index)
    for label, reference in ("GATConv", conv), ("GATConv, compiled", torch.compile(conv)):
        reference_timer = make_gradient_timer(reference, x.flatten(0, 2), replicated_index)
        print_comparison(label, reference_timer, stgraph_timer)


def compare_per_snapshot():
    x, edge_index, replicated_index = make_layer_inputs(batch_size=16)
    for conv in GATv2Conv(32, 8, heads=4), SAGEConv(32, 32), GCNConv(32, 32):
        print_comparison(
            f"{type(conv).__name__} on a replicated graph, and in PerSnapshot",
            make_gradient_timer(conv.to(DEVICE), x.flatten(0, 2), replicated_index),
            make_gradient_timer(sg.nn.PerSnapshot(conv), x, edge_index),
        )


def compare_dynamic_weights():
    x, edge_index, _ = make_layer_inputs()
    edge_weight = torch.rand(*x.shape[:2], edge_index.size(1), device=DEVICE)
    for layer in sg.nn.GraphAttention(32, 8), sg.nn.MixHop(32, 32), sg.nn.DiffusionConv(32, 32):
        print_comparison(
            f"{type(layer).__name__} with dynamic weights, and with static weights",
            make_gradient_timer(layer.to(DEVICE), x, edge_index, edge_weight),
            make_gradient_timer(layer, x, edge_index, edge_weight[0, 0]),
        )


def compare_dcrnn(node_count=METR_LA_NODE_COUNT):
    """The reference has no decoder, so two stacks of two layers represent encoder and decoder."""
    graph = simulate_graph(node_count)
    edges = (graph.edge_index.to(DEVICE), graph.edge_weight.to(DEVICE))
    layer_class = sg.import_pygt().nn.recurrent.BatchedDCRNN
    layers = torch.nn.ModuleList(
        layer_class(in_channels, 64, K=3) for in_channels in (2, 64, 2, 64)
    )
    x = torch.randn(16, 12, node_count, 2, device=DEVICE)

    def forward():
        return sum(layers[index + 1](layers[index](x, *edges), *edges) for index in (0, 2))

    print_comparison(
        "DCRNN, batch 16",
        lambda: measure_reference_step(layers, forward, cpu_repeat_count=1),
        lambda: measure_fit_step(
            "dcrnn", node_count, batch_size=16, steps_per_epoch=1, preset="paper"
        ),
    )


def compare_astgcn(node_count=METR_LA_NODE_COUNT):
    reference = sg.import_pygt().nn.attention.ASTGCN(
        nb_block=2,
        in_channels=1,
        K=3,
        nb_chev_filter=64,
        nb_time_filter=64,
        time_strides=1,
        num_for_predict=12,
        len_input=12,
        num_of_vertices=node_count,
        normalization="sym",
    )
    x = torch.randn(64, node_count, 1, 12, device=DEVICE)
    edge_index = simulate_graph(node_count).edge_index.to(DEVICE)
    print_comparison(
        "ASTGCN",
        lambda: measure_reference_step(reference, lambda: reference(x, edge_index), 2),
        lambda: measure_fit_step("astgcn", node_count, steps_per_epoch=1, preset="paper"),
    )


class InputGCNConv(torch.nn.Module):
    """The linear map of `TGCN2`, which convolves the two input channels but not the state."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = sg.nn.PerSnapshot(GCNConv(2, out_channels))
        self.linear = torch.nn.Linear(in_channels - 2, out_channels, bias=False)

    def forward(self, x, edge_index, edge_weight):
        rows = x.transpose(0, 1)  # the cell's memory layout
        state_term = self.linear(rows[..., 2:]).transpose(0, 1)
        return self.conv(x[..., :2], edge_index, edge_weight) + state_term


def compare_recurrent_cells(batch_size=64, node_count=METR_LA_NODE_COUNT, hidden_channels=32):
    """Both references take a batch on one graph. Each pair of networks has the same equations."""
    graph = simulate_graph(node_count)
    edges = graph.edge_index.to(DEVICE), graph.edge_weight.to(DEVICE)
    x = torch.randn(batch_size, 12, node_count, 2, device=DEVICE)

    def compare_cell(reference, make_conv):
        rnn = sg.nn.GraphRNN(sg.nn.GraphGRUCell(make_conv, 2, hidden_channels))

        def run_reference():
            h = x.new_zeros(batch_size, node_count, hidden_channels)
            for snapshot in x.unbind(1):
                h = reference(snapshot, *edges, h)
            return h

        print_comparison(
            f"{type(reference).__name__}, batch {batch_size}",
            lambda: measure_reference_step(reference, run_reference, 3),
            lambda: measure_reference_step(rnn, lambda: sg.nn.latest(rnn(x, *edges)), 3),
        )

    recurrent = sg.import_pygt().nn.recurrent
    compare_cell(recurrent.GConvGRU(2, hidden_channels, K=3), functools.partial(ChebConv, K=3))
    compare_cell(recurrent.TGCN2(2, hidden_channels, batch_size), InputGCNConv)


BENCHMARKS = {
    "mtgnn": functools.partial(compare_mtgnn, METR_LA_NODE_COUNT),
    "mtgnn-large": functools.partial(compare_mtgnn, 2000 if USES_GPU else 883),
    "attention": compare_attention,
    "dcrnn": compare_dcrnn,
    "astgcn": compare_astgcn,
    "recurrent-cells": compare_recurrent_cells,
    "per-snapshot": compare_per_snapshot,
    "changing-weights": compare_dynamic_weights,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)

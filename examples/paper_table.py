"""Compare a custom network with two baselines on a PeMS dataset, and write the table of a paper.

Usage: python examples/paper_table.py PEMS04.npz distance.csv 2018-01-01
"""

import sys

import numpy as np
import torch

import stgraph as sg


class MyNet(torch.nn.Module):
    def __init__(self, spec, hidden=32):
        super().__init__()
        self.temporal = sg.nn.GatedInception(spec.in_channels, hidden, kernel_sizes=(spec.window,))
        self.spatial = sg.nn.GraphAttention(hidden, hidden // 4, heads=4)
        self.head = sg.nn.ForecastHead(spec, hidden, hidden)

    def forward(self, batch):
        h = self.temporal(batch.x)
        return self.head(h + self.spatial(h, batch.edge_index))


readings_path, distances_path, first_time = sys.argv[1:]
flow = np.load(readings_path)["data"][..., 0]
graph = sg.Graph.from_distances(distances_path)
signal = sg.read(flow, first_time=first_time, freq="5min", graph=graph, missing_value=0)
models = [MyNet, "agcrn", "staeformer"]
scores = sg.run_benchmark(signal, models, fractions=(0.6, 0.2), seeds=5)
table = scores.filter(regex="^(mae|rmse|mape|p_value)")
table.to_csv("table.csv")
print(table.round(3), *scores.error.dropna(), sep="\n")

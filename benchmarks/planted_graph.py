"""The fraction of a planted graph's edges that `TopKGraphLearner` recovers under plain Adam.

Each node's target is the mean of three random other nodes. A weighted mean over the learned edges
and a self-loop, as in `MixHop`, predicts it from white noise. An edge is recovered if the learner
returns it with a positive weight. With `k=20`, a random graph recovers `20 / node_count`.

Usage: python -m benchmarks.planted_graph [part ...]
"""

import functools
import statistics

import torch

import stgraph as sg
from benchmarks.timing import print_row, run_benchmarks

SOURCE_COUNT = 3
STEP_COUNT = 500
BATCH_SIZE = 32
SEED_COUNTS = {50: 10, 207: 10, 2000: 1}  # by the number of nodes


class AuthorsLearner(sg.nn.TopKGraphLearner):
    """The authors' initialization, and their ranking after the tanh, with noise to break ties."""

    def reset_parameters(self):
        for embedding, theta in (self.embedding1, self.theta1), (self.embedding2, self.theta2):
            torch.nn.init.normal_(embedding)
            theta.reset_parameters()

    def forward(self):
        first = (self.saturation * self.theta1(self.embedding1)).tanh()
        second = (self.saturation * self.theta2(self.embedding2)).tanh()
        adjacency = (self.saturation * (first @ second.T - second @ first.T)).tanh().relu()
        source = (adjacency.detach() + 0.01 * torch.rand_like(adjacency)).topk(self.k).indices
        target = torch.arange(self.num_nodes)[:, None].expand_as(source)
        return torch.stack([source, target]).flatten(1), adjacency.gather(1, source).flatten()


def get_sources(learner):
    """Return the source nodes and the edge weights, each `[node, k]`."""
    edge_index, edge_weight = learner()
    return edge_index[0].view(learner.num_nodes, -1), edge_weight.view(learner.num_nodes, -1)


def measure_recovery(learner_class, node_count, lr, seed):
    torch.manual_seed(seed)
    offsets = 1 + torch.rand(node_count, node_count - 1).topk(SOURCE_COUNT).indices
    planted_sources = (torch.arange(node_count)[:, None] + offsets) % node_count
    learner = learner_class(node_count)
    optimizer = torch.optim.Adam(learner.parameters(), lr)
    for _ in range(STEP_COUNT):
        x = torch.randn(node_count, BATCH_SIZE)
        sources, weights = get_sources(learner)
        weighted_sum = x + (weights[..., None] * x[sources]).sum(1)
        prediction = weighted_sum / (1 + weights.sum(1, keepdim=True))
        optimizer.zero_grad()
        (prediction - x[planted_sources].mean(1)).square().mean().backward()
        optimizer.step()
    sources, weights = get_sources(learner.eval())
    is_match = (sources[:, None] == planted_sources[..., None]) & (weights[:, None] > 0)
    return is_match.any(2).float().mean().item()


def format_fractions(fractions):
    deviation = f" ± {100 * statistics.stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{statistics.mean(fractions):.1%}{deviation}"


def compare_learners(node_count):
    print_row("Nodes", "Learning rate", "The authors' learner", "TopKGraphLearner")
    seeds = range(SEED_COUNTS[node_count])
    for lr in 1e-3, 1e-2:
        results = [
            [measure_recovery(learner_class, node_count, lr, seed) for seed in seeds]
            for learner_class in (AuthorsLearner, sg.nn.TopKGraphLearner)
        ]
        print_row(node_count, lr, *map(format_fractions, results))


if __name__ == "__main__":
    run_benchmarks(
        {str(count): functools.partial(compare_learners, count) for count in SEED_COUNTS}
    )

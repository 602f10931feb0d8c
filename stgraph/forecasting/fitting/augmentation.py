"""History dropout and node sampling, which vary the training windows."""

from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.windows.memmap_dataset import AnyWindowDataset
from stgraph.data.windows.window import Layout
from stgraph.data.windows.window_dataset import HistoryMask
from stgraph.training.batch_size import choose_sampled_series_count

# One in this many windows loses its earlier history, and one in this many its latest readings.
_SHORT_HISTORY_MODULUS = 10
_OUTAGE_MODULUS = 32
# Outages have this many lengths, evenly spaced on a log scale.
_OUTAGE_LENGTH_COUNT = 16
_MAX_OUTAGE_STEPS = 64
_HASH_FACTOR = 2654435761  # Knuth's multiplicative hash
_WEAK_HASH_BITS = 12  # the low bits, which follow those of the origin
_SELECTION_BITS = 6  # the next bits, which select the windows and so cannot also set the lengths
_SAMPLED_NODE_COUNT = 14  # enough to estimate network-wide statistics
_MIN_NODE_STRIDE = 4  # a second pass through the transforms must bring this many times the origins


def make_history_dropout(dataset: AnyWindowDataset, origins: Tensor) -> HistoryMask:
    """Hide the earlier history of some windows, and the latest readings of others.

    The mask is a hash of the origin, so it does not depend on how a batch is split.
    """
    hashes = (origins * _HASH_FACTOR) >> _WEAK_HASH_BITS
    is_short = hashes % _SHORT_HISTORY_MODULUS == 0
    has_outage = hashes % _OUTAGE_MODULUS == 1
    exponent = (hashes >> _SELECTION_BITS) % _OUTAGE_LENGTH_COUNT / (_OUTAGE_LENGTH_COUNT - 1)
    outage_steps = (_MAX_OUTAGE_STEPS**exponent).long().where(has_outage, 0)
    lookback = torch.full_like(origins, dataset.lookback)
    visible_steps = lookback.masked_fill(is_short, dataset.layout.window)
    return HistoryMask(visible_steps, outage_steps.minimum(origins))


class NodeSampler(NamedTuple):
    """Samples windows of a few nodes at many origins, on which the transforms' parameters train.

    A batch of a large graph holds few origins, and parameters that all nodes share learn much more
    from the same number of series at different times.

    Attributes:
        origins: The origins to sample from.
        origins_per_window: Sampled origins for each full window of the batch.
        node_stride: A sample holds one node in this many.
    """

    origins: Tensor
    origins_per_window: float
    node_stride: int

    def sample_windows(self, window_count: int) -> tuple[Tensor, slice]:
        """Return the origins and the nodes that accompany `window_count` full windows."""
        origin_count = max(1, round(self.origins_per_window * window_count))
        indices = torch.randint(len(self.origins), (origin_count,))
        first_node = int(torch.randint(self.node_stride, ()))
        return self.origins[indices], slice(first_node, None, self.node_stride)


def make_node_sampler(batch_size: int, origins: Tensor, layout: Layout) -> NodeSampler | None:
    """Return a sampler, or `None` for a small graph and on a GPU, whose batches are large."""
    node_stride = layout.nodes // _SAMPLED_NODE_COUNT
    if node_stride < _MIN_NODE_STRIDE or origins.is_cuda:
        return None
    series_count = choose_sampled_series_count(layout.reach, batch_size * layout.nodes)
    return NodeSampler(origins, series_count * node_stride / layout.nodes / batch_size, node_stride)

"""Selection and sampling of the origins that a fit learns from."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from stgraph.data.windows.memmap_dataset import AnyWindowDataset
from stgraph.forecasting.model.forecast_model import split_origins
from stgraph.transforms.base import Example, ExampleSampler

_MIN_EXAMPLE_WINDOWS = 8


def find_origins(
    dataset: AnyWindowDataset, span: range, node_mask: Tensor, steps: Sequence[int]
) -> Tensor:
    """Return the origins whose horizons lie in `span` and hold a reading of the masked nodes.

    Origins whose windows hold no reading at all are dropped, unless all are such.
    """
    window = dataset.layout.window
    stop = span.stop - dataset.layout.reach
    start = max(max(span.start, min(window, stop)) - 1, 0)
    origins = torch.arange(start, max(stop, start))
    origins = origins[count_targets(dataset, node_mask, steps)[origins] > 0]
    cumulative_counts = pad(
        dataset.count_observed(torch.ones_like(node_mask)).cumsum(0), (window, 0)
    )
    has_history = cumulative_counts[origins + window] > cumulative_counts[origins]
    return origins[has_history] if has_history.any() else origins


def count_targets(dataset: AnyWindowDataset, node_mask: Tensor, steps: Sequence[int]) -> Tensor:
    """Return, for each origin, the number of readings of the masked nodes at `steps` ahead."""
    counts = dataset.count_observed(node_mask)
    return sum((counts.roll(-step) for step in steps), torch.zeros_like(counts))


def subsample_origins(origins: Tensor, max_count: int) -> Tensor:
    """Return a fixed random subset, in order. Even spacing could alias with the daily cycle."""
    order = torch.randperm(len(origins), generator=torch.Generator().manual_seed(0))
    return origins[order[:max_count].sort().values.to(origins.device)]


def make_example_sampler(dataset: AnyWindowDataset, origins: Tensor) -> ExampleSampler:
    """Return a function that yields windows at `origins` with their targets, in data units."""

    def iter_examples(series_count: int) -> Iterator[Example]:
        window_count = max(math.ceil(series_count / dataset.layout.series), _MIN_EXAMPLE_WINDOWS)
        for batch in split_origins(subsample_origins(origins, window_count), dataset.layout):
            y, observed_mask = dataset.get_targets(batch)
            yield Example(dataset.get_windows(batch), y.masked_fill(~observed_mask, torch.nan))

    return iter_examples

"""The arguments of a network's constructor, of its `forward` and of its `estimate`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spec:
    """The sizes of the data, which a network's constructor receives.

    Attributes:
        num_nodes: The number of nodes.
        in_channels: The number of channels of `Batch.x`. The first `out_channels` of them are the
            readings, in the pipeline's units.
        known_channels: The number of channels of `Batch.known`.
        out_channels: The number of target variables.
        window: The number of input steps.
        horizon: The number of output steps.
        steps: The lead times of the output steps, if they are not 1 to `horizon`. See `ahead`.
        steps_per_day: The number of values that `Batch.time_of_day` can take.
        shared_channels: The number of trailing channels of `Batch.x` that are equal for all nodes.
        shared_known: The same for `Batch.known`.
        cells: `[node, 2]`, the row and the column of each node, if the nodes form a grid.
        leads: `[node, k]`, for each node, the nodes whose changes best predicted its own in the
            training data.
        importance: `[node, target]`, the weight of each series in the default loss.
        channels: The name of each channel of `Batch.x`.
        static_channels: The number of features in `Batch.static`.
        edge_channels: The number of features in `Batch.edge_attr`.
        rest_day: The value of `Batch.day_of_week` on the last day of the country's weekend.
        neighbors: `[node, 16]`, for each node, the other ends of its strongest edges in the fitted
            graph, in either direction. A row is padded with the node itself.

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> spec.ahead
        (1, 2, 3)
    """

    num_nodes: int
    in_channels: int
    known_channels: int
    out_channels: int
    window: int
    horizon: int
    steps: tuple[int, ...] = ()
    steps_per_day: int = 1
    shared_channels: int = 0
    shared_known: int = 0
    cells: Tensor | None = field(default=None, repr=False)
    leads: Tensor | None = field(default=None, repr=False)
    importance: Tensor | None = field(default=None, repr=False)
    channels: tuple[str, ...] = ()
    static_channels: int = 0
    edge_channels: int = 0
    rest_day: int = 6
    neighbors: Tensor | None = field(default=None, repr=False)

    @property
    def ahead(self) -> tuple[int, ...]:
        """The lead time of each output step, in steps after the origin."""
        return self.steps or tuple(range(1, self.horizon + 1))


class Batch(NamedTuple):
    """The input of a network. It never contains a future value of a target.

    Attributes:
        x: `[batch, window, node, in_channels]`, in the pipeline's units, with missing values filled.
        known: `[batch, horizon, node, known_channels]`, the covariates that are known in advance.
        time_of_day: `[batch, window + horizon]`, the step of the local day. For weekly and longer
            steps it is the step of the year.
        day_of_week: `[batch, window + horizon]`, where Monday is 0.
        holiday: `[batch, window + horizon]`, 1 on public holidays.
        edge_index: `[2, edge]`, the sources and the targets, for the whole batch. It is empty without
            a graph.
        edge_weight: `[edge]`. For a dynamic graph it is `[batch, window, edge]`, and 0 at the steps
            at which an edge does not exist.
        edge_attr: `[edge, edge_channels]`, the other columns of the edge table, scaled.
        static: `[node, static_channels]`, the static node features, scaled.

    Examples:
        >>> signal = sg.simulate(sensors=4, days=7, freq="h")
        >>> model = sg.Forecaster("last", window=6, horizon=3).fit(signal, validation=0, progress=False)
        >>> model.batch(signal, count=2).x.shape[:3]
        torch.Size([2, 6, 4])
    """

    x: Tensor
    known: Tensor
    time_of_day: Tensor
    day_of_week: Tensor
    holiday: Tensor
    edge_index: Tensor
    edge_weight: Tensor
    edge_attr: Tensor = torch.zeros(0, 0)
    static: Tensor = torch.zeros(0, 0)

    @property
    def window_fields(self) -> list[str]:
        """The names of the fields whose first axis is the batch."""
        names = ["x", "known", "time_of_day", "day_of_week", "holiday"]
        return [*names, "edge_weight"] if self.edge_weight.dim() > 1 else names


class History(NamedTuple):
    """The training data, for a network that is fitted by `estimate(history)`, without gradients.

    Attributes:
        values: `[time, node, target]`, scaled, with NaN where missing.
        time_of_day: `[time]`.
        day_of_week: `[time]`.
        examples: `examples(count)` samples at most `count` windows, as `(batch, y, mask)`.
        late: `late()` returns whether the time limit of the fit is nearly reached.
        batches: `batches(count)` yields the same as `examples`, in small batches and in time order.

    Examples:
        >>> class Median(torch.nn.Module):
        ...     def __init__(self, spec: sg.Spec):
        ...         super().__init__()
        ...         shape = spec.horizon, spec.num_nodes, spec.out_channels
        ...         self.register_buffer("median", torch.zeros(shape))
        ...
        ...     def estimate(self, history: sg.nn.History):
        ...         self.median[:] = history.values.nanmedian(0).values
        ...
        ...     def forward(self, batch: sg.Batch):
        ...         return self.median.expand(len(batch.x), -1, -1, -1)
    """

    values: Tensor
    time_of_day: Tensor
    day_of_week: Tensor
    examples: Callable[[int], tuple[Batch, Tensor, Tensor]]
    late: Callable[[], bool]
    batches: Callable[[int], Iterator[tuple[Batch, Tensor, Tensor]]]

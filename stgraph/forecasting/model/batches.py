"""Conversion of transformed windows to a network's `Batch`."""

from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.days_off import SUNDAY
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.nn import Batch


class ChannelSpec(NamedTuple):
    """The fields of `Spec` that depend on the pipeline's output."""

    channels: tuple[str, ...]
    known_channels: int
    shared_channels: int
    shared_known: int
    static_channels: int
    edge_channels: int
    rest_day: int = SUNDAY


def make_batch(window: Window, input_step_count: int, steps: Tensor) -> Batch:
    """Take the last `input_step_count` steps of `window`, and the known inputs at `steps` ahead."""
    assert window.topology is not None
    groups = _sort_channels(window)
    node_count = window.readings.size(2)
    start = window.context - input_step_count
    future_indices = steps - 1
    past = [window.readings, *(group.past for group in groups if group.past is not None)]
    known = [
        group.future.index_select(1, future_indices) for group in groups if group.future is not None
    ]
    no_channels = window.readings.new_zeros(len(window.readings), len(steps), 1, 0)

    def select_steps(values: Tensor) -> Tensor:
        future = values.index_select(1, future_indices + window.context)
        return torch.cat([values[:, start : window.context], future], dim=1)

    return Batch(
        x=_concatenate_channels([values[:, start:] for values in past], node_count),
        known=_concatenate_channels(known or [no_channels], node_count),
        time_of_day=select_steps(window.calendar.slot),
        day_of_week=select_steps(window.calendar.weekday),
        holiday=select_steps(window.calendar.holiday),
        **window.topology.fields,
    )


def describe_channels(window: Window, layout: Layout) -> ChannelSpec:
    """Return the channel names and counts of the batches that `make_batch` makes of `window`."""
    assert window.topology is not None
    past = [group for group in _sort_channels(window) if group.past is not None]
    known = [group for group in _sort_channels(window) if group.future is not None]
    return ChannelSpec(
        channels=(*layout.variables, *(name for group in past for name in group.names)),
        known_channels=sum(len(group.names) for group in known),
        shared_channels=sum(len(group.names) for group in past if group.shared),
        shared_known=sum(len(group.names) for group in known if group.shared),
        static_channels=window.topology.static.size(1),
        edge_channels=window.topology.edge_attr.size(1),
        rest_day=int(window.calendar.weekday[0, 0] + 6 - window.calendar.workweek_day[0, 0]) % 7,
    )


def _sort_channels(window: Window) -> list[Channels]:
    """Put the channels that all nodes share last."""
    groups = window.inputs + window.channels
    return sorted(groups, key=lambda group: (group.shared, group.future is not None))


def _concatenate_channels(tensors: list[Tensor], node_count: int) -> Tensor:
    return torch.cat([x.nan_to_num().expand(-1, -1, node_count, -1) for x in tensors], dim=3)

"""Derivation of `Layout` and `Spec`, so that each size is stored once."""

import torch
from torch import Tensor

from stgraph.data.calendar import count_slots
from stgraph.data.windows.periods import Period
from stgraph.data.windows.window import Layout
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.model.batches import ChannelSpec
from stgraph.forecasting.model.graph_alignment import list_neighbors
from stgraph.forecasting.model.schema import Schema
from stgraph.nn import Spec


def build_layout(
    config: ModelConfig,
    schema: Schema,
    *,
    window: int,
    context: int,
    recent: int,
    years: int,
    periods: tuple[Period, ...],
) -> Layout:
    """Complete the window sizes that a fit chose with those that `config` and `schema` imply."""
    return Layout(
        nodes=len(schema.nodes),
        variables=tuple(schema.variables),
        window=window,
        context=context,
        recent=recent,
        reach=config.max_horizon,
        slots=count_slots(schema.freq),
        years=years,
        periods=periods,
    )


def build_spec(
    config: ModelConfig,
    schema: Schema,
    layout: Layout,
    channel_spec: ChannelSpec,
    leading_node_index: Tensor | None,
    importance: Tensor | None,
) -> Spec:
    """Return the argument of the network's constructor."""
    return Spec(
        num_nodes=layout.nodes,
        in_channels=len(channel_spec.channels),
        out_channels=len(layout.variables),
        window=layout.window,
        horizon=len(config.steps),
        steps=config.steps,
        steps_per_day=layout.slots,
        cells=None if schema.grid is None else torch.tensor(schema.grid),
        leads=leading_node_index,
        importance=importance,
        neighbors=list_neighbors(schema.graph),
        **channel_spec._asdict(),
    )

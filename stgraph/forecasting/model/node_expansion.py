"""Adaptation of a fitted model to a signal with other sensors, without training."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import nn

from stgraph.data.graph import Graph, ImpliedGraph
from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, SchemaMismatchError, warn_user
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.graph_alignment import list_neighbors, replace_incident_edges
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.state_transfer import pad_axis, transfer_model, transfer_pipeline
from stgraph.nn import OnGrid, Spec
from stgraph.utils.devices import use_seed
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices


def adapt_model(
    model: ForecastModel, signal: Signal, required_sensors: Sequence[str]
) -> ForecastModel:
    """Return a model that forecasts the sensors of `signal`, and `required_sensors` even if absent."""
    if model.schema.find_unseen_sensors(signal) and not model.config.target_sensors:
        model = _add_unseen_sensors(model, signal)
    schema = model.schema
    is_present = schema.find_columns(signal)[find_indices(schema.targets, schema.nodes)] >= 0
    if is_present.all() or signal.options.absent_is_zero:
        return model
    if not is_present.any():
        raise SchemaMismatchError(
            f"The model forecasts {format_names(schema.targets)}, but the data has only "
            f"{format_names(signal.sensors)}."
        )
    keep_mask = is_present | (find_indices(schema.targets, required_sensors) >= 0)
    return model.with_targets([name for name, keep in zip(schema.targets, keep_mask) if keep])


def extend_schema(schema: Schema, signal: Signal) -> Schema:
    """Append the unseen sensors of `signal` as nodes and targets, with average static features."""
    unseen_sensors = schema.find_unseen_sensors(signal)
    nodes = schema.nodes + unseen_sensors
    columns = find_indices(unseen_sensors, signal.sensors)
    static = schema.static.reindex(pd.RangeIndex(len(nodes)))
    text_columns = [name for name, column in schema.static.items() if column.dtype.kind != "f"]

    def extend_positions(old: np.ndarray | None, new: np.ndarray | None) -> np.ndarray | None:
        if old is None or not unseen_sensors:
            return old
        return None if new is None else np.vstack([old, new[columns]])

    return dataclasses.replace(
        schema,
        sensors=schema.sensors + unseen_sensors,
        nodes=nodes,
        targets=schema.targets + unseen_sensors,
        graph=_add_implied_edges(schema.graph.select(nodes), signal.graph, len(schema.nodes)),
        grid=extend_positions(schema.grid, signal.grid),
        coordinates=extend_positions(schema.coordinates, signal.coordinates),
        static=static.fillna(dict.fromkeys(text_columns, "")),
    )


def _add_unseen_sensors(model: ForecastModel, signal: Signal) -> ForecastModel:
    unseen_names = format_names(model.schema.find_unseen_sensors(signal))
    expanded_model = _expand_model(model, extend_schema(model.schema, signal))
    if expanded_model is None:
        raise SchemaMismatchError(
            f"The data has the sensors {unseen_names}, which this {model.config.name} has never "
            "seen, and it needs parameters or statistics for each. Call update to add them, or "
            "remove them from the data."
        )
    absent_sensors = np.array(model.schema.nodes)[model.schema.find_columns(signal) < 0]
    if len(absent_sensors) and not signal.options.absent_is_zero:
        warn_user(
            f"The data lacks the fitted sensors {format_names(absent_sensors)}, and has "
            f"{unseen_names}, which are forecast as new ones. Check that none is misspelled.",
            DataWarning,
        )
    return expanded_model


def _expand_model(model: ForecastModel, schema: Schema) -> ForecastModel | None:
    """Return a copy with the additional nodes of `schema`, or `None` if those need training."""
    transforms = model.pipeline.transforms
    if (
        model.has_fixed_pipeline
        or issubclass(model.config.network_class, OnGrid)
        or not all(transform.takes_unseen_sensors for transform in transforms)
    ):
        return None
    layout = dataclasses.replace(model.layout, nodes=len(schema.nodes))
    with use_seed(0, model.device):
        pipeline = Pipeline(transforms, layout)
        expanded = ForecastModel(model.config, schema, pipeline, _expand_spec(model.spec, schema))
    has_node_parameters = _get_shapes(expanded.strategy) != _get_shapes(model.strategy)
    if has_node_parameters and not model.config.tags.takes_unseen_sensors:
        return None
    transfer_pipeline(model.pipeline, pipeline)
    return expanded.to(model.device).eval() if transfer_model(model, expanded) else None


def _get_shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _expand_spec(spec: Spec, schema: Schema) -> Spec:
    """A new node has no known leading nodes, so it is its own."""
    node_count = len(schema.nodes)
    leading_node_index = spec.leads
    if leading_node_index is not None:
        new_nodes = torch.arange(spec.num_nodes, node_count)[:, None]
        self_index = new_nodes.expand(-1, leading_node_index.size(1))
        leading_node_index = torch.cat([leading_node_index, self_index])
    return dataclasses.replace(
        spec,
        num_nodes=node_count,
        leads=leading_node_index,
        neighbors=list_neighbors(schema.graph),
        importance=None if spec.importance is None else pad_axis(spec.importance, 0, node_count),
        cells=None if schema.grid is None else torch.tensor(schema.grid),
    )


def _add_implied_edges(graph: Graph, signal_graph: Graph | None, fitted_node_count: int) -> Graph:
    """Connect the new nodes as their coordinates or grid cells imply."""
    if not (graph.num_edges and isinstance(signal_graph, ImpliedGraph)):
        return graph
    new_node_mask = torch.arange(graph.num_nodes) >= fitted_node_count
    return replace_incident_edges(graph, signal_graph.select(graph.sensors), new_node_mask)

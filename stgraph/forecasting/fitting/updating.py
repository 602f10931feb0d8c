"""`Forecaster.update`: validation of the new data, and then a fit with a warm start."""

import dataclasses

import numpy as np
import torch

from stgraph.data.graph import Graph
from stgraph.data.quality.mask import QualityMask
from stgraph.data.signal import Signal
from stgraph.exceptions import FitWarning, InsufficientDataError, warn_user
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.fitting.covariate_updating import update_covariates
from stgraph.forecasting.fitting.new_sensors import drop_misspelled_sensors
from stgraph.forecasting.fitting.procedure import fit_model
from stgraph.forecasting.fitting.screening import screen_readings
from stgraph.forecasting.fitting.warm_start import count_learned_steps, get_data_record
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.graph_alignment import (
    replace_incident_edges,
    select_edge_features,
    select_graph,
    select_static_features,
)
from stgraph.forecasting.model.node_expansion import extend_schema
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.time_bins import to_ticks
from stgraph.utils.identifiers import find_indices


def update_model(model: ForecastModel, signal: Signal, options: FitOptions) -> ForecastModel:
    """Return a model that has also learned `signal`. `model` is never modified."""
    schema = model.schema
    if not model.config.target_sensors:
        signal = drop_misspelled_sensors(model, signal)
        schema = extend_schema(schema, signal)
    signal = _drop_empty_ends(
        QualityMask(_complete_signal(schema, signal)).mask_signal(stuck=False)
    )
    _check_end(model, signal)
    if model.has_fixed_pipeline or not model.is_trainable:
        _check_cold_start(model, signal)

    columns = schema.find_columns(signal)
    screened_signal = screen_readings(get_data_record(model), signal, columns)
    if screened_signal is not signal:
        if np.isnan(screened_signal.values[count_learned_steps(model, signal) :]).all():
            return model
        signal = _drop_empty_ends(screened_signal)
    signal = update_covariates(model, signal)

    if not model.has_fixed_pipeline:
        return fit_model(model.config, signal, options, model, keep_on_interrupt=False)
    signal = signal.select([signal.sensors[column] for column in np.sort(columns)])
    return fit_model(model.config, signal, options, keep_on_interrupt=False)


def _complete_signal(schema: Schema, signal: Signal) -> Signal:
    """Align `signal`, and add the options, edges, positions and features that only `schema` has."""
    absent_mask = torch.from_numpy(schema.find_columns(signal) < 0)
    signal, _ = align_signal(schema, signal)
    graph = select_graph(schema, signal)
    edge_columns = select_edge_features(schema, graph)[list(schema.edge_features)]
    graph = Graph(
        schema.nodes,
        graph.edge_index,
        graph.edge_weight,
        edge_columns=edge_columns if edge_columns.shape[1] else None,
        times=graph.times,
    )
    graph = replace_incident_edges(graph, schema.graph, absent_mask)
    node_indices = find_indices(signal.sensors, schema.nodes)
    return dataclasses.replace(
        signal,
        options=schema.read_options,
        graph=graph.select(signal.sensors) if graph.num_edges else None,
        grid=None if schema.grid is None else schema.grid[node_indices],
        coordinates=None if schema.coordinates is None else schema.coordinates[node_indices],
        static=select_static_features(schema, signal)[list(schema.static)].iloc[node_indices],
    )


def _check_end(model: ForecastModel, signal: Signal) -> None:
    """Reject an outdated table, which ends among the learned readings or before them."""
    last_tick = to_ticks(signal.times)[-1]
    if last_tick < get_data_record(model).find_span_end(last_tick):
        raise InsufficientDataError(
            f"The data ends at {signal.times[-1]}, but the model has learned up to "
            f"{model.schema.times[-1]}. Pass the latest rows to update too, or call fit. In a "
            "table without timestamps, rows are counted from its first."
        )


def _check_cold_start(model: ForecastModel, signal: Signal) -> None:
    """A fit from scratch must not silently lose the history that `model` had learned."""
    reason = "has no trained weights"
    if model.has_fixed_pipeline:
        reason = "is from a file of an earlier format"
    stop_tick = to_ticks(signal.times)[-1] + 1
    step_count = get_data_record(model).count_steps_before(stop_tick, signal.freq)
    step_count = min(step_count, len(model.schema.times))
    if len(signal) < step_count:
        raise InsufficientDataError(
            f"This {model.config.name} {reason}, so update fits it from scratch. It had "
            f"{step_count:,} steps, and the data has only {len(signal):,}. Pass the earlier rows "
            "too, or call fit."
        )
    if model.is_trainable:
        warn_user(f"This model {reason}, so it is fitted from scratch.", FitWarning)


def _drop_empty_ends(signal: Signal) -> Signal:
    """Return the steps from the first reading to the last."""

    def find_observed_step(steps: range) -> int | None:
        return next((step for step in steps if not np.isnan(signal.values[step]).all()), None)

    first_step = find_observed_step(range(len(signal)))
    last_step = find_observed_step(range(len(signal))[::-1])
    if first_step is None or last_step is None:
        raise InsufficientDataError("The data has no reading, so update has nothing to learn.")
    return signal[first_step : last_step + 1]

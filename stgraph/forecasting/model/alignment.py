"""Alignment of a signal with the schema of a fitted model."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.data.signal import Signal
from stgraph.exceptions import InsufficientDataError, SchemaMismatchError
from stgraph.forecasting.model.covariate_alignment import align_covariate, mask_missing_markers
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.time_alignment import align_time_zone, check_frequency
from stgraph.io.tables.cells import find_column
from stgraph.utils.formatting import format_names


def align_signal(schema: Schema, signal: Signal) -> tuple[Signal, np.ndarray]:
    """Give `signal` the variables, clock, covariates and country of `schema`.

    Returns:
        The aligned signal, with an empty column appended for each node that it lacked, and the
        column index of each node.
    """
    if not len(signal):
        raise InsufficientDataError("The signal has no steps.")
    # The signal may have been read without the model's missing_value.
    markers = set(schema.read_options.missing_value) - set(signal.options.missing_value)
    values = mask_missing_markers(_select_variables(schema, signal), markers)
    check_frequency(schema, signal)
    signal = dataclasses.replace(
        signal,
        values=values,
        variables=schema.variables,
        times=align_time_zone(schema, signal),
        freq=schema.freq,
    )
    signal = _append_absent_nodes(schema, signal)
    signal = dataclasses.replace(
        signal,
        inputs=tuple(align_covariate(schema, item, signal, markers) for item in schema.covariates),
        options=dataclasses.replace(signal.options, country=schema.read_options.country),
    )
    return signal, schema.find_columns(signal)


def _select_variables(schema: Schema, signal: Signal) -> np.ndarray:
    if signal.variables == schema.variables:
        return signal.values
    names = [find_column(signal.variables, name) for name in schema.variables]
    if all(names):
        return signal.values[:, :, [signal.variables.index(name) for name in names if name]]
    # A wide table does not name its single variable.
    if len(names) == len(signal.variables) == 1 and "value" in schema.variables + signal.variables:
        return signal.values
    raise SchemaMismatchError(
        f"The model forecasts {format_names(schema.variables)}, but the data holds "
        f"{format_names(signal.variables)}."
    )


def _append_absent_nodes(schema: Schema, signal: Signal) -> Signal:
    """Their readings are missing, or 0 with `absent="zero"`."""
    absent_indices = np.flatnonzero(schema.find_columns(signal) < 0)
    if not len(absent_indices):
        return signal
    sensors = signal.sensors + [schema.nodes[index] for index in absent_indices]
    fill_value = 0 if signal.options.absent_is_zero else np.nan
    padding = (0, 0), (0, len(absent_indices)), (0, 0)
    static = signal.static
    if static is not None:
        absent_static = schema.static.iloc[absent_indices].reindex(columns=static.columns)
        static = pd.concat([static, absent_static], ignore_index=True)
    return dataclasses.replace(
        signal,
        values=np.pad(signal.values, padding, constant_values=fill_value),
        sensors=sensors,
        inputs=tuple(
            covariate.reindex_sensors(signal.sensors, sensors)
            if covariate.values.shape[1] > 1
            else covariate
            for covariate in signal.inputs
        ),
        graph=signal.graph and signal.graph.select(sensors),
        grid=None,
        coordinates=None,
        static=static,
    )

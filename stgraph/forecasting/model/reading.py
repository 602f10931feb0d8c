"""Reading of new data with the options of the fitted data."""

import dataclasses
from typing import Any

import numpy as np

from stgraph.data.quality.hidden_readings import restore_hidden_readings
from stgraph.data.signal import Signal, as_signal
from stgraph.data.spatial_fields import read_spatial_fields
from stgraph.exceptions import SchemaMismatchError, SingleTimestampError
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.time_alignment import check_row_spacing, has_ambiguous_offset
from stgraph.io.options import ReadOptions
from stgraph.io.tables.readings import read_readings
from stgraph.io.timestamps.time_zones import get_zone_name
from stgraph.utils.identifiers import find_indices

_SPATIAL_OPTIONS = "graph", "grid", "coordinates", "static"
_POSITION_TOLERANCE = 1e-5  # degrees; about a meter


def read_signal(schema: Schema, data: Any, overrides: dict[str, Any]) -> Signal:
    """Read a table with the fitted options and `overrides`. A Signal accepts only `graph`."""
    if not isinstance(data, Signal):
        return _read_table(schema, data, dict(overrides))
    overrides = dict(overrides)
    if (graph := overrides.pop("graph", None)) is not None:
        _check_overrides(schema, {"graph": graph})
        data = data.with_graph(graph)
    if schema.read_options.stuck == "missing":
        data = dataclasses.replace(data, options=dataclasses.replace(data.options, stuck="missing"))
    return restore_hidden_readings(as_signal(data, overrides))


def _read_table(schema: Schema, data: Any, overrides: dict[str, Any]) -> Signal:
    _check_overrides(schema, overrides)
    covariates = overrides.pop("covariates", None)
    spatial_options = {name: overrides.pop(name, None) for name in _SPATIAL_OPTIONS}
    # Row numbers and the first row's time applied only to the fitted table.
    keywords = schema.read_options.to_dict() | {"first_time": None, "skip_rows": ()}
    keywords["tz"] = None if has_ambiguous_offset(schema) else get_zone_name(schema.times)
    if overrides.get("first_time") or schema.read_options.absent == "zero":
        keywords["freq"] = schema.freq
    keywords |= overrides

    def read_fields(**extra_keywords: Any) -> dict[str, Any]:
        options = ReadOptions.of(**keywords | extra_keywords)
        return read_readings(data, covariates, options, require_all=False)[0]

    try:
        fields = read_fields()
    except SingleTimestampError:
        fields = read_fields(freq=schema.freq)
    spatial_fields = read_spatial_fields(fields["sensors"], **spatial_options)
    signal = Signal(**fields, **spatial_fields)
    _check_positions(schema, signal)
    if keywords["freq"] and not overrides.get("freq") and not overrides.get("first_time"):
        check_row_spacing(signal)
    return signal


def _check_overrides(schema: Schema, overrides: dict[str, Any]) -> None:
    """Reject another country, and kinds of data that the model has no parameters for."""
    country = overrides.get("country")
    fitted_country = schema.read_options.country
    if country is not None and country.upper() != (fitted_country or "").upper():
        raise SchemaMismatchError(
            f"The model was fitted with country={fitted_country!r}. To use country={country!r}, "
            "fit again."
        )
    if overrides.get("static") is not None and not schema.static.shape[1]:
        raise SchemaMismatchError("The model was fitted without static=. To use it, fit again.")
    if overrides.get("graph") is not None and not schema.graph.num_edges:
        graph = read_spatial_fields(schema.sensors, overrides["graph"])["graph"]
        if graph.select(schema.nodes).num_edges:
            raise SchemaMismatchError("The model was fitted without graph=. To use it, fit again.")


def _check_positions(schema: Schema, signal: Signal) -> None:
    """Accept positions for new sensors, but reject moved positions of fitted ones."""
    columns = find_indices(schema.nodes, signal.sensors)
    is_present = columns >= 0
    for name in "grid", "coordinates":
        fitted_positions = getattr(schema, name)
        positions = getattr(signal, name)
        if positions is None or (fitted_positions is None and schema.graph.num_edges):
            continue
        if fitted_positions is None or _has_moved(
            fitted_positions[is_present], positions[columns[is_present]]
        ):
            raise SchemaMismatchError(
                f"{name}= differs from what the model was fitted with. Omit it, or fit again."
            )


def _has_moved(old_positions: np.ndarray, new_positions: np.ndarray) -> bool:
    """Compare relative positions, because coordinates in meters are centered when read."""
    old_offsets = old_positions - old_positions[:1]
    new_offsets = new_positions - new_positions[:1]
    return not np.allclose(new_offsets, old_offsets, rtol=0, atol=_POSITION_TOLERANCE)

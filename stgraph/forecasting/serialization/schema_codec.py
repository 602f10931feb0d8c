"""The `schema` section of a model file."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.features import select_usable_features
from stgraph.data.graph import Graph
from stgraph.exceptions import SizeLimitError
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.serialization.covariate_codec import decode_covariate, encode_covariate
from stgraph.io.options import ReadOptions
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.timestamps.time_zones import get_zone_name
from stgraph.utils import time_grid
from stgraph.utils.tensor_file import Metadata, Tensors
from stgraph.utils.validation import check_positive_int

_MAX_YEARS = 10_000

# These keys are the public keywords of `read`.
_READ_OPTION_KEYS = (
    "sep",
    "decimal",
    "encoding",
    "header",
    "sheet",
    "key",
    "time",
    "sensor",
    "targets",
    "past",
    "known",
    "freq",
    "first_time",
    "tz",
    "country",
    "missing_value",
    "absent",
    "stuck",
    "dayfirst",
    "time_format",
    "columns",
    "skip_rows",
    "duplicates",
)


def encode_schema(schema: Schema) -> tuple[Metadata, Tensors]:
    """Return the JSON record and the tensors of `schema`."""
    has_timestamps = isinstance(schema.times, pd.DatetimeIndex)
    options = schema.read_options
    covariates = [encode_covariate(item, index) for index, item in enumerate(schema.covariates)]
    event_names = [item.name for item in schema.covariates if item.is_event]
    record: Metadata = {
        "sensors": schema.sensors,
        "nodes": schema.nodes,
        "targets": schema.targets,
        "variables": schema.variables,
        "start_time": schema.times[0].isoformat() if has_timestamps else int(schema.times[0]),
        "time_zone": get_zone_name(schema.times),
        "step_count": len(schema.times),
        "freq": time_grid.format_freq(schema.freq),
        "read_options": {key: getattr(options, key) for key in _READ_OPTION_KEYS},
        "readings_format": _encode_format(options.inferred, event_names),
        "covariates_format": _encode_format(options.inferred_for_covariates, event_names),
        "covariates": [covariate_record for covariate_record, _ in covariates],
    }
    arrays = {"grid": schema.grid, "coordinates": schema.coordinates}
    if (graph_times := schema.graph.times) is not None:
        record["graph_time_zone"] = get_zone_name(graph_times)
        arrays["graph_times"] = (
            graph_times.as_unit("us").asi8 if has_timestamps else graph_times.to_numpy("i8")
        )
    tensors = {name: torch.tensor(array) for name, array in arrays.items() if array is not None}
    tensors |= {"edge_index": schema.graph.edge_index, "edge_weight": schema.graph.edge_weight}
    for _, covariate_tensors in covariates:
        tensors |= covariate_tensors
    for key, table in ("static", schema.static), ("edge_columns", schema.edge_features):
        if table.shape[1]:
            record[key], tensors[key] = _encode_features(table)
    return record, tensors


def decode_schema(record: Metadata, tensors: Tensors) -> Schema:
    """Invert `encode_schema`."""
    freq = time_grid.parse_freq(record["freq"])
    _check_sizes(record, freq)
    read_options = ReadOptions.of(
        **record["read_options"],
        inferred=_decode_format(record["readings_format"]),
        inferred_for_covariates=_decode_format(record["covariates_format"]),
    )
    table_formats = record["readings_format"], record["covariates_format"]
    event_names = {name for item in table_formats for name in item["event_columns"]}
    covariates = tuple(
        decode_covariate(item, tensors, index, event_names)
        for index, item in enumerate(record["covariates"])
    )
    static = _decode_features("static", record, tensors)
    return Schema(
        sensors=record["sensors"],
        nodes=record["nodes"],
        targets=record["targets"],
        variables=record["variables"],
        times=time_grid.make_time_index(_decode_start_time(record), record["step_count"], freq),
        freq=freq,
        read_options=read_options,
        covariates=covariates,
        graph=_decode_graph(record, tensors),
        grid=tensors["grid"].numpy() if "grid" in tensors else None,
        coordinates=tensors["coordinates"].numpy() if "coordinates" in tensors else None,
        static=select_usable_features(static, len(record["nodes"])),
    )


def _encode_format(table_format: InferredFormat, event_names: list[str]) -> Metadata:
    return {
        "sep": table_format.sep,
        "decimal": table_format.decimal,
        "is_headerless": table_format.is_headerless,
        "sheet": table_format.sheet,
        "time_columns": table_format.time,
        "time_format": table_format.time_format,
        "has_fixed_offset": table_format.has_fixed_offset,
        "categorical_columns": table_format.categorical_columns,
        "event_columns": event_names,
    }


def _decode_format(record: Metadata) -> InferredFormat:
    return InferredFormat(
        sep=record["sep"],
        decimal=record["decimal"],
        is_headerless=record["is_headerless"],
        sheet=record["sheet"],
        time=tuple(record["time_columns"]),
        time_format=record["time_format"],
        has_fixed_offset=record["has_fixed_offset"],
        categorical_columns=tuple(record["categorical_columns"]),
    )


def _encode_features(table: pd.DataFrame) -> tuple[list[Any], Tensor]:
    """Return `[name, text values or None]` for each column, and the numeric columns."""
    columns = [
        [name, None if column.dtype.kind == "f" else list(column)] for name, column in table.items()
    ]
    numeric_table = table[[name for name, text in columns if text is None]]
    return columns, torch.tensor(numeric_table.to_numpy("f8"))


def _decode_features(key: str, record: Metadata, tensors: Tensors) -> pd.DataFrame | None:
    if key not in record:
        return None
    numeric_columns = iter(tensors[key].numpy().T)
    columns = {
        name: next(numeric_columns) if text is None else np.array(text, object)
        for name, text in record[key]
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(tensors[key])))


def _decode_start_time(record: Metadata) -> Any:
    if not isinstance(record["start_time"], str):
        return record["start_time"]
    start_time = pd.Timestamp(record["start_time"])
    return start_time.tz_convert(record["time_zone"]) if record["time_zone"] else start_time


def _decode_graph(record: Metadata, tensors: Tensors) -> Graph:
    times = tensors["graph_times"].numpy() if "graph_times" in tensors else None
    if times is not None and isinstance(record["start_time"], str):
        times = pd.to_datetime(times, unit="us", utc=True).tz_convert(record["graph_time_zone"])
    return Graph(
        record["nodes"],
        tensors["edge_index"],
        tensors["edge_weight"],
        edge_columns=_decode_features("edge_columns", record, tensors),
        times=times,
    )


def _check_sizes(record: Metadata, freq: time_grid.Freq) -> None:
    """The numbers in a small file must not make it allocate more than any Signal could."""
    step_count = check_positive_int("The number of fitted steps", record["step_count"])
    time_grid.check_step_count(step_count)
    if step_count * time_grid.to_microseconds(freq) > _MAX_YEARS * 366 * time_grid.DAY:
        raise SizeLimitError(
            f"{step_count:,} steps of {record['freq']!r} span more than {_MAX_YEARS:,} years."
        )

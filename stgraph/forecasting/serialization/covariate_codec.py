"""The covariates in the `schema` section of a model file."""

from collections.abc import Collection

import numpy as np
import torch

from stgraph.exceptions import SizeLimitError
from stgraph.io.tables.categories import MAX_CATEGORIES
from stgraph.io.tables.covariates import Covariate
from stgraph.utils import time_grid
from stgraph.utils.tensor_file import Metadata, Tensors


def encode_covariate(covariate: Covariate, index: int) -> tuple[Metadata, Tensors]:
    """Return the JSON record and the tensors. Optional keys are omitted at their defaults."""
    record: Metadata = {
        "name": covariate.name,
        "is_known": covariate.known,
        "categories": covariate.categories,
    }
    optional_fields = {
        "is_list": covariate.is_list,
        "step": covariate.step and time_grid.format_freq(covariate.step),
        "unit": covariate.unit,
        "unknown_labels": covariate.unknown_labels,
    }
    record |= {key: value for key, value in optional_fields.items() if value}
    values = covariate.values
    tensors = {}
    if len(values) and values.shape[1] > 1:  # a list of events by sensor is mostly 0
        record["step_count"] = len(values)
        event_indices = np.flatnonzero(values)
        tensors[f"event_indices.{index}"] = torch.tensor(event_indices)
        tensors[f"event_values.{index}"] = torch.tensor(values.ravel()[event_indices])
        values = values[:0]
    tensors[f"covariates.{index}"] = torch.tensor(values)
    return record, tensors


def decode_covariate(
    record: Metadata, tensors: Tensors, index: int, event_names: Collection[str]
) -> Covariate:
    """Invert `encode_covariate`. The file lists the events with the formats of its tables."""
    if len(record["categories"] or ()) > MAX_CATEGORIES + 1:
        raise SizeLimitError(f"An input has more than {MAX_CATEGORIES} categories.")
    values = tensors[f"covariates.{index}"].numpy()
    if "step_count" in record:
        shape = record["step_count"], values.shape[1]
        time_grid.check_element_count(shape[0] * shape[1], "The events of an input")
        values = np.zeros(shape, "f4")
        event_indices = tensors[f"event_indices.{index}"].numpy()
        values.put(event_indices, tensors[f"event_values.{index}"].numpy())
    return Covariate(
        record["name"],
        record["is_known"],
        values,
        None if record["categories"] is None else tuple(record["categories"]),
        is_event=record["name"] in event_names,
        is_list=record.get("is_list", False),
        step=time_grid.parse_freq(record["step"]) if "step" in record else None,
        unit=record.get("unit"),
        unknown_labels=tuple(record.get("unknown_labels", ())),
    )

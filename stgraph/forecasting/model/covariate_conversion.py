"""Conversion of a covariate, as it was read, to the kind that a model has saved."""

import dataclasses

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError, SchemaMismatchError
from stgraph.io.tables.categories import label_numbers
from stgraph.io.tables.covariate_alignment import SignalAxes, align_sources
from stgraph.io.tables.covariates import Covariate, map_codes
from stgraph.io.tables.numbers import detect_decimal_mark, parse_numbers
from stgraph.io.tables.units import check_unit, remove_unit
from stgraph.utils.time_grid import get_step_length


def convert_covariate(provided: Covariate, fitted: Covariate, axes: SignalAxes) -> Covariate:
    """Derive the values of `provided` again, if its table alone implied another kind or step."""
    has_other_type = (provided.categories is None) != (fitted.categories is None)
    has_longer_step = fitted.step is not None and (
        provided.step is None or get_step_length(provided.step) > get_step_length(fitted.step)
    )
    if provided.sources and (
        has_other_type or has_longer_step or provided.is_event != fitted.is_event
    ):
        if has_other_type:
            convert_sources = _to_numbers if fitted.categories is None else _to_labels
            provided = convert_sources(provided, fitted)
        provided = dataclasses.replace(provided, is_event=fitted.is_event, step=fitted.step)
        provided = align_sources(provided, axes)
    elif has_other_type:
        raise SchemaMismatchError(_describe_expected_type(fitted))
    check_unit(fitted.name, provided.unit, fitted.unit)
    return provided


def _to_numbers(provided: Covariate, fitted: Covariate) -> Covariate:
    labels = pd.Series(provided.sources[0].labels, dtype=object, name=fitted.name)
    cells, unit = remove_unit(labels, is_numeric=True)
    decimal = detect_decimal_mark(pd.Index(cells))
    numbers = []
    for index, label in enumerate(labels):
        try:
            numbers.append(parse_numbers(cells[index : index + 1], decimal)[0])
        except DataError:
            message = f"{_describe_expected_type(fitted)} It holds {label!r}."
            raise SchemaMismatchError(message) from None
    sources = tuple(
        dataclasses.replace(rows, values=map_codes(rows.values, np.array(numbers)), labels=None)
        for rows in provided.sources
    )
    return dataclasses.replace(provided, unit=unit, sources=sources)


def _to_labels(provided: Covariate, fitted: Covariate) -> Covariate:
    """A table with only the labels `1` and `2`, or `yes` and `no`, was read as numbers."""
    numbers = np.unique(np.concatenate([rows.values.ravel() for rows in provided.sources]))
    numbers = numbers[~np.isnan(numbers)]
    labels = label_numbers(numbers, fitted.categories or ())
    sources = tuple(
        dataclasses.replace(rows, values=_find_codes(rows.values, numbers), labels=labels)
        for rows in provided.sources
    )
    return dataclasses.replace(provided, sources=sources)


def _find_codes(values: np.ndarray, sorted_numbers: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, sorted_numbers.searchsorted(values)).astype("f4")


def _describe_expected_type(fitted: Covariate) -> str:
    expected_type = "numbers" if fitted.categories is None else "text"
    return f"The input {fitted.name!r} must hold {expected_type}, as it did in fitting."

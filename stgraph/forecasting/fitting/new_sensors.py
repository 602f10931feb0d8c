"""The check that the unseen sensors of an update are new, and not fitted ones under another id."""

import difflib
import re
from collections.abc import Iterator

import numpy as np

from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, SchemaMismatchError, warn_user
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.schema import Schema
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices

_MIN_ID_SIMILARITY = 0.81  # `difflib`'s ratio, for the letters of ids with the same numbers


def drop_misspelled_sensors(model: ForecastModel, signal: Signal) -> Signal:
    """Drop the unseen sensors that stand for fitted ones. Report others beside absent sensors."""
    schema = model.schema
    unseen_sensors = schema.find_unseen_sensors(signal)
    if not unseen_sensors:
        return signal
    absent_sensors = np.array(schema.nodes)[schema.find_columns(signal) < 0].tolist()
    fitted_ids = dict(_iter_similar_ids(schema, signal, unseen_sensors))
    fitted_ids |= _iter_equal_readings(model, signal, unseen_sensors, absent_sensors)
    if fitted_ids:
        problem = (
            f"The unseen sensors {format_names(fitted_ids)} look like misspellings of the fitted "
            f"sensors {format_names(fitted_ids.values())}"
        )
        if len(fitted_ids) == len(signal.sensors):
            raise SchemaMismatchError(f"{problem}. Correct the ids, or call fit.")
        warn_user(
            f"{problem}, so update leaves them out. Correct the ids. To add them as new sensors, "
            "include the fitted ids without any reading.",
            DataWarning,
        )
        signal = signal.select([sensor for sensor in signal.sensors if sensor not in fitted_ids])
    added_sensors = [sensor for sensor in unseen_sensors if sensor not in fitted_ids]
    if added_sensors and absent_sensors and not signal.options.absent_is_zero:
        warn_user(
            f"The data lacks the fitted sensors {format_names(absent_sensors)}, and has "
            f"{format_names(added_sensors)}, which update adds as new ones. Check that none is "
            "misspelled.",
            DataWarning,
        )
    return signal


def _iter_similar_ids(
    schema: Schema, signal: Signal, unseen_sensors: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each unseen id with a similar fitted id whose readings it replaces at some steps."""
    fill_value = 0 if signal.options.absent_is_zero else np.nan

    def find_observed_steps(column: int) -> np.ndarray:
        values = signal.values[:, column]
        return (np.isfinite(values) & (values != fill_value)).any(1)

    nodes_by_numbers: dict[tuple[int, ...], dict[str, int]] = {}
    for node, sensor in enumerate(schema.nodes):
        nodes_by_numbers.setdefault(_extract_numbers(sensor), {})[_extract_letters(sensor)] = node
    columns = schema.find_columns(signal)
    for sensor, unseen_column in zip(unseen_sensors, find_indices(unseen_sensors, signal.sensors)):
        nodes = nodes_by_numbers.get(_extract_numbers(sensor), {})
        matches = difflib.get_close_matches(_extract_letters(sensor), nodes, 3, _MIN_ID_SIMILARITY)
        for node in map(nodes.__getitem__, matches):
            if columns[node] >= 0:
                is_observed = find_observed_steps(columns[node])
                if not is_observed.any() or find_observed_steps(unseen_column)[is_observed].any():
                    continue
            yield sensor, schema.nodes[node]
            break


def _iter_equal_readings(
    model: ForecastModel, signal: Signal, unseen_sensors: list[str], absent_sensors: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield the unseen sensors whose readings the model learned for one absent sensor only."""
    summary = model.data_record.summary if model.data_record else None
    if summary is None or not absent_sensors:
        return
    signal, _ = align_signal(model.schema, signal)
    nodes = summary.identify_nodes(signal, find_indices(unseen_sensors, signal.sensors))
    for sensor, node in zip(unseen_sensors, nodes):
        if node >= 0 and model.schema.nodes[node] in absent_sensors:
            yield sensor, model.schema.nodes[node]


def _extract_numbers(sensor: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", sensor)))


def _extract_letters(sensor: str) -> str:
    return "".join(filter(str.isalpha, sensor.casefold()))

"""Forecasts as labeled arrays, and their conversion to a table."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stgraph.utils.time_grid import count_steps_until

NO_TIME = -1


class Status(enum.IntEnum):
    """The state of a series at an origin. A group has the greatest status of its members."""

    OK = 0
    NEW = 1
    STALE = 2
    STUCK = 3


class ForecastLabels(NamedTuple):
    """The labels of the axes and indices of a `ForecastBatch`.

    Attributes:
        origin_times: The times that `origins` index.
        target_times: The times that `time_indices` index.
        fitted_end: The time of the last step that the model has learned.
        is_total: Whether the values are totals over sensors or periods.
    """

    origin_times: pd.Index
    target_times: pd.Index
    steps: list[int]
    sensors: list[str]
    variables: list[str]
    levels: list[float]
    fitted_end: Any
    is_total: bool = False


class ForecastBatch(NamedTuple):
    """The forecasts from some origins.

    Attributes:
        labels: The labels, which all batches of one call share.
        origins: `[origin]`.
        time_indices: `[origin, step]`, the time of each forecast, or `NO_TIME` where an origin has
            fewer steps.
        values: `[origin, step, sensor, variable, column]`, the forecast and each level's bounds.
        actual: `[origin, step, sensor, variable]`, or `None` past the end of the data.
        status: `[origin, sensor, variable]`, values of `Status`, or `None`.
        supported_mask: Like `actual`, false where the model has no data to make a forecast.
    """

    labels: ForecastLabels
    origins: np.ndarray
    time_indices: np.ndarray
    values: np.ndarray
    actual: Any = None
    status: Any = None
    supported_mask: Any = True

    @property
    def in_sample_mask(self) -> np.ndarray:
        """`[origin, step]`, true where the model has learned a step that it forecasts."""
        labels = self.labels
        last_fitted_step = count_steps_until(labels.origin_times, labels.fitted_end) - 1
        fitted_time_count = count_steps_until(labels.target_times, labels.fitted_end)
        return (self.origins[:, None] < last_fitted_step) & (self.time_indices < fitted_time_count)


def to_forecast_table(batches: Iterable[ForecastBatch]) -> pd.DataFrame:
    """Return one row per forecast. With actual values, it also has the origins."""
    batches = list(batches)
    labels = batches[0].labels
    _, all_origins, all_time_indices, all_values, all_actual, all_status, _ = zip(*batches)
    values = np.concatenate(all_values)
    origin, step, sensor, variable = np.indices(values.shape[:4], np.int32).reshape(4, -1)
    time_indices = np.concatenate(all_time_indices)[origin, step]
    has_actual = all_actual[0] is not None
    columns: dict[str, Any] = {}
    if has_actual:
        columns["origin"] = labels.origin_times.take(np.concatenate(all_origins)[origin])
    columns |= {
        "time": labels.target_times.take(time_indices),
        "sensor": pd.Index(labels.sensors).take(sensor),
        "variable": pd.Index(labels.variables).take(variable),
        "step": np.array(labels.steps)[step],
    }
    bound_names = (f"{side}_{level:g}" for level in labels.levels for side in ("lower", "upper"))
    value_names = ["forecast", *bound_names]
    columns |= dict(zip(value_names, values.reshape(-1, len(value_names)).T))
    if has_actual:
        columns["actual"] = np.concatenate(all_actual).ravel()
        in_sample_mask = np.concatenate([batch.in_sample_mask for batch in batches])
        columns["in_sample"] = in_sample_mask[origin, step]
    if all_status[0] is not None:
        status_names = pd.Index([status.name.lower() for status in Status])
        columns["status"] = status_names.take(np.concatenate(all_status)[origin, sensor, variable])
    table = pd.DataFrame(columns, copy=False)
    if labels.is_total:
        table.attrs["totals"] = True
    has_time = time_indices != NO_TIME
    return table if has_time.all() else table[has_time].reset_index(drop=True)

"""The status of each sensor at an origin, and the warning about unreliable forecasts."""

import numpy as np
import pandas as pd

from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, warn_user
from stgraph.forecasting.inference.forecast_batch import Status
from stgraph.forecasting.inference.prediction_input import PredictionInput
from stgraph.utils.formatting import format_names


def get_status(data: PredictionInput, origins: np.ndarray) -> np.ndarray:
    """Return `[origin, target sensor, variable]`, the `Status` from the steps up to each origin."""
    model = data.model
    is_new = model.forecast_mask.unobserved_mask[model.target_indices].cpu().numpy()
    is_stale = _find_stale_series(data.quality.signal, origins, model.config.window)
    return np.select(
        [is_stale[:, data.target_columns], np.isfinite(get_stuck_values(data, origins)), is_new],
        [Status.STALE, Status.STUCK, Status.NEW],
        Status.OK,
    ).astype(np.int8)


def get_stuck_values(data: PredictionInput, origins: np.ndarray) -> np.ndarray:
    """Return `[origin, target sensor, variable]`: the value at which it is stuck, or else NaN."""
    return data.quality.get_stuck_values(origins)[:, data.target_columns]


def warn_about_sensors(data: PredictionInput, signal: Signal, forecast_table: pd.DataFrame) -> None:
    """Issue one warning for all sensors of `signal` whose forecast from its end is unreliable."""
    sensors = np.array(signal.sensors)
    origins = np.array([len(signal) - 1])
    window = data.model.config.window
    empty_rows = forecast_table[forecast_table.forecast.isna()]
    messages = []
    stuck_mask = np.isfinite(data.quality.get_stuck_values(origins)[0, : len(sensors)]).any(1)
    if stuck_mask.any():
        messages.append(f"The sensors {format_names(sensors[stuck_mask])} are stuck at one value.")
    stale_mask = _find_stale_series(data.signal, origins, window)[0, : len(sensors)].all(1)
    empty_sensors = set(empty_rows.sensor)
    if stale_sensors := [name for name in sensors[stale_mask] if name not in empty_sensors]:
        messages.append(
            f"The sensors {format_names(stale_sensors)} are stale: no reading in {window} steps."
        )
    if forecast_table.attrs.get("totals"):
        messages += _describe_incomplete_totals(signal, empty_rows)
    elif len(empty_rows):
        messages.append(
            f"The sensors {format_names(empty_rows.sensor.unique())} have empty forecasts, first "
            f"at {empty_rows.time.iloc[0]}: they have never had a reading, or none at that time of "
            "the week."
        )
    if messages:
        warn_user(" ".join(messages), DataWarning)


def _describe_incomplete_totals(signal: Signal, empty_rows: pd.DataFrame) -> list[str]:
    messages = []
    candidates = np.flatnonzero(np.isnan(signal.values[-1]).all(1))
    unobserved_sensors = [
        signal.sensors[column] for column in candidates if np.isnan(signal.values[:, column]).all()
    ]
    if unobserved_sensors:
        names = format_names(unobserved_sensors)
        messages.append(f"Unless the fit had readings of {names}, no total includes them.")
    if len(empty_rows):
        messages.append(
            f"The totals {format_names(empty_rows.sensor.unique())} are empty for "
            f"{empty_rows.time.iloc[0]}, as none of their members has a forecast."
        )
    return messages


def _find_stale_series(signal: Signal, origins: np.ndarray, window: int) -> np.ndarray:
    """Return `[origin, sensor, variable]`, true without a reading in the last `window` steps."""
    is_stale = np.isnan(signal.values[origins])
    for age in range(1, window):
        if not is_stale.any():
            break
        is_stale &= np.isnan(signal.values[np.maximum(origins - age, 0)])
    return is_stale

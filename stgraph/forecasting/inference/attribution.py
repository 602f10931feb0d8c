"""Additive attribution of a forecast, from forecasts with parts of the input set to typical values."""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from stgraph.data.calendar import compute_calendar
from stgraph.data.days_off import WithoutHolidays
from stgraph.data.signal import Signal
from stgraph.forecasting.inference.decomposition import decompose_signal, list_unscaled_transforms
from stgraph.forecasting.inference.forecast_batch import to_forecast_table
from stgraph.forecasting.inference.prediction import iter_forecasts
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_last_origin,
    get_windows,
)
from stgraph.io.tables.covariates import Covariate
from stgraph.transforms import CalendarEffects, KnownEffects
from stgraph.transforms.effect_removal import Effect
from stgraph.utils.time_grid import extend_times

_MAX_PASS_COUNT = 32  # with more sensors, several keep their readings in each pass
_MIN_INVERTIBLE_FACTOR = 1e-6


def explain_forecast(data: PredictionInput) -> pd.DataFrame:
    """Return the forecast table of the last origin, with one column for each contribution."""
    (batch,) = iter_forecasts(data, get_last_origin(data), [])
    table = to_forecast_table([batch])
    signal = data.signal
    forecast = batch.values[0, ..., 0]
    covariate_effects = {}
    for index in reversed(range(len(signal.inputs))):
        signal = _replace_with_typical_values(signal, index, data.model.schema.covariates[index])
        ablated_forecast = _predict_point(data, signal)
        covariate_effects[signal.inputs[index].name] = forecast - ablated_forecast
        forecast = ablated_forecast
    baseline, with_own_readings = _ablate_readings(data, signal, _estimate_typical_readings(data))
    contributions = {
        "usual": baseline,
        "recent": with_own_readings - baseline,
        "neighbours": forecast - with_own_readings,
    }
    data = dataclasses.replace(data, signal=signal)
    usual = baseline
    if signal.options.country:
        if ordinary_data := _remove_holidays(data):
            data = ordinary_data
            usual = _predict_from_readings(data, _estimate_typical_readings(data))
        contributions["holiday"] = baseline - usual
    for name, effect in _iter_remaining_effects(data):
        previous_usual, usual = usual, _invert_effect(data, effect, usual)
        if name is None:
            contributions["date"] = previous_usual - usual
        else:
            covariate_effects[name] = covariate_effects[name] + previous_usual - usual
    contributions["usual"] = usual
    for name, effect in reversed(covariate_effects.items()):
        is_taken = name in contributions or name in table
        contributions[f"input {name}" if is_taken else name] = effect
    return table.assign(**{name: values.ravel() for name, values in contributions.items()})


def _predict_point(data: PredictionInput, signal: Signal) -> np.ndarray:
    """Return `[step, sensor, variable]` for a modified copy of `data.signal`."""
    data = dataclasses.replace(data, signal=signal)
    return data.model.predict(get_windows(data, get_last_origin(data)))[0, ..., 0].numpy()


def _predict_from_readings(data: PredictionInput, readings: np.ndarray) -> np.ndarray:
    """Forecast after replacing the last steps of the signal by `readings`."""
    values = np.concatenate([data.signal.values[: -len(readings)], readings])
    return _predict_point(data, dataclasses.replace(data.signal, values=values))


def _remove_holidays(data: PredictionInput) -> PredictionInput | None:
    """Make the days of the horizon ordinary. Return `None` if they are."""
    signal = data.signal
    schema = data.model.schema
    times = extend_times(signal.times[-1:], data.model.layout.reach, signal.freq)[1:]
    calendar = compute_calendar(times, signal.freq, signal.options.country)
    if not (calendar.holiday + calendar.working_weekend).any():
        return None
    country = WithoutHolidays(str(signal.options.country), int(calendar.cycle[0]))
    model = copy.copy(data.model)
    model.schema = dataclasses.replace(
        schema, read_options=dataclasses.replace(schema.read_options, country=country)
    )
    signal = dataclasses.replace(
        signal, options=dataclasses.replace(signal.options, country=country)
    )
    return dataclasses.replace(data, model=model, signal=signal)


@torch.no_grad()
def _iter_remaining_effects(data: PredictionInput) -> Iterator[tuple[str | None, Effect]]:
    """Yield the lagged effect of each known input by name, and that of the date without a name."""
    for transform in list_unscaled_transforms(data.model):
        if isinstance(transform, KnownEffects):
            window = get_windows(data, get_last_origin(data))
            names = [covariate.name for covariate in data.signal.inputs if covariate.known]
            for name, known in zip(names, window.known):
                values = [
                    other.values if other is known else other.values * torch.nan
                    for other in window.known
                ]
                if effect := transform.compute_significant_effect(window, values):
                    yield name, effect
        if isinstance(transform, CalendarEffects) and transform.has_date_effects:
            yield None, transform.compute_effect(get_windows(data, get_last_origin(data)).calendar)


def _invert_effect(data: PredictionInput, effect: Effect, forecast: np.ndarray) -> np.ndarray:
    """Return `forecast`, `[step, sensor, variable]`, without the effect on a window's horizon."""
    offset, factor = (
        data.model.select_targets(values[:, -data.model.layout.reach :])[0].cpu().numpy()
        for values in effect
    )
    is_invertible = factor > _MIN_INVERTIBLE_FACTOR
    return np.divide(forecast - offset, factor, out=forecast.copy(), where=is_invertible)


def _replace_with_typical_values(signal: Signal, index: int, fitted: Covariate) -> Signal:
    """Use the mode or the median. A known covariate keeps its past, which explains the readings."""
    covariate = signal.inputs[index]
    has_stored_values = len(fitted.values) and fitted.values.shape[1] == 1
    history = pd.DataFrame(fitted.values if has_stored_values else covariate.values[: len(signal)])
    if covariate.categories:
        typical_values = history.mode().iloc[0]
    else:
        typical_values = history.quantile(0.5, interpolation="lower")
    values = covariate.values.copy()
    values[len(signal) if covariate.known else 0 :] = typical_values.to_numpy("f4")
    inputs = (*signal.inputs[:index], covariate.with_values(values), *signal.inputs[index + 1 :])
    return dataclasses.replace(signal, inputs=inputs)


def _estimate_typical_readings(data: PredictionInput) -> np.ndarray:
    """For the recent steps, return the newest seasonal estimate that exists, or else the readings."""
    signal = data.signal
    layout = data.model.layout
    span = range(len(signal))[-max(layout.window, layout.recent, data.min_step_count) :]
    decomposition = decompose_signal(data.model, signal)
    typical_readings = decomposition.values[span.start :]
    profile = decomposition.fitted.profile[span.start :]
    for estimate in reversed([*decomposition.summarize_earlier_periods(span), profile]):
        with_effects = decomposition.add_effects(estimate)
        typical_readings = with_effects.where(estimate.isfinite(), typical_readings)
    return typical_readings.view(signal.values[span.start :].shape).numpy()


def _ablate_readings(
    data: PredictionInput, signal: Signal, typical_readings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the forecast after typical readings, and each sensor's with only its own restored."""
    actual_readings = signal.values[-len(typical_readings) :]
    signal = dataclasses.replace(signal, values=signal.values.copy())
    recent_readings = signal.values[-len(typical_readings) :]
    recent_readings[:] = typical_readings
    baseline = _predict_point(data, signal)
    columns = data.target_columns
    with_own_readings = np.empty_like(baseline)
    for offset in range(min(len(columns), _MAX_PASS_COUNT)):
        restored = slice(offset, None, _MAX_PASS_COUNT)
        recent_readings[:] = typical_readings
        recent_readings[:, columns[restored]] = actual_readings[:, columns[restored]]
        with_own_readings[:, restored] = _predict_point(data, signal)[:, restored]
    return baseline, with_own_readings

"""Forecasts from many origins, optionally with periodic updates of the model."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stgraph.data.signal import Signal
from stgraph.exceptions import (
    DataWarning,
    FitWarning,
    InsufficientDataError,
    InvalidArgumentError,
    warn_user,
)
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.fitting.updating import update_model
from stgraph.forecasting.inference.aggregation import Groups, parse_groups
from stgraph.forecasting.inference.forecast_batch import ForecastBatch
from stgraph.forecasting.inference.prediction import parse_levels
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    prepare_input,
    select_origins,
)
from stgraph.forecasting.inference.totals import make_predictor
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.utils.time_grid import (
    count_steps_until,
    parse_freq,
    to_local_microseconds,
    to_microseconds,
)
from stgraph.utils.validation import check_positive_int


def run_backtest(
    model: ForecastModel,
    signal: Signal,
    *,
    start: Any,
    stride: int,
    level: Any,
    groups: Groups | None,
    every: Any,
    update_every: Any,
) -> Iterator[ForecastBatch]:
    """Yield forecasts with their actual values. The keywords are those of `Forecaster.backtest`."""
    members = parse_groups(groups)
    data = prepare_input(model, signal, list(itertools.chain(*members.values())))
    origins = select_origins(data, start, stride)
    fitted_end = model.schema.times[-1]
    if origins[0] + 1 < count_steps_until(data.signal.times, fitted_end):
        warn_user(
            f"start={start!r} lies in the fitted data, so the forecasts up to {fitted_end} are in "
            "sample, and their errors are optimistic. Omit start= to forecast only later steps.",
            DataWarning,
        )
    predict = make_predictor(data, origins, parse_levels(level), members, every)
    if update_every is None:
        yield from predict(data, origins)
        return
    for updated_data, span in _iter_updates(model, data, origins, update_every):
        yield from predict(updated_data, span)


def _iter_updates(
    model: ForecastModel, data: PredictionInput, origins: range, update_every: Any
) -> Iterator[tuple[PredictionInput, range]]:
    """Split `origins` into spans, each with a model that was updated up to its first origin."""
    signal = data.quality.signal  # each update judges its own steps
    targets = data.model.schema.targets
    span_starts = np.flatnonzero(np.diff(_assign_spans(signal, origins, update_every), prepend=-1))
    errors = []
    for start, stop in itertools.pairwise([*span_starts, len(origins)]):
        step_count = origins[start] + 1
        if start and count_steps_until(signal.times, model.schema.times[-1]) < step_count:
            options = FitOptions(device=model.device, progress=False)
            try:
                model = update_model(model, signal[:step_count], options)
            except InsufficientDataError as error:  # in service, the model would stay in use too
                errors.append(error)
            else:
                data = prepare_input(model, signal)
                data = dataclasses.replace(data, model=data.model.with_targets(targets))
        yield data, origins[start:stop]
    if errors:
        warn_user(
            f"update_every={update_every!r} skipped {len(errors)} of {len(span_starts) - 1} "
            f"updates. The reason for the last one: {errors[-1]}",
            FitWarning,
        )


def _assign_spans(signal: Signal, origins: range, update_every: Any) -> np.ndarray:
    """Return the number of update intervals that have elapsed at each origin."""
    if isinstance(update_every, int | np.integer):
        return (np.array(origins) - origins[0]) // check_positive_int("update_every", update_every)
    try:
        interval = to_microseconds(parse_freq(update_every))
    except ValueError:
        interval = 0
    if not (interval and to_microseconds(signal.freq)):
        raise InvalidArgumentError(
            f"update_every={update_every!r} must be a number of steps or, for a signal with "
            "timestamps, a duration such as '30D'."
        )
    local_times = np.maximum.accumulate(to_local_microseconds(signal.times[origins]))
    return (local_times - local_times[0]) // interval

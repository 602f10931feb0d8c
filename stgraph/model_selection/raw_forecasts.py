"""Forecasts as published benchmarks score them: from the readings as they are, for every target."""

import copy
import dataclasses
import functools
from collections.abc import Iterator

from stgraph.data.quality.findings import Findings
from stgraph.data.quality.mask import QualityMask
from stgraph.data.signal import Signal
from stgraph.forecasting.forecaster import Forecaster
from stgraph.forecasting.inference.forecast_batch import ForecastBatch
from stgraph.forecasting.inference.prediction import iter_forecasts
from stgraph.forecasting.inference.prediction_input import prepare_input, select_origins
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.model_selection.splits import Fold


class _EmptyQualityMask(QualityMask):
    """Finds no fault. The detectors read the whole history, and so would exceed a `lookback`."""

    @functools.cached_property
    def overflows(self) -> Findings:
        return Findings.from_records([], self.signal.values[:, 0])

    @functools.cached_property
    def stuck_runs(self) -> Findings:
        return self.overflows


def iter_raw_forecasts(
    model: Forecaster, signal: Signal, fold: Fold, levels: list[float]
) -> Iterator[ForecastBatch]:
    """Yield the forecasts of `fold`. That of a series without any reading so far counts as 0."""
    data = prepare_input(_unmask_closed_times(model._model), signal[: fold.stop])
    raw_signal = data.quality.signal
    data = dataclasses.replace(data, signal=raw_signal, quality=_EmptyQualityMask(raw_signal))
    for batch in iter_forecasts(data, select_origins(data, fold.start, fold.stride), levels):
        batch.values[~batch.supported_mask] = 0
        yield batch


def _unmask_closed_times(model: ForecastModel) -> ForecastModel:
    """Return a view that also forecasts the times of the week at which a series was never read."""
    forecast_mask = copy.deepcopy(model.forecast_mask)
    forecast_mask.closed_mask = forecast_mask.closed_mask.new_zeros(0)
    view = copy.copy(model)
    view._modules = model._modules | {"forecast_mask": forecast_mask}
    return view

"""New data, aligned with a fitted model, and the windows at its origins."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from stgraph.data.quality.hidden_readings import restore_hidden_readings
from stgraph.data.quality.mask import QualityMask
from stgraph.data.signal import Signal
from stgraph.exceptions import InsufficientDataError
from stgraph.forecasting.model.alignment import align_signal
from stgraph.forecasting.model.covariate_checks import check_covariates
from stgraph.forecasting.model.forecast_model import ForecastModel, split_origins
from stgraph.forecasting.model.node_expansion import adapt_model
from stgraph.forecasting.model.time_bins import measure_distance
from stgraph.utils.time_grid import count_steps_until
from stgraph.utils.validation import check_positive_int

_MAX_SPAN_ELEMENTS = 2**20  # steps × nodes in one dataset
_MIN_SPAN_STEPS = 64
_MIN_SPREAD_RATIO = 3.0  # the spread already includes weekly closures and dry days


@dataclasses.dataclass(frozen=True)
class PredictionInput:
    """A model and a signal that match each other.

    Attributes:
        model: The fitted model, adapted to the sensors of the signal.
        signal: The aligned signal, with gaps for the faults that are known at its last step.
        columns: The index of each of the model's nodes in `signal`.
        quality: The faults of the aligned signal, and its unmasked readings.
        masks_stuck: Whether stuck readings are gaps, as overflows always are.
    """

    model: ForecastModel
    signal: Signal
    columns: np.ndarray
    quality: QualityMask
    masks_stuck: bool

    @property
    def target_columns(self) -> np.ndarray:
        """The index of each target sensor in `signal`."""
        return self.columns[self.model.target_indices.cpu().numpy()]

    @property
    def min_step_count(self) -> int:
        """The number of steps that a forecast requires up to its origin."""
        return self.model.config.input_step_range[0]

    def without_stuck(self) -> "PredictionInput":
        """Return a copy in which stuck readings are gaps, so that forecasts are expected values."""
        return dataclasses.replace(self, signal=self.quality.mask_signal(True), masks_stuck=True)

    def get_readings(self, origin: int, start: int) -> np.ndarray:
        """Return the steps from `start` to `origin`, with gaps for the faults known at `origin`."""
        return _view_signal(self, origin).values[start : origin + 1].copy()


def prepare_input(
    model: ForecastModel, signal: Signal, required_sensors: Sequence[str] = ()
) -> PredictionInput:
    """Adapt `model` to the sensors of `signal`, and align `signal` with the result."""
    model = adapt_model(model, signal, required_sensors)
    signal, columns = align_signal(model.schema, restore_hidden_readings(signal))
    quality = QualityMask(signal, _find_unusual_starts(model, signal, columns))
    masks_stuck = signal.options.stuck == "missing"
    return PredictionInput(model, quality.mask_signal(masks_stuck), columns, quality, masks_stuck)


def _find_unusual_starts(model: ForecastModel, signal: Signal, columns: np.ndarray) -> np.ndarray:
    """Return `[sensor, variable]`, where a day at the first value is far from all learned weeks."""
    mask = np.zeros(signal.values.shape[1:], bool)
    if model.data_record is not None and (summary := model.data_record.summary) is not None:
        columns = columns[: summary.means.size(2)]  # unseen sensors come last
        first_values = torch.from_numpy(signal.values[0, columns])
        distances = measure_distance(summary.means, first_values).nan_to_num(torch.inf).amin(0)
        is_unusual = distances.isfinite() & (distances > _MIN_SPREAD_RATIO * summary.daily_spread)
        mask[columns] = is_unusual.numpy()
    return mask


def get_last_origin(data: PredictionInput) -> range:
    """Return the last step of the signal, as a range of one origin."""
    step_count = len(data.signal)
    if step_count < data.min_step_count:
        raise InsufficientDataError(
            f"The data has {step_count} steps, and a forecast reads {data.min_step_count}."
        )
    return range(step_count - 1, step_count)


def select_origins(data: PredictionInput, start: Any, stride: int) -> range:
    """Return the origins whose horizons lie in the signal, from the step before `start`."""
    signal = data.signal
    max_horizon = data.model.config.max_horizon
    fitted_end = data.model.schema.times[-1]
    if start is None:
        first_step = max(count_steps_until(signal.times, fitted_end), data.min_step_count)
        advice = f"The fitted data ends at {fitted_end}; pass later data, or start=."
    else:
        first_step = signal.step_of(start)
        advice = "Pass an earlier start=."
    if first_step < data.min_step_count:
        raise InsufficientDataError(
            f"start={start!r} leaves {max(first_step, 0)} steps of history, and a forecast reads "
            f"{data.min_step_count}."
        )
    if first_step + max_horizon > len(signal):
        raise InsufficientDataError(
            f"A horizon of {max_horizon} steps from step {first_step} does not fit into the data's "
            f"{len(signal)} steps. {advice}"
        )
    return range(first_step - 1, len(signal) - max_horizon, check_positive_int("stride", stride))


def iter_windows(data: PredictionInput, origins: range) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield batches of origins with their windows. Memory does not grow with `len(origins)`."""
    _check_covariates(data, origins)
    yield from iter_unchecked_windows(data, origins)


def iter_unchecked_windows(
    data: PredictionInput, origins: range
) -> Iterator[tuple[np.ndarray, Any]]:
    """Like `iter_windows`, but also for origins at which a covariate has no values."""
    model = data.model
    for span in _iter_spans(data, origins):
        dataset = model.make_dataset(_view_signal(data, span[0]), data.columns, span)
        for batch in split_origins(torch.tensor(span, device=model.device), model.layout):
            yield batch.cpu().numpy(), dataset.get_windows(batch - dataset.start)


def get_windows(data: PredictionInput, origins: range) -> Any:
    """Return the windows at `origins` as one batch, without the faults known at the first."""
    _check_covariates(data, origins)
    dataset = data.model.make_dataset(_view_signal(data, origins[0]), data.columns, origins)
    return dataset.get_windows(torch.tensor(origins, device=data.model.device) - dataset.start)


def get_actual_values(data: PredictionInput, origins: np.ndarray) -> np.ndarray:
    """Return the readings after `origins`, as `[origin, step, target sensor, variable]`."""
    step_indices = origins[:, None] + data.model.config.steps
    return data.signal.values[step_indices].take(data.target_columns, axis=2)


def _iter_spans(data: PredictionInput, origins: range) -> Iterator[range]:
    """Split `origins` into spans of bounded size, within which the same faults are known."""
    span_step_count = max(_MAX_SPAN_ELEMENTS // len(data.columns), _MIN_SPAN_STEPS)
    span_size = max(1, span_step_count // origins.step)
    for span in data.quality.split_origins(origins, data.masks_stuck):
        for offset in range(0, len(span), span_size):
            yield span[offset : offset + span_size]


def _view_signal(data: PredictionInput, origin: int) -> Signal:
    """Return the signal as `origin` may see it. The next call may overwrite its values."""
    if origin == len(data.signal) - 1:
        return data.signal
    values = data.quality.view_signal(origin, data.masks_stuck).values
    return dataclasses.replace(data.signal, values=values)


def _check_covariates(data: PredictionInput, origins: range) -> None:
    check_covariates(data.signal, origins, data.model.layout.window, data.model.config.max_horizon)

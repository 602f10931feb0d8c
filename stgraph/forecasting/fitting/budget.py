"""Stage 5 of a fit: the batch size, and how much work goes into validation and calibration."""

import dataclasses
import math

from torch import Tensor

from stgraph.forecasting.fitting.objective import Objective
from stgraph.forecasting.fitting.origins import subsample_origins
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.training.batch_size import choose_batch_size
from stgraph.utils.timer import Timer

_MIN_VALIDATION_WINDOWS = 32
_MIN_VALIDATION_ELEMENTS = 40_000
_TRAINING_TO_VALIDATION_RATIO = 8  # in windows, so that validation does not outlast a short fit
_VALIDATION_TIME_FRACTION = 0.01  # of the time limit, for one validation pass
_INTERVAL_TIME_FRACTION = 0.03  # of the time limit, for training the interval model
_CALIBRATION_PASS_COUNT = 8.0  # collecting residuals takes as long as this many validation passes
# Training windows for the interval model, per validation window.
_TRAINED_WINDOW_RATIO = 3
_CLOSED_FORM_WINDOW_RATIO = 1 / 4
_INTERVAL_STEPS_PER_NETWORK_STEP = 2
_MIN_INTERVAL_STEPS = 300
_MAX_INTERVAL_STEPS = 2500
_INTERVAL_STEP_SECONDS = 0.0012
_REFIT_TIME_FACTOR = 1.3  # of the pipeline's first fit, as the refit has more steps
_UPDATE_STEP_FRACTION = 1 / 8  # of the first fit's optimizer steps
_MIN_UPDATE_STEPS = 20
# A batch with this many series, or of this duration, can be timed reliably.
_MIN_TIMED_SERIES = 500
_MIN_TIMED_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class FitBudget:
    """The amounts of work that memory, `max_steps` and `time_limit` allow.

    Attributes:
        training_origins: All training origins, on the model's device.
        validation_origins: The validation origins that the budget allows, on that device.
        batch_size: Windows per optimizer step.
        max_steps: The limit on optimizer steps, if any.
        is_warm: Whether training starts from the complete networks of a warm start.
        validation_window_count: The limit on validation windows.
        max_interval_steps: The limit on optimizer steps of the interval model.
        reserved_seconds: The time for calibration and for refitting the pipeline.
    """

    training_origins: Tensor
    validation_origins: Tensor
    batch_size: int
    max_steps: int | None
    is_warm: bool
    validation_window_count: int
    max_interval_steps: int
    reserved_seconds: float

    def count_calibration_windows(self, is_trained: bool) -> int:
        """Return the number of training windows from whose residuals the interval model learns."""
        if self.validation_window_count == 1:  # the time limit allows no more
            return 1
        if is_trained:
            return self.validation_window_count * _TRAINED_WINDOW_RATIO
        return max(int(self.validation_window_count * _CLOSED_FORM_WINDOW_RATIO), 2)

    def count_interval_steps(self, network_step_count: int) -> int:
        """Return the limit on the interval model's steps, after `network_step_count` steps."""
        step_count = _INTERVAL_STEPS_PER_NETWORK_STEP * network_step_count
        return max(_MIN_INTERVAL_STEPS, min(self.max_interval_steps, step_count))


def allocate_budget(
    plan: FitPlan, objective: Objective, pipeline_seconds: float, is_warm: bool
) -> FitBudget:
    """Divide the budget. With a time limit, this times a forward pass."""
    model = objective.model
    timer = plan.timer
    training_origins = plan.training_origins.to(plan.device)
    max_steps = _choose_max_steps(plan, is_warm)
    window_count = _count_validation_windows(plan, model, max_steps)
    window_seconds = 0.0
    interval_steps = _MAX_INTERVAL_STEPS
    if window_count and math.isfinite(timer.limit):
        window_seconds = _measure_window_seconds(objective, training_origins, timer)
        affordable_count = int(_VALIDATION_TIME_FRACTION * timer.limit / window_seconds)
        can_afford_two = 2 * _CALIBRATION_PASS_COUNT * window_seconds < timer.limit
        window_count = min(window_count, max(2 if can_afford_two else 1, affordable_count))
        affordable_steps = int(_INTERVAL_TIME_FRACTION * timer.limit / _INTERVAL_STEP_SECONDS)
        interval_steps = min(affordable_steps, _MAX_INTERVAL_STEPS)
    validation_origins = subsample_origins(plan.validation_origins, window_count)
    reserved_seconds = _REFIT_TIME_FACTOR * pipeline_seconds if plan.should_refit else 0.0
    if len(validation_origins):
        reserved_seconds += _CALIBRATION_PASS_COUNT * window_count * window_seconds
        reserved_seconds += max(_MIN_INTERVAL_STEPS, interval_steps) * _INTERVAL_STEP_SECONDS
    return FitBudget(
        training_origins=training_origins,
        validation_origins=validation_origins.to(plan.device),
        batch_size=_choose_batch_size(plan, model, window_seconds),
        max_steps=max_steps,
        is_warm=is_warm,
        validation_window_count=window_count,
        max_interval_steps=interval_steps,
        reserved_seconds=reserved_seconds,
    )


def _choose_max_steps(plan: FitPlan, is_warm: bool) -> int | None:
    if plan.warm_start is None or plan.options.has_stopping_rule:
        return plan.options.max_steps
    fraction = _UPDATE_STEP_FRACTION if is_warm else 1
    return max(round(plan.warm_start.model.optimizer_step_count * fraction), _MIN_UPDATE_STEPS)


def _count_validation_windows(plan: FitPlan, model: ForecastModel, max_steps: int | None) -> int:
    if model.has_network_quantiles and not model.is_trainable:
        return 0  # there is no epoch to select and no interval to calibrate
    window_elements = plan.layout.series * len(plan.config.steps)
    count = plan.config.tags.calibration_cells // window_elements
    if max_steps:
        trained_window_count = max_steps * _choose_batch_size(plan, model, window_seconds=0)
        affordable_count = trained_window_count // _TRAINING_TO_VALIDATION_RATIO
        count = min(count, max(_MIN_VALIDATION_ELEMENTS // window_elements, affordable_count))
    return max(count, _MIN_VALIDATION_WINDOWS)


def _choose_batch_size(plan: FitPlan, model: ForecastModel, window_seconds: float) -> int:
    origin_count = len(plan.training_origins)
    # A recursive strategy trains on one call of its network, but forecasts with many.
    seconds = window_seconds * len(model.strategy.submodels) / len(model.strategy.call_sequence)
    batch_size = plan.training.batch_size or choose_batch_size(
        node_count=plan.layout.nodes,
        max_horizon=plan.layout.reach,
        origin_count=origin_count,
        is_gpu=plan.device.type == "cuda",
        forecast_budget=plan.timer.limit / seconds if seconds else math.inf,
    )
    return min(batch_size, origin_count)


def _measure_window_seconds(objective: Objective, origins: Tensor, timer: Timer) -> float:
    """Time the forecast of one window, on batches that grow until the measurement is reliable."""
    count = 1
    objective.model(objective.dataset.get_windows(origins[-1:]))  # the first call is slower
    while True:
        batch = origins[-count:]
        start_seconds = timer.elapsed_seconds
        objective.model(objective.dataset.get_windows(batch)).forecast.cpu()
        seconds = timer.elapsed_seconds - start_seconds
        is_large = count * objective.model.layout.nodes > _MIN_TIMED_SERIES
        if len(batch) < count or (is_large and count > 1) or seconds > _MIN_TIMED_SECONDS:
            return max(seconds, 1e-6) / len(batch)
        count *= 2 if count == 1 else 4

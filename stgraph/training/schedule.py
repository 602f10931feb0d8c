"""The learning rate schedule and the stopping rule."""

import dataclasses
import math

MAX_EPOCHS = 300

# The default patience covers this many steps, within bounds in epochs.
_PATIENCE_STEPS = 120
_MIN_PATIENCE = 6
_MAX_PATIENCE = 30
# The warm-up ends after this many steps or this fraction of the budget, whichever comes first.
_WARM_UP_STEPS = 50
_WARM_UP_FRACTION = 0.05
_DECAY_FRACTION = 0.7  # of the budget, over which the learning rate decays to 0
_IMPROVEMENT_FACTOR = 0.999  # an error counts as an improvement below this multiple of the best
_PLATEAUS_PER_PATIENCE = 3  # so that lower learning rates are tried before stopping
_EMA_SPAN_DIVISOR = 20  # the moving average spans the step count divided by this
_MAX_EMA_SPAN = 2000
_TYPICAL_EPOCH_COUNT = 25  # the progress bar's estimate while validation still improves


@dataclasses.dataclass
class TrainingProgress:
    """The mutable state of a schedule, which a checkpoint stores.

    Attributes:
        stale_epoch_count: Epochs since the last improvement of the validation error.
        lr_factor: The reduction of the learning rate after plateaus and divergences.
        is_stopped: Whether a callback or repeated divergence has ended training.
    """

    epoch: int = 0
    step_count: int = 0
    seconds: float = 0.0
    best_error: float = math.inf
    stale_epoch_count: int = 0
    lr_factor: float = 1.0
    divergence_count: int = 0
    is_stopped: bool = False
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Linear warm-up, then linear decay to the end of the budget, or halving on plateaus.

    Attributes:
        peak_lr: The peak learning rate.
        is_annealed: If false, the learning rate is constant and parameters are not averaged.
        steps_per_epoch: The number of steps in an epoch.
        total_steps: The step budget, including the refit phase. With one, training runs to its end.
        refit_fraction: The fraction of the budget that follows the last validation.
        requested_patience: The user's `patience`, which also ends a fit that has a budget.
    """

    peak_lr: float
    is_annealed: bool
    steps_per_epoch: int
    total_steps: int | None
    refit_fraction: float = 0.0
    requested_patience: int | None = None

    @property
    def steps_before_refit(self) -> float:
        """The step budget up to the last validation."""
        return round(self.total_steps * (1 - self.refit_fraction)) if self.total_steps else math.inf

    @property
    def patience(self) -> int:
        """The number of epochs without improvement after which training stops."""
        epoch_count = math.ceil(_PATIENCE_STEPS / self.steps_per_epoch)
        return self.requested_patience or min(max(_MIN_PATIENCE, epoch_count), _MAX_PATIENCE)

    def compute_lr(self, progress: TrainingProgress, budget_fraction: float) -> float:
        """Return the learning rate when `budget_fraction` of the budget has been used."""
        if not self.is_annealed:
            return self.peak_lr * progress.lr_factor
        warm_up = max(
            (progress.step_count + 1) / _WARM_UP_STEPS,
            budget_fraction / _WARM_UP_FRACTION,
            1 / (self.total_steps or math.inf),
        )
        decay = max(1 - budget_fraction, 0.0) / _DECAY_FRACTION
        return self.peak_lr * progress.lr_factor * min(1.0, warm_up) * min(1.0, decay)

    def compute_ema_weight(self, progress: TrainingProgress) -> float:
        """Return the weight of the new parameters in their moving average."""
        if not self.is_annealed:
            return 1.0
        return 1 / min(1 + progress.step_count / _EMA_SPAN_DIVISOR, _MAX_EMA_SPAN)

    def record_error(self, progress: TrainingProgress, error: float) -> bool:
        """Update `progress` with an epoch's validation error, and return whether it is the best."""
        is_improvement = error < _IMPROVEMENT_FACTOR * progress.best_error
        progress.stale_epoch_count = 0 if is_improvement else progress.stale_epoch_count + 1
        plateau_length = max(self.patience // _PLATEAUS_PER_PATIENCE, 1)
        is_plateau = not is_improvement and progress.stale_epoch_count % plateau_length == 0
        if is_plateau and self.is_annealed and not self.total_steps:
            progress.lr_factor /= 2
        is_best = error < progress.best_error
        progress.best_error = min(error, progress.best_error)
        return is_best

    def is_finished(self, progress: TrainingProgress) -> bool:
        """Return whether the epochs with validation are over."""
        if progress.is_stopped or progress.step_count >= self.steps_before_refit:
            return True
        if self.total_steps:
            return progress.stale_epoch_count >= (self.requested_patience or math.inf)
        return progress.stale_epoch_count >= self.patience or progress.epoch >= MAX_EPOCHS

    def count_refit_steps(self, progress: TrainingProgress) -> int:
        """Return the length of the refit phase, in proportion to the steps that improved the model."""
        if self.total_steps and progress.step_count >= self.steps_before_refit:
            return self.total_steps - progress.step_count
        stale_fraction = progress.stale_epoch_count / max(progress.epoch, 1)
        useful_steps = progress.step_count * (1 - stale_fraction)
        step_count = math.ceil(useful_steps * self.refit_fraction / (1 - self.refit_fraction))
        if self.total_steps:
            return min(step_count, self.total_steps - progress.step_count)
        return step_count

    def estimate_total_steps(self, progress: TrainingProgress) -> int:
        """Return the total for the progress bar."""
        epoch_count = progress.epoch - progress.stale_epoch_count + self.patience
        if not progress.stale_epoch_count:
            epoch_count = max(epoch_count, _TYPICAL_EPOCH_COUNT)
        return self.total_steps or min(epoch_count, MAX_EPOCHS) * self.steps_per_epoch

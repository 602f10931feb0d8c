"""Epochs with validation, early stopping, checkpoints, a time limit and divergence recovery."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from stgraph.exceptions import DivergenceError, FitWarning, warn_user
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.loop import StepArguments, copy_state, run_steps
from stgraph.training.schedule import Schedule, TrainingProgress
from stgraph.training.training_step import TrainingStep
from stgraph.utils.devices import set_seed
from stgraph.utils.distributed import all_reduce_mean, broadcast_state, get_rank
from stgraph.utils.timer import Timer, get_time
from stgraph.utils.type_aliases import Callback

_REFIT_EMA_FRACTION = 0.25  # of the refit phase so far, which the moving average spans
_DIVERGENCE_LR_DIVISOR = 10
_MAX_DIVERGENCES = 4
_MAX_BUDGET_FRACTION = 0.99  # so that no step has a learning rate of 0
# These strides separate the random streams of different seeds and processes.
_SEED_STRIDE = 1_000_003
_RANK_STRIDE = 2**24


@dataclasses.dataclass
class Trainer:
    """Trains `step.objective`, and leaves it with the parameters that validated best.

    Attributes:
        step: The training step.
        schedule: The learning rate schedule and the stopping rule.
        indices: The training samples.
        batch_size: The number of samples per step, over all processes.
        validate: Returns the validation error, or `None` if there is no validation data.
        time_limit: The seconds for `run_epochs` and `run_refit` together.
        seed: Seeds shuffling and dropout.
        checkpoint: Receives the state after each epoch, and provides the initial state.
        callbacks: Each receives every history row, and stops training by returning `True`.
        show_progress: Show a progress bar.
        is_warm_start: Keep the initial parameters unless an epoch validates better. Ctrl-C then
            propagates, because the caller still has those parameters.
        is_interrupted: Whether Ctrl-C ended `run_epochs`.
    """

    step: TrainingStep
    schedule: Schedule
    indices: Tensor
    batch_size: int
    validate: Callable[[], float | None]
    time_limit: float | None
    seed: int
    checkpoint: Checkpoint | None
    callbacks: Sequence[Callback]
    show_progress: bool
    is_warm_start: bool = False
    is_interrupted: bool = False
    progress: TrainingProgress = dataclasses.field(default_factory=TrainingProgress)

    @torch.enable_grad()
    def run_epochs(self) -> None:
        """Train up to the last validation, and load the best parameters."""
        objective = self.step.objective
        self.best_state = copy_state(objective)
        if self.checkpoint and self.checkpoint.initial_state:
            self._load_state(self.checkpoint.initial_state)
        self.timer = Timer(start_time=get_time() - self.progress.seconds)
        if self.is_warm_start and not self.progress.epoch:
            objective.eval()
            self.progress.best_error = self.validate() or math.inf
        with self._open_progress_bar("Fitting", self.progress.step_count) as bar:
            try:
                while not self._is_finished():
                    self._finish_epoch(run_steps(self.step, self._iter_epoch(bar)), bar)
            except KeyboardInterrupt:
                if self.is_warm_start:
                    raise
                self.is_interrupted = True
                warn_user("The fit was interrupted, and keeps its best model so far.", FitWarning)
                if self.progress.best_error == math.inf and self._has_finite_parameters():
                    self.best_state = copy_state(objective)
            bar.total = bar.n
        objective.load_state_dict(self.best_state)
        objective.zero_grad()

    def run_refit(self, indices: Tensor, time_limit: float) -> None:
        """Spend the rest of the budget on `indices`, while the learning rate decays to 0.

        The steps and seconds are added to the last row of the history.
        """
        objective = self.step.objective
        timer = Timer(max(time_limit, 1e-6))
        initial_state = copy_state(objective)
        self.step.resume_training()
        with self._open_progress_bar("Refitting on all data", 0) as bar:
            run_steps(self.step, self._iter_refit(indices, timer, bar))
        self.step.optimizer_step.swap_averages()
        objective.zero_grad()
        broadcast_state(objective)
        if not self._has_finite_parameters():
            objective.load_state_dict(initial_state)
        progress = self.progress
        progress.seconds += timer.elapsed_seconds
        progress.history[-1] |= {"steps": progress.step_count, "seconds": progress.seconds}

    def _iter_epoch(self, bar: tqdm) -> Iterator[StepArguments]:
        progress = self.progress
        schedule = self.schedule
        order = torch.randperm(len(self.indices), generator=self._seed_epoch())
        # The last batch is filled from the start, because a CUDA graph has a fixed batch size.
        order = order.repeat(2)[: schedule.steps_per_epoch * self.batch_size]
        bar.total = schedule.estimate_total_steps(progress)
        time_fraction = self._measure_time_fraction()
        for batch in self.indices[order.to(self.indices.device)].split(self.batch_size):
            fraction = max(time_fraction, progress.step_count / (schedule.total_steps or math.inf))
            lr = schedule.compute_lr(progress, min(fraction, _MAX_BUDGET_FRACTION))
            ema_weight = schedule.compute_ema_weight(progress)
            progress.step_count += 1
            yield StepArguments(batch, lr, ema_weight)
            time_fraction = self._measure_time_fraction()
            if self._is_over_budget(time_fraction):
                return
            if self.time_limit and fraction:
                bar.total = int(progress.step_count * (1 - schedule.refit_fraction) / fraction) + 1
            bar.update()

    def _iter_refit(self, indices: Tensor, timer: Timer, bar: tqdm) -> Iterator[StepArguments]:
        bar.total = step_count = self.schedule.count_refit_steps(self.progress)
        initial_lr = self.schedule.compute_lr(self.progress, 1 - self.schedule.refit_fraction)
        shape = step_count, self.batch_size
        batches = indices[torch.randint(len(indices), shape, generator=self._seed_epoch())]
        for step_index, batch in enumerate(batches):
            fraction = max(step_index / step_count, timer.elapsed_seconds / timer.limit)
            if fraction >= 1:
                return
            self.progress.step_count += 1
            ema_weight = 1 / (1 + _REFIT_EMA_FRACTION * step_index)
            yield StepArguments(batch, initial_lr * (1 - fraction), ema_weight)
            bar.update()

    def _finish_epoch(self, loss: float, bar: tqdm) -> None:
        progress = self.progress
        progress.epoch += 1
        error = self._validate_averages(loss)
        self.step.optimizer_step.finish_epoch(loss if error is None else error)
        progress.seconds = self.timer.elapsed_seconds
        row = {
            "epoch": progress.epoch,
            "steps": progress.step_count,
            "seconds": progress.seconds,
            "loss": loss,
            "validation": math.nan if error is None else error,
        }
        progress.history.append(row)
        bar.set_postfix(epoch=progress.epoch, validation=error, refresh=False)
        if self.checkpoint:
            self.checkpoint.write_state(self._collect_state())
        results = [callback(dict(row)) for callback in self.callbacks]
        should_stop = any(isinstance(result, bool | np.bool_) and result for result in results)
        progress.is_stopped |= all_reduce_mean(should_stop) > 0

    def _validate_averages(self, loss: float) -> float | None:
        """Return the validation error of the averaged parameters, and keep them if it is the best."""
        objective = self.step.objective.eval()
        self.step.optimizer_step.swap_averages()
        broadcast_state(objective)
        error = self.validate()
        is_finite = math.isfinite(loss + (error or 0)) and self._has_finite_parameters()
        if is_finite:
            is_best = self.schedule.record_error(self.progress, loss if error is None else error)
            if is_best or error is None:
                self.best_state = copy_state(objective)
        self.step.optimizer_step.swap_averages()
        if not is_finite:
            self._recover_from_divergence()
        return error

    def _recover_from_divergence(self) -> None:
        """Restore the best parameters, and lower the learning rate."""
        progress = self.progress
        progress.divergence_count += 1
        progress.lr_factor /= _DIVERGENCE_LR_DIVISOR
        progress.is_stopped |= progress.divergence_count >= _MAX_DIVERGENCES
        is_over_budget = self._is_over_budget(self._measure_time_fraction())
        if progress.best_error == math.inf and (progress.is_stopped or is_over_budget):
            raise DivergenceError(
                f"The loss or the forecasts became NaN or infinite by step {progress.step_count}, "
                "and no epoch ended with a finite model. Pass a lower lr=, or check the network."
            )
        self.step.objective.load_state_dict(self.best_state)
        self.step.optimizer_step.reset_state(_DIVERGENCE_LR_DIVISOR)

    def _is_finished(self) -> bool:
        """The time limit does not end training before there is a finite model."""
        has_model = self.progress.epoch > 0 and self.progress.best_error < math.inf
        is_out_of_time = self._is_out_of_time(self._measure_time_fraction())
        return (is_out_of_time and has_model) or self.schedule.is_finished(self.progress)

    def _is_out_of_time(self, time_fraction: float) -> bool:
        return time_fraction >= 1 - self.schedule.refit_fraction

    def _is_over_budget(self, time_fraction: float) -> bool:
        is_out_of_steps = self.progress.step_count >= self.schedule.steps_before_refit
        return is_out_of_steps or self._is_out_of_time(time_fraction)

    def _measure_time_fraction(self) -> float:
        if self.time_limit is None:
            return 0.0
        return self.timer.elapsed_seconds / max(self.time_limit, 1e-6)

    def _has_finite_parameters(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self.step.optimizer_step.parameters)

    def _seed_epoch(self) -> torch.Generator:
        """Seed from the epoch number alone, so that a resumed fit draws the same numbers."""
        seed = self.seed * _SEED_STRIDE + self.progress.epoch
        set_seed(seed + _RANK_STRIDE * (get_rank() + 1), self.indices.device)
        return torch.Generator().manual_seed(seed)

    def _open_progress_bar(self, description: str, initial: int) -> tqdm:
        is_disabled = not self.show_progress or get_rank() > 0
        return tqdm(desc=description, unit="step", disable=is_disabled, initial=initial)

    def _collect_state(self) -> dict[str, Any]:
        return {
            "progress": dataclasses.asdict(self.progress),
            "objective": self.step.objective.state_dict(),
            "best_state": self.best_state,
            "optimizer_step": self.step.optimizer_step.state_dict(),
        }

    def _load_state(self, state: dict[str, Any]) -> None:
        self.progress = TrainingProgress(**state["progress"])
        self.best_state = state["best_state"]
        self.step.objective.load_state_dict(state["objective"])
        self.step.optimizer_step.load_state_dict(state["optimizer_step"])

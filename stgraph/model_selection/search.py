"""The trials of one call of `tune`."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from stgraph.data.signal import Signal
from stgraph.exceptions import FitWarning, InsufficientDataError, NetworkContractError, warn_user
from stgraph.forecasting.evaluation.metrics import MetricAccumulator, describe_failures
from stgraph.forecasting.forecaster import Forecaster
from stgraph.model_selection.common_targets import ExcludedTargets, iter_fold_forecasts
from stgraph.model_selection.keywords import SHARED_FIT_KEYWORDS, extract_keywords
from stgraph.model_selection.splits import Fold
from stgraph.utils.optional_imports import OPTUNA
from stgraph.utils.timer import Timer
from stgraph.utils.type_aliases import Callback

TUNABLE_ARGUMENTS = ["window", "lookback", "strategy", "loss"]  # of `Forecaster`

_RANDOM_TRIAL_COUNT = 5  # before the sampler uses the results
_MAX_INITIAL_FAILURES = 10  # if so many trials fail and none completes, no setting is the cause
_UNPRUNED_TRIAL_COUNT = 3
_UNPRUNED_EPOCH_COUNT = 2
_MAX_PRUNING_TIME_FRACTION = 0.6  # of a trial's time limit; after it, the trial finishes
_MAX_SCORED_ELEMENTS = 1_000_000
_MIN_SCORED_ORIGINS = 64
_CALENDAR_FACTORS = 2 * 3 * 7  # the prime factors of 24 hours and 7 days


class Search:
    """Fits each trial on the steps before `split`, and scores it on the same targets after it.

    Args:
        model: The configuration that the trials vary.
        signal: The data.
        split: The first validation step.
        metric: A column of `evaluate`.
        fit_keywords: The keywords of each trial's `fit`.
    """

    def __init__(
        self,
        model: Forecaster,
        signal: Signal,
        split: int,
        metric: str,
        fit_keywords: dict[str, Any],
    ):
        self.model = model
        self.signal = signal
        self.split = split
        self.metric = metric
        self.fit_keywords = fit_keywords
        self.optuna = OPTUNA.load()
        self.fold = Fold(1, split, len(signal), _choose_stride(model, signal, split))
        self.excluded: ExcludedTargets | None = None  # those of the first complete trial
        self.first_error: Exception | None = None
        self.rows: list[dict[str, Any]] = []
        sampler = self.optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIAL_COUNT, seed=fit_keywords.get("seed", 0)
        )
        pruner = self.optuna.pruners.MedianPruner(_UNPRUNED_TRIAL_COUNT, _UNPRUNED_EPOCH_COUNT + 1)
        with self._disable_logging():
            self.study = self.optuna.create_study(sampler=sampler, pruner=pruner)

    def rank_changes(self) -> list[dict[str, Any]]:
        """Return the distinct changes of the complete trials, the best and then the earliest first.

        If no trial is complete, the first error is raised.
        """
        trials = self.study.get_trials(states=[self.optuna.trial.TrialState.COMPLETE])
        if not trials and self.first_error:
            raise self.first_error
        ranked = [trial.params for trial in sorted(trials, key=lambda trial: trial.value)]
        return [changes for index, changes in enumerate(ranked) if changes not in ranked[:index]]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trial so far."""
        return pd.DataFrame(self.rows).rename_axis("trial")

    def warm_up(self) -> None:
        """Fit for one step, so that imports and compilation do not count toward the first trial."""
        if not self.model.settings.is_closed_form:
            changes: dict[str, Any] = {"max_steps": 1, "validation": 0, "callbacks": ()}
            model, fit_keywords = apply_changes(self.model, self.fit_keywords, changes)
            with contextlib.suppress(Exception):  # the first trial reports it
                model.fit(self.signal[: self.split], progress=False, **fit_keywords)

    def run_trial(self, distributions: Mapping[str, Any]) -> None:
        """Run a trial. Without `distributions` it is the unchanged model."""
        states = self.optuna.trial.TrialState
        timer = Timer()
        with self._disable_logging():
            trial = self.study.ask(dict(distributions))
        score = None
        try:
            score = self._score_trial(trial)
            state = states.COMPLETE
        except self.optuna.TrialPruned:
            state = states.PRUNED
        except Exception as error:  # a network or its library may raise any type
            self.first_error = self.first_error or error
            if self.excluded is None and len(self.rows) + 1 >= _MAX_INITIAL_FAILURES:
                raise self.first_error from None
            warn_user(f"The trial with {trial.params} failed: {error}", FitWarning)
            state = states.FAIL
        with self._disable_logging():
            self.study.tell(trial, score, state)
        result = {self.metric: score, "state": state.name.lower(), "seconds": timer.elapsed_seconds}
        self.rows.append(result | trial.params)

    def _score_trial(self, trial: Any) -> float:
        model, fit_keywords = apply_changes(self.model, self.fit_keywords, trial.params)
        if (
            "loss" not in trial.params
        ):  # the validation errors of different losses are not comparable
            callbacks = fit_keywords.get("callbacks", ())
            fit_keywords["callbacks"] = [*callbacks, self._make_pruning_callback(trial)]
        model.fit(self.signal[: self.split], progress=False, **fit_keywords)
        return self._score_model(model)

    def _score_model(self, model: Forecaster) -> float:
        schema = model._model.schema
        metrics = MetricAccumulator(model.settings.steps, schema.targets, schema.variables, [])
        excluded = ExcludedTargets.from_union([self.excluded or ExcludedTargets()])
        for batch in iter_fold_forecasts(model, self.signal, self.fold, [], excluded):
            metrics.add_batch(batch.values, batch.actual)
        if metrics.failure_count:
            raise NetworkContractError(describe_failures(metrics.failure_count))
        if self.excluded is not None and len(excluded) > len(self.excluded):
            raise InsufficientDataError(
                f"It has no data to forecast {len(excluded) - len(self.excluded):,} targets on "
                "which the other trials are scored."
            )
        if not math.isfinite(score := metrics.to_frame()[self.metric].iloc[0]):
            raise InsufficientDataError(
                f"The validation span gives no {self.metric}. Check that it holds readings."
            )
        self.excluded = excluded
        return float(score)

    def _make_pruning_callback(self, trial: Any) -> Callback:
        def prune_trial(row: Mapping[str, float]) -> None:
            trial.report(row["validation"], int(row["epoch"]))
            is_early = row["seconds"] < _MAX_PRUNING_TIME_FRACTION * self.fit_keywords["time_limit"]
            if is_early and trial.params and trial.should_prune():
                raise self.optuna.TrialPruned  # returning True would still calibrate and refit

        return prune_trial

    @contextlib.contextmanager
    def _disable_logging(self) -> Iterator[None]:
        logging = self.optuna.logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.WARNING)
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)


def apply_changes(
    model: Forecaster, fit_keywords: dict[str, Any], changes: Mapping[str, Any]
) -> tuple[Forecaster, dict[str, Any]]:
    """Return copies of `model` and `fit_keywords`, each with the `changes` that belong to it."""
    remaining = dict(changes)
    config = model.settings
    fit_keywords = fit_keywords | extract_keywords(remaining, SHARED_FIT_KEYWORDS)
    training = dataclasses.replace(config.training, **extract_keywords(remaining, ["loss"]))
    arguments = extract_keywords(remaining, TUNABLE_ARGUMENTS)
    model = copy.copy(model)
    model.settings = dataclasses.replace(
        config, training=training, network_options=config.network_options | remaining, **arguments
    )
    return model, fit_keywords


def _choose_stride(model: Forecaster, signal: Signal, split: int) -> int:
    """Return a stride that keeps scoring cheap, and moves the origins through the day and week."""
    window_elements = signal.values[0].size * len(model.settings.steps)
    origin_count = max(_MIN_SCORED_ORIGINS, _MAX_SCORED_ELEMENTS // window_elements)
    stride = max(1, (len(signal) - split - model.settings.max_horizon) // origin_count)
    while math.gcd(stride, _CALENDAR_FACTORS) > 1:
        stride -= 1
    return stride

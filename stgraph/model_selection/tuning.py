"""Hyperparameter search within a time limit."""

import itertools
from collections.abc import Mapping
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from stgraph.data.signal import as_signal
from stgraph.exceptions import FitWarning, InvalidArgumentError, warn_user
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.forecaster import Forecaster, SignalLike, TimeLike
from stgraph.io.options import READ_KEYWORDS
from stgraph.model_selection.candidates import ModelLike
from stgraph.model_selection.keywords import SHARED_FIT_KEYWORDS, extract_keywords
from stgraph.model_selection.search import TUNABLE_ARGUMENTS, Search, apply_changes
from stgraph.model_selection.search_space import (
    build_default_space,
    list_network_options,
    to_distribution,
)
from stgraph.model_selection.splits import find_split
from stgraph.utils.timer import Timer
from stgraph.utils.validation import check_choice, check_positive_int

_METRICS = "mae", "rmse", "mse", "mape"
# Fractions of the time limit.
_TRIAL_TIME_FRACTION = 1 / 15
_FINAL_FIT_TIME_FRACTION = 1 / 5
_MAX_FINAL_FITS = 5
_FIXED_FIT_KEYWORDS = "validation", "time_limit", "callbacks"


class Tuned(Forecaster):
    """The fitted Forecaster that `tune` chose.

    Attributes:
        best: The changes from the original model; empty if none did better.
        trials: A row for each trial, with its score, `state`, `seconds` and changes. Trial 0 is the
            original model.
    """

    best: dict[str, Any]
    trials: pd.DataFrame

    def __init__(self, model: Forecaster, best: dict[str, Any], trials: pd.DataFrame):
        vars(self).update(vars(model))
        self.label = f"{model.label}, tuned"
        self.best = best
        self.trials = trials


def tune(
    signal: SignalLike,
    model: ModelLike = "atgraph",
    space: Mapping[str, Any] | None = None,
    *,
    time_limit: float,
    trials: int | None = None,
    validation: float | TimeLike = 0.125,
    metric: str = "mae",
    progress: bool = True,
    **options: Any,
) -> Tuned:
    """Search for the best settings with Optuna, and fit them on all of `signal`.

    Pass only data that may be trained on: `tune` has no test span. The first trial is the original
    model, so the result is never worse than that on validation. A trial that raises an error or
    returns NaN is marked as failed, and the search continues.

    Args:
        signal: A Signal, a DataFrame or a path.
        model: A name, a network class or a configured Forecaster, which is copied.
        space: For each name, a list of choices, a pair `(low, high)`, or an Optuna distribution. The
            names are the network's options, those of `fit`, `window`, `lookback`, `strategy` and
            `loss`. By default, the model's own space without what the call sets.
        time_limit: Seconds for the whole call. A trial gets up to a fifteenth, and the final fit at
            least a fifth.
        trials: The maximum number of trials.
        validation: The fraction at the end on which the trials are scored, or its first time.
        metric: `"mae"`, `"rmse"`, `"mse"` or `"mape"`.
        progress: Show a progress bar on standard error.
        **options: Arguments of `Forecaster`, and options of `fit` and `read`.

    Returns:
        The fitted model, with its `trials` and its `best` changes.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=7, freq="h")
        >>> space = {"season": [12, 24]}
        >>> model = sg.tune(signal, "seasonal", space, time_limit=600, trials=2, progress=False)
        >>> len(model.trials)
        2
    """
    check_choice("metric", metric, _METRICS)
    fit_keywords = extract_keywords(options, SHARED_FIT_KEYWORDS)
    read_options = extract_keywords(options, READ_KEYWORDS)
    fit_options = FitOptions.from_keywords(
        time_limit=time_limit, validation=validation, **fit_keywords
    )
    timer = Timer(time_limit, fit_options.start_time)
    forecaster = _to_forecaster(model, options)
    distributions = _build_distributions(forecaster, space, fit_keywords)
    signal = as_signal(signal, read_options)
    split = find_split(signal, "validation", validation, forecaster.settings.max_horizon)

    trial_seconds = _TRIAL_TIME_FRACTION * time_limit
    search = Search(forecaster, signal, split, metric, fit_keywords | {"time_limit": trial_seconds})
    numbers = itertools.count() if trials is None else range(check_positive_int("trials", trials))
    search.warm_up()
    for number in tqdm(numbers, desc="Tuning", unit="trial", disable=not progress):
        search.run_trial(distributions if number else {})
        seconds_after_next_trial = timer.remaining_seconds - search.table.seconds.median()
        if seconds_after_next_trial < _FINAL_FIT_TIME_FRACTION * time_limit:
            break

    def fit_final_model(changes: dict[str, Any]) -> Tuned:
        final_model, keywords = apply_changes(forecaster, fit_keywords, changes)
        seconds = max(timer.remaining_seconds, trial_seconds)
        final_model.fit(
            signal, validation=validation, time_limit=seconds, progress=progress, **keywords
        )
        return Tuned(final_model, changes, search.table)

    *preferred_changes, last_changes = search.rank_changes()[:_MAX_FINAL_FITS]
    for changes in preferred_changes:
        try:
            return fit_final_model(changes)
        except Exception as error:  # no trial was fitted on the validation span
            warn_user(
                f"The final fit with {changes} failed, so the next best trial is used: {error}",
                FitWarning,
            )
    return fit_final_model(last_changes)


def _to_forecaster(model: ModelLike, arguments: dict[str, Any]) -> Forecaster:
    if not isinstance(model, Forecaster):
        return Forecaster(model, **arguments)
    for name in arguments:
        check_choice("option", name, SHARED_FIT_KEYWORDS + READ_KEYWORDS)
    return model


def _build_distributions(
    model: Forecaster, space: Mapping[str, Any] | None, fit_keywords: dict[str, Any]
) -> dict[str, Any]:
    if space is None:
        space = build_default_space(model.settings, fit_keywords)
    if not space:
        raise InvalidArgumentError(f"{model.settings.name} has nothing to tune. Pass a space=.")
    valid_names = list_network_options(model.settings, space) + TUNABLE_ARGUMENTS
    valid_names += [name for name in SHARED_FIT_KEYWORDS if name not in _FIXED_FIT_KEYWORDS]
    for name in space:
        check_choice("setting", name, valid_names)
    return {name: to_distribution(name, values) for name, values in space.items()}

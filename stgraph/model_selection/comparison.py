"""Comparison of several models on the same origins."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import pandas as pd
from tqdm.auto import tqdm

from stgraph.data.signal import as_signal
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.evaluation.metrics import GROUP_AXES, describe_failures
from stgraph.forecasting.forecaster import Forecaster, Levels, SignalLike, TimeLike
from stgraph.forecasting.inference.prediction import parse_levels
from stgraph.io.options import READ_KEYWORDS
from stgraph.model_selection.candidates import Models, build_candidates, describe_setups
from stgraph.model_selection.experiment import Experiment, Run
from stgraph.model_selection.keywords import SHARED_FIT_KEYWORDS, extract_keywords
from stgraph.model_selection.significance import compute_p_value
from stgraph.model_selection.splits import make_rolling_folds
from stgraph.utils.validation import check_choice, check_positive_int


class Comparison(pd.DataFrame):
    """The table of `compare`, with its fitted models. Tables derived from it are plain frames.

    Attributes:
        models: For each label, the Forecaster of the first seed and the last fold.
        fits: The Forecaster of each `(label, seed, fold)`. Folds count from 1.
    """

    _internal_names_set = pd.DataFrame._internal_names_set | {"models", "fits"}
    models: dict[str, Forecaster]
    fits: dict[tuple[str, int, int], Forecaster]

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, fits: dict[tuple[str, int, int], Forecaster], first_seed: int
    ) -> Self:
        """Attach the fitted models to `table`."""
        comparison = cls(table)
        comparison.fits = fits
        comparison.models = {
            label: model for (label, seed, _), model in fits.items() if seed == first_seed
        }
        return comparison


def compare(
    signal: SignalLike,
    models: Models = ("atgraph", "linear"),
    *,
    window: int | None = None,
    horizon: int | Iterable[int] | None = None,
    lookback: int | None = None,
    test: float | int | TimeLike = 0.2,
    folds: int = 1,
    seeds: int | Iterable[int] = 1,
    by: str | None = None,
    stride: int = 1,
    level: Levels | None = None,
    hours: tuple[float, float] | None = None,
    preset: str = "default",
    target_sensors: str | int | Iterable[str | int] | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Fit each model on the start of the data, and score all of them on the same later targets.

    `last` and `ha` are always included. A model that fails has the reason in its `error` column.
    One that returns NaN for a target has an infinite error.

    Args:
        signal: A Signal, a DataFrame or a path.
        models: Names, network classes or configured Forecasters, or a mapping from labels to them.
            Forecasters are copied, and keep their own settings.
        window: For the models that are not Forecasters. By default the first Forecaster's, or 12.
        horizon: Like `window`. All models must have the same.
        lookback: For the models that are not Forecasters.
        test: The fraction or the number of steps at the end to score, or their first time.
        folds: Divide the test span into this many parts, and fit on all data before each. The
            origins stay the same.
        seeds: The number of fits of each model that depends on a seed, or their seeds.
        by: `"step"`, `"sensor"`, `"variable"`, `"seed"` or `"fold"`, as a second index level.
        stride: As in `Forecaster.evaluate`.
        level: As in `Forecaster.evaluate`.
        hours: As in `Forecaster.evaluate`.
        preset: For the models that are not Forecasters.
        target_sensors: Like `horizon`.
        progress: Show a progress bar on standard error.
        **options: Options of `fit`, which give every model the same budget, and of `read`.

    Returns:
        A row for each model, the best first. It has the columns of `evaluate`, `mase` and
        `quantile_loss`, as means over the seeds; `parameters`; `seconds` per fit; `mae_std` and
        `rmse_std` over the seeds; `p_value`, from a Diebold-Mariano test against the first model;
        `setup`, if presets or lookbacks differ; and `error`.

    Examples:
        >>> signal = sg.simulate(sensors=4, days=14, freq="h")
        >>> scores = sg.compare(signal, ["seasonal"], validation=0, progress=False)
        >>> sorted(scores.index)
        ['ha', 'last', 'seasonal']
    """
    check_choice("by", by, [None, *GROUP_AXES, "seed", "fold"])
    for name in options:
        check_choice("option", name, SHARED_FIT_KEYWORDS + READ_KEYWORDS)
    fit_keywords = extract_keywords(options, SHARED_FIT_KEYWORDS)
    seeds = list_seeds(seeds, FitOptions.from_keywords(**fit_keywords).seed)
    levels = parse_levels(level)
    signal = as_signal(signal, options)
    arguments = {
        "window": window,
        "horizon": horizon,
        "lookback": lookback,
        "target_sensors": target_sensors,
    }
    arguments = {name: value for name, value in arguments.items() if value is not None}
    candidates = build_candidates(models, preset, arguments)
    max_horizon = candidates["last"].settings.max_horizon
    splits = make_rolling_folds(signal, test, folds, max_horizon, stride)
    experiment = Experiment(signal, splits, seeds, fit_keywords, by, levels, hours)
    return run_comparison(experiment, candidates, progress)


def run_comparison(
    experiment: Experiment,
    candidates: dict[str, Forecaster],
    progress: bool,
    record_run: Callable[[str, Run], None] = lambda *_: None,
) -> Comparison:
    """Return the table of `compare`. `record_run` receives each label and run as it finishes."""
    runs, errors = _run_candidates(experiment, candidates, progress, record_run)
    max_horizon = next(iter(candidates.values())).settings.max_horizon
    overlap = math.ceil(max_horizon / experiment.folds[0].stride)
    tables = _rank_candidates(experiment, runs, overlap)
    tables |= {label: pd.DataFrame({"mae": [math.nan]}) for label in errors if label not in runs}
    table = pd.concat(tables, names=["model", experiment.by])
    labels = table.index.get_level_values("model")
    table = table.assign(
        setup=labels.map(describe_setups(candidates).get), error=labels.map(errors.get)
    )
    table = table.astype({name: "Int64" for name in ("n", "parameters") if name in table})
    fits = {(label, run.seed, run.fold): run.model for label in runs for run in runs[label]}
    table = table if experiment.by else table.droplevel(1)
    return Comparison.from_table(table, fits, experiment.seeds[0])


def list_seeds(seeds: int | Iterable[int], first_seed: int) -> list[int]:
    """Return the distinct seeds of an iterable, or as many consecutive seeds as a number says."""
    if not isinstance(seeds, Iterable):
        return list(range(first_seed, first_seed + check_positive_int("seeds", seeds)))
    unique_seeds = list(dict.fromkeys(seeds))
    check_positive_int("The number of seeds", len(unique_seeds))
    return unique_seeds


def _run_candidates(
    experiment: Experiment,
    candidates: dict[str, Forecaster],
    progress: bool,
    record_run: Callable[[str, Run], None],
) -> tuple[dict[str, list[Run]], dict[str, str]]:
    """Return the runs of each model, and the error message of each that failed."""
    runs = {}
    errors = {}
    for label in (bar := tqdm(candidates, unit="model", disable=not progress)):
        bar.set_description(label)
        model_runs = []
        try:
            for run in experiment.iter_runs(candidates[label]):
                record_run(label, run)
                model_runs.append(run)
            runs[label] = model_runs
        except Exception as error:
            errors[label] = f"{type(error).__name__}: {error}"
    runs = experiment.align_targets(runs)
    for label, model_runs in runs.items():
        if failure_count := sum(run.metrics.failure_count for run in model_runs):
            errors[label] = describe_failures(failure_count)
    return runs, errors


def _rank_candidates(
    experiment: Experiment, runs: dict[str, list[Run]], overlap: int
) -> dict[str, pd.DataFrame]:
    """Return each model's rows, the best model first, with p-values against the best."""
    if not runs:
        return {}
    tables = {label: experiment.summarize_metrics(runs[label]) for label in runs}
    # The rows of `by` may differ in size, so they are weighted, which gives the pooled MAE.
    mae = pd.Series(
        {label: (table.mae * table.n).sum() / table.n.sum() for label, table in tables.items()}
    )
    best_label, *other_labels = mae.sort_values(kind="stable").index
    ranked_tables = {best_label: tables[best_label].assign(p_value=math.nan)}
    best_losses = experiment.average_losses(runs[best_label])
    for label in other_labels:
        differences = experiment.average_losses(runs[label]) - best_losses
        table = tables[label]
        p_values = [compute_p_value(differences[row].to_numpy(), overlap) for row in table.index]
        table = table.assign(p_value=p_values)
        ranked_tables[label] = table.assign(p_value=table.p_value.where(table.mae < math.inf))
    return ranked_tables

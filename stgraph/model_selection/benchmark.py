"""Comparison of models under the protocol of the traffic forecasting literature."""

import copy
import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stgraph import datasets
from stgraph.data.signal import Signal, as_signal
from stgraph.exceptions import DataWarning, InvalidArgumentError, warn_user
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.forecaster import Forecaster, Levels, SignalLike
from stgraph.forecasting.inference.prediction import parse_levels
from stgraph.io.options import READ_KEYWORDS
from stgraph.model_selection.benchmark_protocols import (
    PROTOCOLS,
    BenchmarkProtocol,
    read_published_scores,
)
from stgraph.model_selection.candidates import Models, build_candidates
from stgraph.model_selection.comparison import Comparison, list_seeds, run_comparison
from stgraph.model_selection.experiment import Experiment, Run
from stgraph.model_selection.keywords import SHARED_FIT_KEYWORDS, extract_keywords
from stgraph.model_selection.result_files import ResultFiles
from stgraph.utils.paths import PathLike
from stgraph.utils.validation import check_choice, check_positive_int, to_list

STANDARD_PROTOCOL = "standard"
_CUSTOM_DATASET = "custom"


def run_benchmark(
    dataset: SignalLike,
    models: Models = ("atgraph",),
    *,
    seeds: int | Iterable[int] = 1,
    lookback: int | None = 12,
    refit: bool | None = False,
    split: str = "test",
    fractions: Sequence[float] | None = None,
    window: int = 12,
    horizon: int | Iterable[int] = 12,
    stride: int = 1,
    level: Levels | None = None,
    preset: str = "default",
    baselines: bool = True,
    out: PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Score models under the protocol of the METR-LA and PEMS tables, beside the published scores.

    The windows are split in time order. Every window of `split` is scored on all of its observed
    targets, and the errors are pooled. Published rows are added only if the dataset has them, and
    all models follow their protocol exactly, as they do by default.

    Args:
        dataset: A name of `datasets.NAMES`, or a Signal, a DataFrame or a path.
        models: As in `compare`. A Forecaster without a `lookback` gets that of this call.
        seeds: The number of fits of each model that depends on a seed, or their seeds.
        lookback: The maximum number of steps that a forecast reads. `None` allows earlier days.
        refit: As in `Forecaster.fit`.
        split: The windows to score: `"test"`, or `"validation"` for choosing settings.
        fractions: The fractions of the windows for training and for validation. By default
            `(0.6, 0.2)` for PEMS03, 04, 07 and 08, and otherwise `(0.7, 0.1)`.
        window: The input steps of a window.
        horizon: The number of steps to forecast, or a list of the steps ahead.
        stride: Score only every so many windows.
        level: Also score the intervals, as in `compare`. Without it, `quantile_loss` is NaN.
        preset: For the models that are not Forecasters.
        baselines: Whether to include `last` and `ha`.
        out: A directory. Its `runs.csv` gains a row as soon as a fit is scored, and the result is
            saved there as `<dataset>-<split>.csv`.
        progress: Show a progress bar on standard error.
        **options: Options of `fit`, which give every model the same budget, and of `read`.

    Returns:
        The table of `compare`, with the errors at a quarter, half and all of the horizon, such as
        `mae_3`, `rmse_6` and `mape_12`. `protocol` is `"standard"`, or lists the deviations. The
        published rows follow, with labels such as `"STID (published)"` and their `source`.

    Examples:
        >>> signal = sg.simulate(sensors=4, days=14, freq="h")
        >>> scores = sg.run_benchmark(signal, ["last"], baselines=False, progress=False)
        >>> scores.filter(regex=r"^mae_[0-9]").columns.tolist()
        ['mae_3', 'mae_6', 'mae_12']
    """
    _check_arguments(split, refit, options)
    fit_keywords = extract_keywords(options, SHARED_FIT_KEYWORDS) | {"refit": refit}
    seeds = list_seeds(seeds, FitOptions.from_keywords(**fit_keywords).seed)
    levels = parse_levels(level)
    arguments = {"window": window, "horizon": horizon, "lookback": lookback}
    task = Forecaster("last", **arguments).settings  # type: ignore[arg-type]
    candidates = build_candidates(models, preset, arguments | {"horizon": task.steps}, baselines)
    candidates = {label: _adapt_model(model, lookback) for label, model in candidates.items()}
    files = None if out is None else ResultFiles.from_path(out)

    name, signal = _load_dataset(dataset, options)
    standard = _find_protocol(name, signal)
    protocol = dataclasses.replace(
        standard,
        fractions=standard.fractions if fractions is None else tuple(to_list(fractions)),
        window=task.window,
        steps=task.steps,
        stride=check_positive_int("stride", stride),
    )
    deviations = _list_deviations(protocol, standard, refit, options)
    descriptions = {
        label: ", ".join(deviations + _list_model_deviations(model, standard)) or STANDARD_PROTOCOL
        for label, model in candidates.items()
    }
    folds = protocol.split_windows(len(signal))
    fit_step_count = folds["test"].start
    # A signal with numbered steps has no time to pass. The half step survives rounding down.
    validation = (fit_step_count - folds["validation"].start + 0.5) / fit_step_count
    experiment = Experiment(
        signal,
        [folds[split]],
        seeds,
        fit_keywords | {"validation": validation},
        levels=levels,
        reported_steps=protocol.reported_steps,
        uses_raw_readings=True,
        scores_deciles=bool(levels),
    )

    def record_run(label: str, run: Run) -> None:
        if files is not None:
            keys = {"dataset": name, "split": split, "model": label, "seed": run.seed}
            details = {"protocol": descriptions[label]} | _describe_run(run, fit_keywords)
            scores = experiment.pool_metrics([run]).to_dict("records")[0]
            files.append_run(keys | scores | details)

    measured = run_comparison(experiment, candidates, progress, record_run)
    table = measured.assign(protocol=measured.index.map(descriptions))
    if standard.shape and split == "test" and set(descriptions.values()) <= {STANDARD_PROTOCOL}:
        table = pd.concat([table, read_published_scores(name).assign(protocol=STANDARD_PROTOCOL)])
    if files is not None:
        files.write_table(f"{name}-{split}", table)
    return Comparison.from_table(table, measured.fits, seeds[0])


def _check_arguments(split: str, refit: bool | None, options: dict[str, Any]) -> None:
    check_choice("split", split, ["test", "validation"])
    if split == "validation" and refit is not False:
        raise InvalidArgumentError(
            f"With refit={refit}, split='validation' would score rows that the models have "
            "learned. Pass refit=False."
        )
    if "validation" in options:
        raise InvalidArgumentError(
            f"The protocol sets the validation span, so validation={options['validation']!r} has "
            "no effect. Pass fractions=, or split='validation' to score that span."
        )
    for name in options:
        check_choice("option", name, SHARED_FIT_KEYWORDS + READ_KEYWORDS)


def _adapt_model(model: Forecaster, lookback: int | None) -> Forecaster:
    """Return a copy that has a lookback, and whose interrupted fit cannot count as finished."""
    model = copy.copy(model)
    if model.settings.lookback is None:
        model.settings = dataclasses.replace(model.settings, lookback=lookback)
    model._keeps_interrupted_fit = False
    return model


def _load_dataset(dataset: SignalLike, read_options: dict[str, Any]) -> tuple[str, Signal]:
    """A string without a file suffix is a name in the catalog."""
    if isinstance(dataset, str) and not Path(dataset).suffix:
        return dataset, datasets.load(dataset, **read_options)
    return _CUSTOM_DATASET, as_signal(dataset, read_options)


def _find_protocol(name: str, signal: Signal) -> BenchmarkProtocol:
    """Return the protocol of the dataset. It has a `shape` only if the published scores apply."""
    protocol = PROTOCOLS.get(name, BenchmarkProtocol())
    shape = signal.values.shape[:2]
    if protocol.shape in (None, shape):
        return protocol
    warn_user(
        f"The published scores are omitted, because they are for {name} with {protocol.shape} "
        f"steps and sensors, and the loaded data has {shape}.",
        DataWarning,
    )
    return BenchmarkProtocol(protocol.fractions)


def _list_deviations(
    protocol: BenchmarkProtocol,
    standard: BenchmarkProtocol,
    refit: bool | None,
    read_options: dict[str, Any],
) -> list[str]:
    """Read options change a published dataset, but they define any other."""
    deviations = [
        f"{name}={getattr(protocol, name)}"
        for name in ("fractions", "window", "stride")
        if getattr(protocol, name) != getattr(standard, name)
    ]
    if protocol.steps != standard.steps:
        is_contiguous = len(protocol.steps) == protocol.steps[-1]
        deviations.append(f"horizon={protocol.steps[-1] if is_contiguous else [*protocol.steps]}")
    if refit is not False:
        deviations.append(f"refit={refit}")
    if standard.shape:
        deviations += [f"{name}={value!r:.40}" for name, value in read_options.items()]
    return deviations


def _list_model_deviations(model: Forecaster, standard: BenchmarkProtocol) -> list[str]:
    config = model.settings
    deviations = []
    if config.lookback is None or config.lookback > standard.window:
        deviations.append(f"lookback={config.lookback}")
    if config.target_sensors:
        deviations.append(f"target_sensors={list(config.target_sensors)}")
    return deviations


def _describe_run(run: Run, fit_keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the columns that tell a row of `runs.csv` from those of other calls."""
    history = run.model.history
    options = {name: value for name, value in fit_keywords.items() if name != "seed"}
    return {
        "optimizer_steps": int(history.steps.max()) if len(history) else 0,
        "settings": run.model.label,
        "fit_options": ", ".join(f"{name}={value}" for name, value in options.items()),
        "finished": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
    }

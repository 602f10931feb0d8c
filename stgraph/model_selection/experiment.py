"""The fits and backtests of one model over the seeds and folds of a comparison."""

import copy
import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from stgraph.data.signal import Signal
from stgraph.forecasting.config.model_options import find_ineffective_options
from stgraph.forecasting.evaluation.metrics import GROUP_AXES, MetricAccumulator
from stgraph.forecasting.forecaster import Forecaster
from stgraph.model_selection.common_targets import ExcludedTargets, iter_fold_forecasts
from stgraph.model_selection.raw_forecasts import iter_raw_forecasts
from stgraph.model_selection.scaled_metrics import ScaledMetricAccumulator
from stgraph.model_selection.splits import Fold
from stgraph.utils.time_grid import is_within_hours

_STEP_METRICS = "mae", "rmse", "mape"


@dataclasses.dataclass(frozen=True)
class Run:
    """One fit and its backtest.

    Attributes:
        seconds: The duration of the fit.
        losses: The MAE at each origin, with a column for each step, sensor or variable if the
            comparison is grouped by one of them.
        excluded: The observed targets that `metrics` and `losses` omit.
    """

    model: Forecaster
    seed: int
    fold: int
    seconds: float
    metrics: MetricAccumulator
    losses: pd.DataFrame
    excluded: ExcludedTargets

    @property
    def parameter_count(self) -> int:
        """The number of the network's parameters."""
        return sum(parameter.numel() for parameter in self.model.network.parameters())

    @property
    def depends_on_seed(self) -> bool:
        """Whether another seed could give another result."""
        return self.model.settings.tags.uses_seed or not self.model.history.empty


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The data, the splits and the options that all models of a comparison share.

    Attributes:
        reported_steps: The steps ahead whose errors get columns of their own, such as `mae_3`.
        uses_raw_readings: Mask no fault in the inputs of a forecast, and exclude no observed target.
        scores_deciles: Compute `quantile_loss`, whose bounds cost more than most forecasts.
    """

    signal: Signal
    folds: list[Fold]
    seeds: list[int]
    fit_keywords: dict[str, Any]
    by: str | None = None
    levels: list[float] = dataclasses.field(default_factory=list)
    hours: tuple[float, float] | None = None
    reported_steps: tuple[int, ...] = ()
    uses_raw_readings: bool = False
    scores_deciles: bool = True

    def iter_runs(self, model: Forecaster) -> Iterator[Run]:
        """Yield a run for each fold and seed. A deterministic fit is reused for all seeds."""
        for fold in self.folds:
            first_run = self._run_fold(model, fold, self.seeds[0])
            yield first_run
            for seed in self.seeds[1:]:
                if first_run.depends_on_seed:
                    yield self._run_fold(model, fold, seed)
                else:
                    yield dataclasses.replace(first_run, seed=seed)

    def align_targets(self, runs: dict[str, list[Run]]) -> dict[str, list[Run]]:
        """Score again each run that includes a target which another run has excluded."""
        all_runs = list(itertools.chain(*runs.values()))
        unions = {
            fold.number: ExcludedTargets.from_union(
                run.excluded for run in all_runs if run.fold == fold.number
            )
            for fold in self.folds
        }

        def align_run(run: Run) -> Run:
            excluded = unions[run.fold]
            if len(run.excluded) == len(excluded):
                return run
            metrics, losses = self._backtest_fold(run.model, self.folds[run.fold - 1], excluded)
            return dataclasses.replace(run, metrics=metrics, losses=losses, excluded=excluded)

        return {label: list(map(align_run, runs[label])) for label in runs}

    def summarize_metrics(self, runs: list[Run]) -> pd.DataFrame:
        """Return a row for each value of `by`. Folds are pooled, and seeds are averaged."""
        tables: list[pd.DataFrame] = []
        for seed in self.seeds:
            seed_runs = [run for run in runs if run.seed == seed]
            pools = [[run] for run in seed_runs] if self.by == "fold" else [seed_runs]
            tables += map(self.pool_metrics, pools)
        groups = pd.concat(tables).groupby(level=0, sort=False)
        has_several_seeds = len(self.seeds) > 1 and self.by != "seed"
        deviations = groups[["mae", "rmse"]].std(ddof=int(has_several_seeds)).add_suffix("_std")
        return groups.mean().join(deviations)

    def average_losses(self, runs: list[Run]) -> pd.DataFrame:
        """Return the MAE at each origin over the seeds, with a column for each value of `by`."""
        tables = [run.losses.set_axis(self._get_row_labels(run), axis=1) for run in runs]
        return pd.concat(tables).groupby(level=0).mean()

    def pool_metrics(self, runs: list[Run]) -> pd.DataFrame:
        """Return the metrics over all targets of `runs`, with a row for each value of `by`."""
        other_metrics = (run.metrics for run in runs[1:])
        metrics = functools.reduce(
            MetricAccumulator.merge_sums, other_metrics, copy.copy(runs[0].metrics)
        )
        table = metrics.to_frame(self.by if self.by in GROUP_AXES else None)
        table = table.drop(columns="n_in_sample")  # every fold follows its fitted data
        for step, name in itertools.product(self.reported_steps, _STEP_METRICS):
            table[f"{name}_{step}"] = metrics.to_frame("step").loc[step, name]
        return table.set_axis(self._get_row_labels(runs[0])).assign(
            parameters=runs[-1].parameter_count, seconds=np.mean([run.seconds for run in runs])
        )

    def _get_row_labels(self, run: Run) -> list[Any]:
        if self.by in ("seed", "fold"):
            return [getattr(run, self.by)]
        return list(run.metrics.axis_labels[self.by]) if self.by else [0]

    def _run_fold(self, model: Forecaster, fold: Fold, seed: int) -> Run:
        model = copy.copy(model)
        history = self.signal[: fold.fit_stop or fold.start]
        fit_keywords: dict[str, Any] = self.fit_keywords | {"seed": seed}
        config = model.settings
        for name in find_ineffective_options(config.entry, config.transforms, fit_keywords):
            del fit_keywords[name]
        start_time = time.perf_counter()
        model.fit(history, progress=False, **fit_keywords)
        seconds = time.perf_counter() - start_time
        excluded = ExcludedTargets()
        metrics, losses = self._backtest_fold(model, fold, excluded)
        return Run(model, seed, fold.number, seconds, metrics, losses, excluded)

    def _backtest_fold(
        self, model: Forecaster, fold: Fold, excluded: ExcludedTargets
    ) -> tuple[MetricAccumulator, pd.DataFrame]:
        """Return the metrics and the losses of the fold's forecasts."""
        history = self.signal[: fold.start]
        metrics = ScaledMetricAccumulator(model._model, history, self.levels, self.scores_deciles)
        levels = metrics.required_levels
        if self.uses_raw_readings:
            batches = iter_raw_forecasts(model, self.signal, fold, levels)
        else:
            batches = iter_fold_forecasts(model, self.signal, fold, levels, excluded)
        hour_mask = None if self.hours is None else is_within_hours(self.signal.times, self.hours)
        averaged_axes = [axis for axis, name in enumerate(GROUP_AXES, start=1) if name != self.by]
        losses = []
        for batch in batches:
            if hour_mask is not None:
                batch.actual[~hour_mask[batch.time_indices]] = np.nan
            metrics.add_batch(batch.values, batch.actual)
            errors = torch.from_numpy(batch.values[..., 0] - batch.actual).abs()
            origin_losses = errors.nanmean(averaged_axes).reshape(len(batch.origins), -1)
            losses.append(pd.DataFrame(origin_losses.numpy(), batch.origins))
        return metrics, pd.concat(losses)

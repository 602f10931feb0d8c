"""Metrics from running sums, so that no result depends on the batch size."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.exceptions import DataWarning, InvalidArgumentError, warn_user
from stgraph.forecasting.inference.forecast_batch import NO_TIME, ForecastBatch
from stgraph.utils.time_grid import is_within_hours

GROUP_AXES = ("step", "sensor", "variable")


class MetricAccumulator:
    """Running sums for each step, sensor and variable.

    A metric consists of its terms in `compute_terms` and its formula in `compute_metrics`.

    Attributes:
        failure_count: The number of targets whose forecast is not finite.
    """

    def __init__(
        self,
        steps: Sequence[int],
        sensors: Sequence[str],
        variables: Sequence[str],
        levels: list[float],
    ):
        self.axis_labels = dict(zip(GROUP_AXES, (steps, sensors, variables)))
        self.levels = levels
        self.sums: dict[str, Tensor] = {}
        self.failure_count = 0

    def compute_terms(self, y: Tensor, forecast: Tensor, bounds: list[Tensor]) -> dict[str, Tensor]:
        """Return what each target adds to each sum, as `[origin, step, sensor, variable]`."""
        error = (forecast - y).abs()
        nonzero_mask = y != 0
        terms = {
            "count": torch.ones_like(y),
            "absolute_error": error,
            "squared_error": error.square(),
            "relative_error": (error / y.abs()).where(nonzero_mask, 0),
            "nonzero_count": nonzero_mask,
            "actual": y,
            "squared_actual": y.square(),
        }
        for level, lower, upper in zip(self.levels, bounds[::2], bounds[1::2]):
            terms[f"coverage_{level:g}"] = 100 * ((lower <= y) & (y <= upper))
            terms[f"interval_score_{level:g}"] = compute_interval_score(y, lower, upper, level)
        return terms

    def compute_metrics(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the columns of the result, from the sums of the terms in each of its rows."""
        count = sums["count"]
        mse = sums["squared_error"] / count
        total_variation = sums["squared_actual"] - sums["actual"].square() / count
        has_variation = total_variation > 1e-12 * sums["squared_actual"]
        metrics = {
            "mae": sums["absolute_error"] / count,
            "mse": mse,
            "rmse": mse.sqrt(),
            "mape": 100 * sums["relative_error"] / sums["nonzero_count"],
            "r2": (1 - sums["squared_error"] / total_variation).where(has_variation, torch.nan),
            "rmsre": 100 * mse.sqrt() / (sums["actual"] / count),
            "n": count.long(),
            "n_in_sample": sums["in_sample_count"].long(),
        }
        for level in self.levels:
            for name in f"coverage_{level:g}", f"interval_score_{level:g}":
                metrics[name] = sums[name] / count
        return metrics

    def add_batch(
        self, values: np.ndarray, actual: np.ndarray, in_sample_mask: np.ndarray | bool = False
    ) -> None:
        """Add the fields of a `ForecastBatch`, except where `actual` is NaN.

        A forecast or a bound that is NaN has an infinite error, so that it cannot improve a score.
        """
        forecast, *bounds = torch.from_numpy(values).unbind(4)
        y = torch.from_numpy(actual).double()
        mask = ~y.isnan()
        self.failure_count += int((mask & ~forecast.isfinite()).sum())
        terms = self.compute_terms(y, forecast, bounds)
        terms["in_sample_count"] = torch.as_tensor(in_sample_mask)[..., None, None]
        sums = {name: term.where(mask, 0).sum(0).double() for name, term in terms.items()}
        self._add_sums({name: x.masked_fill(x.isnan(), torch.inf) for name, x in sums.items()})

    def merge_sums(self, other: "MetricAccumulator") -> Self:
        """Add the sums of `other`, which has the same labels."""
        self._add_sums(other.sums)
        self.failure_count += other.failure_count
        return self

    def to_frame(self, by: str | None = None) -> pd.DataFrame:
        """Return the metrics, with one row for each label of the axis `by`, or one in all."""
        summed_axes = [axis for axis, name in enumerate(GROUP_AXES) if name != by]
        sums = {name: values.sum(summed_axes).view(-1) for name, values in self.sums.items()}
        columns = {name: values.numpy() for name, values in self.compute_metrics(sums).items()}
        return pd.DataFrame(columns, pd.Index(self.axis_labels[by], name=by) if by else None)

    def _add_sums(self, sums: dict[str, Tensor]) -> None:
        self.sums = {name: self.sums.get(name, 0) + values for name, values in sums.items()}


def score_batches(
    batches: Iterable[ForecastBatch], by: str | None, hours: tuple[float, float] | None
) -> pd.DataFrame:
    """Return the table of `Forecaster.evaluate`. A target belongs to the month of its local time."""
    accumulators: dict[int, MetricAccumulator] = {}
    for batch in batches:
        labels = batch.labels
        time_indices = batch.time_indices
        if not accumulators:
            months, hour_mask = _classify_times(labels.target_times, by, hours)
        for month in np.unique(months[time_indices[time_indices != NO_TIME]]):
            mask = (hour_mask[time_indices] & (months[time_indices] == month))[..., None, None]
            if month not in accumulators:
                accumulators[month] = MetricAccumulator(
                    labels.steps, labels.sensors, labels.variables, labels.levels
                )
            actual = np.where(mask & batch.supported_mask, batch.actual, np.nan)
            accumulators[month].add_batch(batch.values, actual, batch.in_sample_mask)
    if failure_count := sum(accumulator.failure_count for accumulator in accumulators.values()):
        warn_user(describe_failures(failure_count), DataWarning)
    if by != "month":
        return accumulators[0].to_frame(by)
    ordinals = sorted(accumulators)
    index = pd.PeriodIndex.from_ordinals(ordinals, freq="M", name="month")
    return pd.concat([accumulators[month].to_frame() for month in ordinals]).set_axis(index)


def describe_failures(failure_count: int) -> str:
    """Return the message for a `MetricAccumulator.failure_count` above 0."""
    return (
        f"The model's forecast is NaN or infinite for {failure_count:,} observed targets, so its "
        "error is infinite. backtest lists them."
    )


def _classify_times(
    times: pd.Index, by: str | None, hours: tuple[float, float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each time's month ordinal (0 unless `by="month"`), and whether it is within `hours`."""
    months = np.broadcast_to(0, len(times))
    if by == "month":
        if not isinstance(times, pd.DatetimeIndex):
            raise InvalidArgumentError("by='month' needs a signal with timestamps.")
        months = times.tz_localize(None).to_period("M").asi8
    hour_mask = (
        np.broadcast_to(True, len(times)) if hours is None else is_within_hours(times, hours)
    )
    return months, hour_mask


def compute_interval_score(y: Tensor, lower: Tensor, upper: Tensor, level: float) -> Tensor:
    """Return the Winkler score: the width, plus a penalty for the distance outside the interval."""
    distance = (lower - y).clamp_min(0) + (y - upper).clamp_min(0)
    return upper - lower + 200 / (100 - level) * distance

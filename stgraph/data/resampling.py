"""Downsampling of a `Signal` to a lower frequency."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.exceptions import InvalidArgumentError
from stgraph.io.timestamps.calendar_periods import find_partial_periods_by_series
from stgraph.utils import time_grid
from stgraph.utils.time_grid import Freq
from stgraph.utils.validation import check_choice

if TYPE_CHECKING:
    from stgraph.data.signal import Signal

# Steps of this length or more vary in length, so they need not be a multiple of the old step.
_MIN_MONTH_LENGTH = 28 * time_grid.DAY


def resample_signal(signal: "Signal", freq: Freq, how: str, coverage: float | None) -> "Signal":
    """Aggregate `signal` to `freq`. `Signal.resample` describes the arguments."""
    check_choice("how", how, ["mean", "sum"])
    step_count = max([len(signal), *(len(covariate.values) for covariate in signal.inputs)])
    times, bin_indices, bin_sizes = assign_bins(signal.times, signal.freq, freq, step_count)

    def group_by_bin(values: np.ndarray) -> Any:
        return pd.DataFrame(values.reshape(len(values), -1)).groupby(bin_indices[: len(values)])

    groups = group_by_bin(signal.values)
    means = groups.mean().to_numpy()
    bin_sizes = bin_sizes[: len(means), None]
    if coverage is None and how == "mean":
        observed_mask = ~np.isnan(signal.values).reshape(len(signal), -1)
        is_covered = ~find_partial_periods_by_series(
            observed_mask, signal.times, signal.freq, times[: len(means)], freq
        )
    else:
        is_covered = groups.count().to_numpy() >= (1 if coverage is None else coverage) * bin_sizes
    values = np.where(is_covered, means * bin_sizes if how == "sum" else means, np.nan)

    covariates = []
    for covariate in signal.inputs:
        aggregation = "first" if covariate.categories else "mean"
        if covariate.is_event:  # the code 0 is no event
            aggregation = "max"
        aggregated_values = group_by_bin(covariate.values).agg(aggregation).to_numpy("f4")
        covariates.append(covariate.with_values(aggregated_values))
    return dataclasses.replace(
        signal,
        values=np.ascontiguousarray(values, "f4").reshape(-1, *signal.values.shape[1:]),
        times=times[: len(values)],
        freq=freq,
        inputs=tuple(covariates),
        options=dataclasses.replace(signal.options, freq=None),
    )


def assign_bins(
    times: pd.Index, old_freq: Freq, new_freq: Freq, step_count: int
) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Assign `step_count` steps of `old_freq`, starting at `times[0]`, to bins of `new_freq`.

    Returns:
        The time of each bin, the bin index of each step, and the number of steps that each bin has
        when it is complete.
    """
    _check_multiple(old_freq, new_freq)
    if isinstance(new_freq, int):
        bin_size = new_freq // old_freq
        bin_count = math.ceil(step_count / bin_size)
        bin_times = time_grid.make_time_index(times[0], bin_count, new_freq)
        return bin_times, np.arange(step_count) // bin_size, np.full(bin_count, bin_size)
    # The padding completes the first and the last bin.
    padding = 2 * time_grid.to_microseconds(new_freq) // time_grid.to_microseconds(old_freq) + 2
    first_time = time_grid.shift_times(times[0], -padding, old_freq)
    padded_times = time_grid.make_time_index(first_time, step_count + 2 * padding, old_freq)
    alignment = {} if time_grid.is_labeled_by_end(new_freq) else {"closed": "left", "label": "left"}
    bin_sizes = pd.Series(0, padded_times).resample(new_freq, **alignment).size()
    bin_indices = np.repeat(np.arange(len(bin_sizes)), bin_sizes)[padding : padding + step_count]
    first_bin = bin_indices[0]
    bin_times = bin_sizes.index[first_bin:].rename("time")
    return bin_times, bin_indices - first_bin, bin_sizes.to_numpy()[first_bin:]


def _check_multiple(old_freq: Freq, new_freq: Freq) -> None:
    old_length = time_grid.get_step_length(old_freq)
    new_length = time_grid.get_step_length(new_freq)
    has_other_type = isinstance(new_freq, int) != isinstance(old_freq, int)
    has_remainder = new_length % old_length and new_length < _MIN_MONTH_LENGTH
    if has_other_type or new_length < old_length or has_remainder:
        raise InvalidArgumentError(
            f"Cannot resample steps of {time_grid.format_freq(old_freq)!r} to "
            f"{time_grid.format_freq(new_freq)!r}: the new step must be a multiple of the old step."
        )

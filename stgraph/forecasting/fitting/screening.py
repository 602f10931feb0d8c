"""Validation of an update's readings against its own history and the model's statistics."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from stgraph.data.quality.mask import MAX_IN_MEMORY_ELEMENTS
from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, SchemaMismatchError, warn_user
from stgraph.forecasting.model.data_record import DataRecord
from stgraph.forecasting.model.time_bins import (
    compute_bin_means,
    count_bins_per_day,
    find_bin_edges,
    find_step_bins,
    get_bin_length,
    measure_distance,
)
from stgraph.forecasting.model.weekly_summary import (
    SIGNATURE_LENGTH,
    WEEK_COUNT,
    WEEK_DAYS,
    WeeklySummary,
    estimate_daily_change,
    pool_days,
)
from stgraph.utils.formatting import format_names

_REFERENCE_DAYS = WEEK_COUNT * WEEK_DAYS
_MAX_REFERENCE_AGE = 2 * WEEK_DAYS  # a series is not tested after a longer gap
_MIN_POOLED_DAYS = 3  # a mean of fewer days may hold only provisional readings
_SHIFT_NODE_COUNT = 8  # the nodes in which a time shift is searched
_MAX_REVISION_DISTANCE = 0.25  # in median distances between consecutive days
# In units of `WeeklySummary.daily_change`, or of `daily_spread` from a weekly mean.
_MAX_NETWORK_DISTANCE = 1.5  # for the median series
_MAX_SERIES_DISTANCE = 20.0


def screen_readings(record: DataRecord, signal: Signal, columns: np.ndarray) -> Signal:
    """Return `signal` without the readings that an update must not learn, or `signal` itself.

    Args:
        record: The record of the learned data.
        signal: The aligned data of the update, which ends with a reading.
        columns: The index of each node in `signal`.

    Raises:
        SchemaMismatchError: If most series contradict the learned readings.
    """
    if isinstance(signal.freq, int):  # step numbers do not identify a row across tables
        return signal
    summary = record.summary or WeeklySummary.from_signal(signal, columns, record.spans[-1, 1])
    summary = summary.align(summary.stop_bin, len(columns))
    bins_per_day = count_bins_per_day(signal.freq)
    stop_bin = int(find_step_bins(signal)[-1]) + 1
    bins = range(stop_bin - _REFERENCE_DAYS * bins_per_day, stop_bin)
    _check_time_shift(summary, signal, columns, bins)
    learned_days = summary.compute_days(signal, columns)
    is_revised = _find_revised_series(summary, learned_days, signal, columns)
    days = compute_bin_means(signal, columns, bins)[0].unflatten(0, (_REFERENCE_DAYS, -1))
    days[:, :, is_revised] = torch.nan
    is_new = _find_new_days(summary, learned_days, days, bins)
    weekly_means = _select_weekly_means(summary, bins)
    is_unusual = _find_unusual_days(summary, days, is_new, weekly_means).numpy()
    if not (is_revised.any() or is_unusual.any()):
        return signal
    day_edges = find_bin_edges(signal, bins)[::bins_per_day]
    return _drop_readings(signal, columns, day_edges, is_unusual, is_revised)


def _check_time_shift(
    summary: WeeklySummary, signal: Signal, columns: np.ndarray, bins: range
) -> None:
    """Reject a table that has the learned readings, but only at another time, ending in `bins`.

    A table that ends before the learned readings corrects the dates of the last update.
    """
    if bins.stop < summary.stop_bin:
        return
    # An exactly periodic series recurs by itself.
    mean_counts = summary.means.isfinite().sum((0, 1)).where(summary.daily_change != 0, 0).sum(1)
    nodes = mean_counts.argsort(descending=True, stable=True)[:_SHIFT_NODE_COUNT]
    nodes = nodes[mean_counts[nodes] > 0]
    expected = summary.means[:, :, nodes]
    mask = summary.pooled_mask[:, :, :, nodes]

    def find_matches(shifts: range) -> list[int]:
        shifted_bins = range(summary.bins.start + shifts[0], summary.bins.stop + shifts[-1])
        bin_means, _ = compute_bin_means(signal, columns[nodes.numpy()], shifted_bins)
        windows = bin_means.unfold(0, len(summary.bins), 1).movedim(-1, 1)
        means = pool_days(windows.unflatten(1, mask.shape[:3]), mask)
        is_equal = means == expected
        is_match = ((means - expected).isnan() | is_equal).flatten(1).all(1)
        return [
            shifts[index]
            for index in (is_match & is_equal.flatten(1).any(1)).nonzero()[:, 0].tolist()
            if len(expected[is_equal[index]].unique()) >= SIGNATURE_LENGTH
        ]

    if not len(nodes) or find_matches(range(1)):
        return
    last_shift = bins.stop - summary.stop_bin
    if shifts := find_matches(range(last_shift - len(bins), last_shift + 1)):
        shift = min(shifts, key=abs)
        duration = np.timedelta64(abs(shift) * get_bin_length(signal.freq), "us").item()
        raise SchemaMismatchError(
            f"The data repeats the last readings that the model has learned, {duration} "
            f"{'later' if shift > 0 else 'earlier'}. Check the dates and the time zone of the "
            "table. If they are correct, call fit."
        )


def _find_revised_series(
    summary: WeeklySummary, learned_days: Tensor, signal: Signal, columns: np.ndarray
) -> np.ndarray:
    """Return `[node, variable]`: whether most of the learned weeks have other means now."""
    mask = summary.pooled_mask
    differences = (pool_days(learned_days, mask) - summary.means).abs()
    # The last learned day may have been incomplete.
    last_day = learned_days.abs().flatten(0, 2)
    last_day[: summary.stop_bin - summary.bins.start - mask.size(2)] = 0
    differences = (differences - pool_days(last_day.view_as(mask), mask)).clamp_min(0)
    distances = differences.where(mask.sum(1) >= _MIN_POOLED_DAYS, torch.nan).nanmean(1)
    scale = _estimate_median_change(learned_days.flatten(0, 1))
    distance = distances.nanmedian(0).values / scale.where(scale > 0, summary.daily_change)
    is_compared = distance.isfinite().numpy()
    is_revised = is_compared & (distance > _MAX_REVISION_DISTANCE).numpy()
    # The means of sensors with similar levels are close, so a swap needs an exact comparison.
    suspects = np.flatnonzero((distance > 0).any(1).numpy())
    if len(suspects):
        nodes = summary.identify_nodes(signal, columns[suspects])
        is_revised[suspects[(nodes >= 0) & (nodes != suspects)]] = True
    if is_revised.sum() > is_compared.sum() / 2:
        raise SchemaMismatchError(
            f"The readings of {_format_sensors(signal, columns, is_revised)} differ from those "
            "that the model has learned for the same times. Check the units, the times and the "
            "order of the columns. If the history was revised on purpose, call fit."
        )
    return is_revised


def _find_new_days(
    summary: WeeklySummary, learned_days: Tensor, days: Tensor, bins: range
) -> Tensor:
    """Return `[day, node, variable]`: whether `days`, in `bins`, may hold unlearned readings."""
    is_changed = (pool_days(learned_days, summary.pooled_mask) - summary.means).abs() > 0
    is_learned = (summary.pooled_mask & ~is_changed[:, None]).flatten(0, 2)
    is_learned = torch.cat([is_learned, torch.zeros_like(is_learned[:1])])
    indices = torch.arange(bins.start, bins.stop) - summary.bins.start
    indices[(indices < 0) | (indices >= len(summary.bins))] = -1
    return (days.isfinite() & ~is_learned[indices].view_as(days)).any(1)


def _select_weekly_means(summary: WeeklySummary, bins: range) -> Tensor:
    """Return the means of the weeks that have not expired, as days that start like `bins`."""
    bins_per_day = summary.means.size(1)
    week_stops = summary.bins.start + WEEK_DAYS * bins_per_day * torch.arange(1, WEEK_COUNT + 1)
    ages = (bins.stop - week_stops.clamp_max(summary.stop_bin)) / bins_per_day
    # The mean of a few days may lack the days off.
    means = summary.means.where(summary.pooled_mask.sum(1) > WEEK_DAYS / 2, torch.nan)
    has_reference = means[ages.abs() <= _MAX_REFERENCE_AGE].isfinite().flatten(0, 1).any(0)
    return means.where(has_reference, torch.nan).roll(-bins.start % bins_per_day, 1)


def _find_unusual_days(
    summary: WeeklySummary, days: Tensor, is_new: Tensor, weekly_means: Tensor
) -> Tensor:
    """Return `[day, node, variable]`: the new days of the last week that resemble no other day.

    A series with under a week of other days is compared with `weekly_means`. A change that has
    lasted longer than a week is accepted, and so is every older day.
    """
    tested_days = range(-WEEK_DAYS - 1, 0)
    is_new[: tested_days.start] = False
    reference_days = days.masked_fill(is_new[:, None], torch.nan)
    has_reference = reference_days.isfinite().any(1)
    has_history = (has_reference.sum(0) >= WEEK_DAYS) & has_reference[-_MAX_REFERENCE_AGE:].any(0)
    daily_change = summary.daily_change
    daily_change = daily_change.where(daily_change > 0, estimate_daily_change(reference_days))
    # After a change of level, the last week describes the series better than the last year.
    daily_change = daily_change.fmax(_estimate_median_change(reference_days[tested_days.start :]))
    is_unusual = torch.zeros_like(is_new)
    for day in tested_days:
        distance = torch.where(
            has_history,
            _find_min_distance(days[day], reference_days) / daily_change,
            _find_min_distance(days[day], weekly_means) / summary.daily_spread,
        )
        distance = distance.where(distance.isfinite(), torch.nan)
        # Learned readings have the distance 0, so a late sensor does not decide for the others.
        distance = distance.where(is_new[day], 0 * distance)
        is_unusual[day] = distance > _MAX_SERIES_DISTANCE
        is_unusual[day] |= distance.nanmedian() > _MAX_NETWORK_DISTANCE
        is_unusual[day] |= _is_placeholder(days[day].where(has_history, torch.nan), reference_days)
        is_unusual[day] &= is_new[day]
        reference_days[day] = days[day].masked_fill(is_unusual[day], torch.nan)
    is_unusual &= ~is_unusual[tested_days.start :].all(0)
    is_unusual[tested_days.start] = False
    return is_unusual


def _is_placeholder(day: Tensor, reference_days: Tensor) -> Tensor:
    """Return `[variable]`: whether one value, such as 0, fills `day` far more than any other day.

    Noisy counts and quiet days are close to 0, so a distance does not find such a day.
    """
    days = torch.cat([day[None], reference_days.where(day.isfinite(), torch.nan)]).flatten(1, 2)
    counts = days.isfinite().sum(1)
    is_varying = days.isfinite() & (days != days.nanmedian(1, keepdim=True).values)
    fractions = (is_varying.sum(1) / counts).where(counts > counts[0] / 2, torch.inf)
    is_testable = fractions[1:].isfinite().sum(0) >= WEEK_DAYS
    return is_testable & (fractions[0] < fractions[1:].amin(0) / 2)


def _find_min_distance(day: Tensor, other_days: Tensor) -> Tensor:
    """Return `[node, variable]`, or infinity for a series without a comparable day."""
    return measure_distance(day, other_days).nan_to_num(torch.inf, torch.inf).amin(0)


def _estimate_median_change(days: Tensor) -> Tensor:
    return measure_distance(days[1:], days[:-1]).nanmedian(0).values


def _drop_readings(
    signal: Signal,
    columns: np.ndarray,
    day_edges: np.ndarray,
    is_unusual: np.ndarray,
    is_revised: np.ndarray,
) -> Signal:
    """Return `signal` without the unusual days and the revised series, and warn about them."""
    unusual_days = np.flatnonzero(is_unusual.any((1, 2)))
    if signal.values.size > MAX_IN_MEMORY_ELEMENTS:  # too large to copy, so only rows can be cut
        unusual_days = np.flatnonzero(is_unusual.all((1, 2)))
        if not len(unusual_days):
            return signal
        _warn_about_days(signal, columns, day_edges[unusual_days[0] :], is_unusual)
        return signal[: int(day_edges[unusual_days[0]])]
    values = signal.values.copy()
    for day in unusual_days:
        nodes, variables = is_unusual[day].nonzero()
        values[day_edges[day] : day_edges[day + 1], columns[nodes], variables] = np.nan
    if len(unusual_days):
        _warn_about_days(signal, columns, day_edges[unusual_days[0] :], is_unusual)
    if is_revised.any():
        nodes, variables = is_revised.nonzero()
        values[:, columns[nodes], variables] = np.nan
        warn_user(
            f"The earlier readings of {_format_sensors(signal, columns, is_revised)} differ from "
            "those that the model has learned, so update treats these sensors as absent. Check "
            "their columns and units. If they are correct, call fit.",
            DataWarning,
        )
    return dataclasses.replace(signal, values=values)


def _warn_about_days(
    signal: Signal, columns: np.ndarray, day_edges: np.ndarray, is_unusual: np.ndarray
) -> None:
    warn_user(
        f"From {signal.times[day_edges[0]]} on, some readings of "
        f"{_format_sensors(signal, columns, is_unusual.any(0))} are unlike any of the last "
        f"{_REFERENCE_DAYS} days, so update leaves them out. Check their units, times and "
        f"columns. If they are correct, an update with {WEEK_DAYS} further days learns them.",
        DataWarning,
    )


def _format_sensors(signal: Signal, columns: np.ndarray, series_mask: np.ndarray) -> str:
    return format_names(signal.sensors[column] for column in columns[series_mask.any(1)])

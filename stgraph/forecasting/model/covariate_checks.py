"""Checks that the covariates of an aligned signal have values where forecasts read them."""

import numpy as np

from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, InsufficientDataError, warn_user
from stgraph.io.tables.categories import NO_EVENT
from stgraph.io.tables.covariates import Covariate, pad_to_length
from stgraph.utils.formatting import format_names
from stgraph.utils.time_grid import extend_times


def check_covariates(signal: Signal, origins: range, window: int, max_horizon: int) -> None:
    """Accept gaps in a covariate, but not a last window or a last horizon without a value."""
    origin = origins[-1]
    for covariate in signal.inputs:
        check_history(signal, covariate, range(max(origin + 1 - window, 0), origin + 1))
        stop = origin + 1 + (max_horizon if covariate.known else 0)
        if covariate.known and not covariate.is_list:
            _check_horizon(signal, covariate, origin, max_horizon)
            _warn_of_held_values(signal, covariate, origins, max_horizon)
        elif stop > len(signal) >= len(covariate.values):
            warn_user(
                f"The list of the input {covariate.name!r} has no row after the last reading at "
                f"{signal.times[-1]}, so the forecast has no event. To confirm that, list a later "
                "time with 0 or an empty cell.",
                DataWarning,
            )
        _warn_of_unknown_labels(covariate, slice(max(origins[0] + 1 - window, 0), stop))


def check_history(signal: Signal, covariate: Covariate, steps: range) -> None:
    """Raise `InsufficientDataError` if `covariate` has no value at any of `steps`."""
    if np.isnan(covariate.values[steps.start : steps.stop]).all():
        raise InsufficientDataError(
            f"The input {covariate.name!r} has no value in the window from "
            f"{signal.times[steps[0]]} to {signal.times[steps[-1]]}. Pass its values in covariates=."
        )


def _check_horizon(signal: Signal, covariate: Covariate, origin: int, max_horizon: int) -> None:
    values = covariate.values
    end = origin + max_horizon
    is_covered = ~np.isnan(values[end:]).all(0)
    if end >= len(signal):  # within the readings, a gap of any length is an outage
        is_covered &= ~np.isnan(values[origin + 1 : end + 1]).all(0)
    # A sensor whose values ended before the origin need not have future ones.
    is_active = ~np.isnan(values[origin:end]).all(0)
    if is_covered.any() and not (is_active & ~is_covered).any():
        return
    failed_mask = is_active & ~is_covered if is_covered.any() else ~is_covered
    provided_steps = np.flatnonzero(~np.isnan(values[origin + 1 : end][:, failed_mask]).all(1))
    times = extend_times(signal.times[origin : origin + 1], max_horizon, signal.freq)
    first_missing_time = times[provided_steps[-1] + 2 if len(provided_steps) else 1]
    sensor_suffix = ""
    if is_covered.any():
        sensor_suffix = f" for {format_names(np.array(signal.sensors)[failed_mask])}"
    raise InsufficientDataError(
        f"The known input {covariate.name!r} has no value{sensor_suffix} from {first_missing_time} "
        f"on, and the forecast runs to {times[-1]}. Pass these rows in covariates=, and check its "
        "dates; empty rows at the end of the readings count as gaps, and the forecast starts after "
        "them."
    )


def _warn_of_held_values(
    signal: Signal, covariate: Covariate, origins: range, max_horizon: int
) -> None:
    """Report a horizon without a value, or a flag or a category that is held for most of one."""
    values = pad_to_length(covariate.values, origins[-1] + max_horizon + 1)[origins[0] + 1 :]
    empty_mask = np.isnan(values).all(axis=1)
    if not empty_mask.any():
        return
    starts = np.array(origins) - origins[0]
    prefix_counts = np.r_[0, empty_mask.cumsum()]
    empty_counts = prefix_counts[starts + max_horizon] - prefix_counts[starts]
    is_discrete = covariate.categories or np.isin(np.nan_to_num(values), (0, 1)).all()
    held_mask = 2 * empty_counts > max_horizon if is_discrete else empty_counts == max_horizon
    if held_mask.any():
        index = int(held_mask.argmax())
        warn_user(
            f"The input {covariate.describe()} has no value at {empty_counts[index]} of the "
            f"{max_horizon} steps after {signal.times[origins[index]]}, which hold the previous "
            "value. Pass a row for each step in covariates=.",
            DataWarning,
        )


def _warn_of_unknown_labels(covariate: Covariate, steps: slice) -> None:
    if not covariate.unknown_labels:
        return
    values = covariate.values[steps]
    if labels := [label for label in covariate.find_labels(values[values < 0]) if label]:
        categories = [label for label in covariate.categories or () if label != NO_EVENT]
        warn_user(
            f"The input {covariate.name!r} holds {format_names(labels)}, which the model has not "
            f"learned and treats as none of its categories ({format_names(categories) or 'none'}). "
            "Correct the spelling, or call update once there are readings for it.",
            DataWarning,
        )

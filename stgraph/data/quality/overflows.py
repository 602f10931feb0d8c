"""Causal detection of overflows and fill values, which lie far outside a series' range."""

from collections.abc import Callable

import numpy as np

from stgraph.data.calendar import MAX_MONTH_DAYS, Calendar, count_slots, has_weekdays
from stgraph.data.quality.findings import NEVER, Findings
from stgraph.utils.jit import compile_lazily
from stgraph.utils.time_grid import Freq

# Distances are measured from the range of the accepted readings, in units of its width.
_MIN_DISTANCE = 30.0
_MAX_PLAUSIBLE_DISTANCE = 1e4  # neither a short history nor a known input explains more
_MAX_DISTANCE_RATIO = 3.0  # between two far readings of the same kind
_MIN_SUPPORT = 2
_MIN_SETTLED_CHANGES = 28  # the range is settled after a week of changes, and at least this many
_INITIAL_VALUE_COUNT = 6
_MAX_EFFECT_LAG = 7
_CHUNK_STEPS = 64
_CYCLE, _DATE, _HOLIDAY = range(3)  # the columns of `step_times`


def find_overflows(
    values: np.ndarray,
    get_calendar: Callable[[], Calendar],
    freq: Freq,
    rare_input_mask: np.ndarray,
) -> Findings:
    """Find the values that are more than 30 widths outside the range of the accepted readings.

    A fill value recurs exactly and at arbitrary times. A far reading is therefore accepted if a
    known input has a rare value at its step, or once far readings of a similar size have occurred
    with different values or on the same day of the month. The earlier ones are then accepted too.

    Args:
        values: `[time, series]`, from `flatten_series`.
        get_calendar: Returns the calendar of the steps. It is called only if a reading is far.
        freq: The length of a step.
        rare_input_mask: `[time, series or 1]`, where a known input has a rare value.
    """
    week_step_count = 7 * count_slots(freq) if has_weekdays(freq) else 0
    settled_count = max(week_step_count, _MIN_SETTLED_CHANGES)
    # The calendar can only accept far readings, so a scan without it finds all candidates.
    zero_times = np.zeros((len(values), _HOLIDAY + 1), np.int64)
    if not _scan_all_series(values, zero_times, rare_input_mask, settled_count):
        return Findings.from_records([], values)
    calendar = get_calendar()
    if has_weekdays(freq):
        dates = calendar.date % MAX_MONTH_DAYS
    else:
        dates = calendar.slot if count_slots(freq) > 1 else calendar.cycle
    step_times = np.stack([calendar.cycle, dates, calendar.holiday], axis=1)
    records = _scan_all_series(values, step_times, rare_input_mask, settled_count)
    return Findings.from_records(records, values)


@compile_lazily
def _scan_all_series(
    values: np.ndarray,
    step_times: np.ndarray,
    rare_input_mask: np.ndarray,
    settled_count: int,
) -> list[tuple[int, int, int, int, int]]:
    records = []
    chunk_bounds = _compute_chunk_bounds(values)
    for series in range(values.shape[1]):
        for start, stop, known_from, known_until in _scan_series(
            values[:, series],
            chunk_bounds[:, :, series],
            step_times,
            rare_input_mask[:, series % rare_input_mask.shape[1]],
            settled_count,
        ):
            if known_from < known_until:
                records.append((series, start, stop, known_from, known_until))
    return records


@compile_lazily
def _compute_chunk_bounds(values: np.ndarray) -> np.ndarray:
    """Return the minimum and the maximum of each chunk of steps, `[2, chunk, series]`."""
    bounds = np.empty((2, len(values) // _CHUNK_STEPS + 1, values.shape[1]), np.float32)
    bounds[0] = np.inf
    bounds[1] = -np.inf
    for step in range(len(values)):
        minima = bounds[0, step // _CHUNK_STEPS]
        maxima = bounds[1, step // _CHUNK_STEPS]
        for series in range(values.shape[1]):
            value = values[step, series]
            minima[series] = value if value < minima[series] else minima[series]
            maxima[series] = value if value > maxima[series] else maxima[series]
    return bounds


@compile_lazily
def _scan_series(
    readings: np.ndarray,
    chunk_bounds: np.ndarray,
    step_times: np.ndarray,
    rare_input_mask: np.ndarray,
    settled_count: int,
) -> list[tuple[int, int, int, int]]:
    """Return `start, stop, known_from, known_until` for each value that was ever far."""
    far_values = [(0, 0, 0, 0) for _ in range(0)]  # the element gives Numba the type
    accepted_values = far_values.copy()
    lower, upper, initial_step = _estimate_initial_range(readings)
    change_count = support = 0
    last_value = np.nan
    last_far_step = step = -1
    follows_far_reading = False
    while (step := step + 1) < len(readings) and lower < upper:
        if step % _CHUNK_STEPS == 0 and change_count > settled_count:
            chunk = step // _CHUNK_STEPS
            if lower <= chunk_bounds[0, chunk] and chunk_bounds[1, chunk] <= upper:
                follows_far_reading &= chunk_bounds[0, chunk] > chunk_bounds[1, chunk]  # all NaN
                step += _CHUNK_STEPS - 1
                continue
        value = np.float64(readings[step])
        if np.isnan(value):
            continue
        is_inside = lower <= value <= upper
        distance = 0.0 if is_inside else _measure_distance(value, lower, upper)
        is_far = abs(distance) > _MIN_DISTANCE
        if is_far:
            is_new = not _extend_far_value(far_values, readings, step)
            if is_new and rare_input_mask[step] and abs(distance) <= _MAX_PLAUSIBLE_DISTANCE:
                continue
            if is_new:
                far_values.append((step, step + 1, NEVER, NEVER))
            last = last_far_step
            gain = _count_support(step_times, rare_input_mask, last, step, is_new)
            ratio = _measure_distance(np.float64(readings[last]), lower, upper) / distance
            is_similar = last >= 0 and 1 / _MAX_DISTANCE_RATIO <= ratio <= _MAX_DISTANCE_RATIO
            support = support + gain if is_similar and (gain or follows_far_reading) else 0
            last_far_step = step
            # Each factor of 10 beyond a distance of 1,000 requires two more occurrences.
            is_far = support < max(_MIN_SUPPORT, 2 * np.log10(abs(distance)) - 4)
        follows_far_reading = is_far
        if not is_far:
            lower = min(lower, value)
            upper = max(upper, value)
            change_count += value != last_value
            last_value = value
        if len(far_values) and (not is_inside or change_count <= settled_count):
            # A range of few readings, such as those of one night, understates the variation.
            threshold = _MIN_DISTANCE * max(1.0, settled_count / max(change_count, 1)) ** 2
            lower, upper = _reclassify_far_values(
                far_values,
                accepted_values,
                readings,
                (lower, upper),
                min(threshold, _MAX_PLAUSIBLE_DISTANCE),
                max(step, initial_step),
            )
    return accepted_values + far_values


@compile_lazily
def _estimate_initial_range(readings: np.ndarray) -> tuple[float, float, int]:
    """Return the narrowest range of most of the first distinct values, and the last step used.

    The range is empty if the series has fewer than three values.
    """
    distinct_values = np.empty(_INITIAL_VALUE_COUNT)
    distinct_count = run_count = 0
    last_value = np.nan
    for step in range(len(readings)):
        value = np.float64(readings[step])
        if not np.isfinite(value) or value == last_value:
            continue
        last_value = value
        run_count += 1
        index = 0
        while index < distinct_count and distinct_values[index] < value:
            index += 1
        if index == distinct_count or distinct_values[index] != value:
            for position in range(distinct_count, index, -1):
                distinct_values[position] = distinct_values[position - 1]
            distinct_values[index] = value
            distinct_count += 1
        if run_count >= _INITIAL_VALUE_COUNT and distinct_count >= 3:
            span = distinct_count // 2
            first = 0
            for index in range(distinct_count - span):
                width = distinct_values[index + span] - distinct_values[index]
                if width < distinct_values[first + span] - distinct_values[first]:
                    first = index
            return distinct_values[first], distinct_values[first + span], step
    return 0.0, 0.0, len(readings)


@compile_lazily
def _measure_distance(value: float, lower: float, upper: float) -> float:
    """Return the signed distance of `value` from the range, in units of its width."""
    return (value - min(max(value, lower), upper)) / (upper - lower)


@compile_lazily
def _count_support(
    step_times: np.ndarray, rare_input_mask: np.ndarray, last_step: int, step: int, is_new: bool
) -> int:
    """Count the signs that two far readings are real: a new value, and a common occasion."""
    if step_times[last_step, _CYCLE] == step_times[step, _CYCLE]:
        return int(is_new)
    event_count = 0
    for index in last_step, step:
        is_event = step_times[index, _HOLIDAY] > 0
        for earlier in range(max(index - _MAX_EFFECT_LAG, 0), index):
            is_event |= rare_input_mask[earlier]
        event_count += is_event
    has_same_date = step_times[last_step, _DATE] == step_times[step, _DATE]
    return int(is_new) + int(has_same_date or (is_new and event_count == 2))


@compile_lazily
def _extend_far_value(
    far_values: list[tuple[int, int, int, int]], readings: np.ndarray, step: int
) -> bool:
    """Extend the entry with the value of `step` to that step, and return whether there is one."""
    for index, (start, _, known_from, known_until) in enumerate(far_values):
        if readings[start] == readings[step]:
            far_values[index] = start, step + 1, known_from, known_until
            return True
    return False


@compile_lazily
def _reclassify_far_values(
    far_values: list[tuple[int, int, int, int]],
    accepted_values: list[tuple[int, int, int, int]],
    readings: np.ndarray,
    bounds: tuple[float, float],
    threshold: float,
    step: int,
) -> tuple[float, float]:
    """Accept the values near `bounds`, report those beyond `threshold`, and return the new bounds."""
    lower, upper = bounds
    index = 0
    while index < len(far_values):
        start, stop, known_from, _ = far_values[index]
        value = np.float64(readings[start])
        distance = abs(_measure_distance(value, lower, upper))
        if distance <= _MIN_DISTANCE:
            accepted_values.append((start, stop, known_from, step))
            far_values.pop(index)
            lower = min(lower, value)
            upper = max(upper, value)
            index = 0  # the wider range may reach the earlier entries
            continue
        if distance > threshold:
            far_values[index] = start, stop, min(known_from, step), NEVER
        index += 1
    return lower, upper

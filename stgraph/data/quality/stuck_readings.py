"""Causal detection of runs of equal readings that are improbable for their sensor and time."""

from collections.abc import Callable

import numpy as np

from stgraph.data.calendar import Calendar, count_slots, count_steps_per_day, has_weekdays
from stgraph.data.quality.findings import NEVER, Findings
from stgraph.utils.jit import compile_lazily
from stgraph.utils.time_grid import Freq

_MIN_RUN_LENGTH = 5
_LOG_ODDS_THRESHOLD = 14.0
_REFERENCE_PROBABILITY = 0.6  # a repeat with a higher probability adds nothing to the log odds
_IDLE_REFERENCE_PROBABILITY = 0.15  # for idle runs under a day, which cluster in quiet nights
_MIN_PROBABILITY = 0.003
_PSEUDOCOUNT = 0.2  # gives a repeat the probability 1 at an hour without any readings
_MIN_COUNTED_STEPS = 28  # of each run, where a week has fewer steps
_RETEST_GROWTH = 1.5  # all runs are tested again whenever the history has grown by this factor
_HOURS_PER_DAY = 24
_DAYS_PER_WEEK = 7

# `counts` is `[hour, weekday, counter]`. The last hour and the last weekday are totals.
_COUNTER_COUNT = 3
_IDLE, _ACTIVE, _REPEATED = range(_COUNTER_COUNT)
# The columns of `runs`.
_RUN_FIELD_COUNT = 4
_START, _COUNTED_STOP, _REPEAT_COUNT, _KNOWN_FROM = range(_RUN_FIELD_COUNT)


def find_stuck_runs(
    values: np.ndarray,
    get_calendar: Callable[[], Calendar],
    freq: Freq,
    rare_input_mask: np.ndarray,
    unusual_start_mask: np.ndarray,
    only_last_run: bool,
) -> Findings:
    """Find the runs of at least five equal readings whose log odds exceed a threshold.

    Each repeat adds more to the log odds the more rarely its series has repeated a value at that
    hour and on that weekday. The idle value, which the series repeats most, is counted separately:
    it is 0 for a counter, and the capacity for an empty car park. Idle nights, days that are always
    closed, public holidays and steps with a rare known input add nothing. A gap does not end a run.

    Args:
        values: `[time, series]`, from `flatten_series`.
        get_calendar: Returns the calendar of the steps. It is called only if there is a run.
        freq: The length of a step.
        rare_input_mask: `[time, series or 1]`, where a known input has a rare value.
        unusual_start_mask: `[series]`, where earlier data shows that a day at the first value is
            improbable. The first run, which no reading precedes, is then stuck after a day.
        only_last_run: Whether to test only the last run of each series, which is much faster.
    """
    if only_last_run:
        last_values = values[-_MIN_RUN_LENGTH:]
        is_candidate = ~(np.fmin.reduce(last_values) < np.fmax.reduce(last_values))
    else:
        is_candidate = _measure_longest_runs(values) >= _MIN_RUN_LENGTH
    if not is_candidate.any():
        return Findings.from_records([], values)
    calendar = get_calendar()
    slot_count = count_slots(freq)
    if has_weekdays(freq):
        hours = calendar.slot * _HOURS_PER_DAY // slot_count
        max_counted_steps = max(_DAYS_PER_WEEK * slot_count, _MIN_COUNTED_STEPS)
    else:
        hours = np.zeros_like(calendar.slot)
        max_counted_steps = _MIN_COUNTED_STEPS
    long_run_length = slot_count if has_weekdays(freq) and slot_count > 1 else NEVER
    step_times = np.stack([hours, calendar.weekday], axis=1)
    is_holiday = calendar.holiday > 0
    records = []
    for series in np.flatnonzero(is_candidate):
        readings = values[:, series].copy()
        is_explained = is_holiday | rare_input_mask[:, series % rare_input_mask.shape[1]]
        runs = _scan_series(
            readings, step_times, is_explained, max_counted_steps, long_run_length, only_last_run
        )
        if unusual_start_mask[series]:
            runs += _test_first_run(readings, is_explained, count_steps_per_day(freq))
        records += [(int(series), *run) for run in runs]
    return Findings.from_records(records, values)


def _test_first_run(
    readings: np.ndarray, is_explained: np.ndarray, steps_per_day: int
) -> list[tuple[int, int, int, int]]:
    """Return the first run like `_scan_series`, if it has a day of unexplained readings."""
    steps = np.flatnonzero(~np.isnan(readings))
    if not len(steps):
        return []
    stop = steps[readings[steps] != readings[steps[0]]].min(initial=len(readings))
    counted_steps = steps[(steps < stop) & ~is_explained[steps]]
    min_count = max(steps_per_day, _MIN_RUN_LENGTH)
    if len(counted_steps) < min_count:
        return []
    return [(steps[0], stop, counted_steps[min_count - 1], NEVER)]


@compile_lazily
def _measure_longest_runs(values: np.ndarray) -> np.ndarray:
    """Return the number of readings in the longest run of each series."""
    run_values = np.full(values.shape[1], np.nan, np.float32)
    lengths = np.zeros(values.shape[1], np.int32)
    max_lengths = np.zeros(values.shape[1], np.int32)
    for step in range(len(values)):
        for series in range(values.shape[1]):
            value = values[step, series]
            length = np.int32(lengths[series] + 1 if value == run_values[series] else 1)
            lengths[series] = length if value == value else lengths[series]
            run_values[series] = value if value == value else run_values[series]
            max_lengths[series] = max(max_lengths[series], lengths[series])
    return max_lengths


@compile_lazily
def _scan_series(
    readings: np.ndarray,
    step_times: np.ndarray,
    is_explained: np.ndarray,
    max_counted_steps: int,
    long_run_length: int,
    only_last_run: bool,
) -> list[tuple[int, int, int, int]]:
    """Return `start, stop, known_from, known_until` for each run that was ever found stuck."""
    findings = []
    runs, run_count = _find_runs(readings, max_counted_steps)
    counts = np.zeros((_HOURS_PER_DAY + 1, _DAYS_PER_WEEK + 1, _COUNTER_COUNT), np.int32)
    idle_value = candidate = np.float32(np.nan)
    vote_count = counted_run_count = 0
    retest_step = _MIN_COUNTED_STEPS
    for run in range(run_count):
        start = runs[run, _START]
        is_retest = start >= retest_step
        if is_retest:
            retest_step = int(_RETEST_GROWTH * start)
            if candidate != idle_value:
                idle_value = candidate
                counts.fill(0)
                counted_run_count = 0
        # The idle value is that of most repeats, by the Boyer-Moore majority vote.
        vote_count += runs[run, _REPEAT_COUNT] * (1 if readings[start] == candidate else -1)
        if vote_count < 0:
            candidate = readings[start]
            vote_count = -vote_count
        if only_last_run and run < run_count - 1:
            continue
        first_tested = 0 if is_retest and not only_last_run else run
        for tested in range(first_tested, run + 1):
            if runs[tested, _REPEAT_COUNT] + 1 < _MIN_RUN_LENGTH:
                continue
            _count_runs(counts, readings, step_times, runs[counted_run_count:run], idle_value, 1)
            counted_run_count = run
            # Exclude the tested run from the counts. The current one has not been counted.
            excluded_runs = runs[tested : min(tested + 1, run)]
            _count_runs(counts, readings, step_times, excluded_runs, idle_value, -1)
            span = runs[tested, _START], runs[tested, _COUNTED_STOP]
            is_idle = readings[span[0]] == idle_value
            step = _find_detection_step(
                readings, step_times, is_explained, counts, span, is_idle, long_run_length
            )
            _count_runs(counts, readings, step_times, excluded_runs, idle_value, 1)
            known_from = runs[tested, _KNOWN_FROM]
            if step == NEVER and known_from < NEVER:
                findings.append((span[0], runs[tested + 1, _START], known_from, start))
            if step == NEVER or known_from == NEVER:
                runs[tested, _KNOWN_FROM] = max(step, start)
    for run in range(run_count):
        known_from = runs[run, _KNOWN_FROM]
        if known_from < NEVER:
            findings.append((runs[run, _START], runs[run + 1, _START], known_from, NEVER))
    return findings


@compile_lazily
def _find_runs(readings: np.ndarray, max_counted_steps: int) -> tuple[np.ndarray, int]:
    """Return the table of runs and their number. A last row starts at `len(readings)`.

    Only the first steps of a run are counted, so that a long fault does not become the norm.
    """
    runs = np.empty((len(readings) + 1, _RUN_FIELD_COUNT), np.int64)
    run = -1
    for step, value in enumerate(readings):
        if np.isnan(value):
            continue
        if run < 0 or value != readings[runs[run, _START]]:
            run += 1
            runs[run, _START] = step
            runs[run, _REPEAT_COUNT] = -1
            runs[run, _KNOWN_FROM] = NEVER
        if step < runs[run, _START] + max_counted_steps:
            runs[run, _COUNTED_STOP] = step + 1
            runs[run, _REPEAT_COUNT] += 1
    runs[run + 1, _START] = len(readings)
    return runs, run + 1


@compile_lazily
def _count_runs(
    counts: np.ndarray,
    readings: np.ndarray,
    step_times: np.ndarray,
    runs: np.ndarray,
    idle_value: np.float32,
    increment: int,
) -> None:
    for run in range(len(runs)):
        start = runs[run, _START]
        is_idle = readings[start] == idle_value
        for step in range(start, runs[run, _COUNTED_STOP]):
            if not np.isnan(readings[step]):
                hour, weekday = step_times[step, 0], step_times[step, 1]
                counter = _IDLE if is_idle else _REPEATED if step > start else _ACTIVE
                counts[hour, weekday, counter] += increment
                counts[hour, _DAYS_PER_WEEK, counter] += increment
                counts[_HOURS_PER_DAY, _DAYS_PER_WEEK, counter] += increment


@compile_lazily
def _find_detection_step(
    readings: np.ndarray,
    step_times: np.ndarray,
    is_explained: np.ndarray,
    counts: np.ndarray,
    span: tuple[int, int],
    is_idle: bool,
    long_run_length: int,
) -> int:
    """Return the first step of the run `span` at which it is stuck, or `NEVER`."""
    start, stop = span
    min_probability = _MIN_PROBABILITY
    if not is_idle:  # a single hour may have too few readings to contain a repeat
        repeat_rate = _estimate_probability(counts, _HOURS_PER_DAY, _DAYS_PER_WEEK, False)
        min_probability = max(min_probability, repeat_rate)
    log_odds = short_idle_log_odds = 0.0
    reading_count = 1
    hour = weekday = -1
    probability = 1.0
    for step in range(start + 1, stop):
        if np.isnan(readings[step]):
            continue
        reading_count += 1
        if step_times[step, 0] != hour or step_times[step, 1] != weekday:
            hour, weekday = step_times[step, 0], step_times[step, 1]
            probability = max(
                _estimate_probability(counts, hour, weekday, is_idle), min_probability
            )
        if probability < _REFERENCE_PROBABILITY and not is_explained[step]:
            log_odds += np.log(_REFERENCE_PROBABILITY / probability)
            short_idle_log_odds += max(np.log(_IDLE_REFERENCE_PROBABILITY / probability), 0)
        is_short_idle_run = is_idle and step + 1 - start < long_run_length
        score = short_idle_log_odds if is_short_idle_run else log_odds
        if score > _LOG_ODDS_THRESHOLD and reading_count >= _MIN_RUN_LENGTH:
            return step
    return NEVER


@compile_lazily
def _estimate_probability(counts: np.ndarray, hour: int, weekday: int, is_idle: bool) -> float:
    """Return the rate of idle readings or repeats, on `weekday` or all days, whichever is greater."""
    probability = 0.0
    for day, pseudocount in (weekday, 0.0), (_DAYS_PER_WEEK, _PSEUDOCOUNT):
        total = counts[hour, day, _ACTIVE] + counts[hour, day, _REPEATED]
        total += counts[hour, day, _IDLE] if is_idle else 0
        count = counts[hour, day, _IDLE if is_idle else _REPEATED]
        if total + pseudocount > 0:
            probability = max(probability, (count + pseudocount) / (total + pseudocount))
    return probability

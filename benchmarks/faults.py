"""Injection of simulated faults into real readings, and the scoring of anomaly detectors."""

import numpy as np
import pandas as pd

from stgraph.data.quality.runs import find_runs

FAULT_KINDS = ("stuck", "halved", "spike")
DAY = pd.Timedelta(days=1)


def inject_faults(frame, first_step, seed=0):
    """Inject one fault per sensor and month from `first_step` on; with daily steps, two per year.

    A sensor is stuck, or reads half its value, for one to three days (with daily steps, for one to
    two weeks), or it reads twice its 99th percentile once.

    Returns:
        The modified readings, and the faults as `sensor, start, end, kind`.
    """
    steps_per_day = DAY // (frame.index[1] - frame.index[0])
    if steps_per_day > 1:
        min_length, max_length, interval = (days * steps_per_day for days in (1, 3, 30))
    else:
        min_length, max_length, interval = 7, 14, 180
    interval = min(interval, len(frame) - first_step)
    rng = np.random.default_rng(seed)
    values = frame.to_numpy("f4", copy=True)
    records = []
    for sensor, series in zip(frame, values.T):
        for interval_start in range(first_step, len(frame) - interval + 1, interval):
            kind = rng.choice(FAULT_KINDS)
            length = 1 if kind == "spike" else rng.integers(min_length, max_length + 1)
            start = interval_start + rng.integers(interval - length)
            readings = series[start : start + length]
            if np.isnan(readings).any() or not readings.any():
                continue
            spike_value = 2 * np.nanquantile(frame[sensor], 0.99)
            readings[:] = {"stuck": readings[0], "halved": readings / 2, "spike": spike_value}[kind]
            records.append((sensor, frame.index[start], frame.index[start + length - 1], kind))
    faults = pd.DataFrame(records, columns=["sensor", "start", "end", "kind"])
    return pd.DataFrame(values, frame.index, frame.columns), faults


def inject_drops(frame, first_step, seed=0):
    """Make sensors read 30% for two weeks, at times spread evenly from `first_step` on.

    About a fifth of the sensors at most have a drop at once. A sensor without a positive reading at
    most steps of its two weeks is left unchanged.

    Returns:
        The modified readings, and the second week of each drop as `sensor, start, end`.
    """
    length = 14 * DAY // (frame.index[1] - frame.index[0])
    last_start = len(frame) - length
    first_step = min(first_step, last_start)
    sensor_count = frame.shape[1]
    starts = np.linspace(first_step, last_start, sensor_count).astype(int)
    starts = np.random.default_rng(seed).permutation(starts)
    drop_count = sensor_count * (len(frame) - first_step) // (5 * length)
    values = frame.to_numpy("f4", copy=True)
    records = []
    for sensor, series, start in zip(frame, values.T, starts[:drop_count]):
        readings = series[start : start + length]
        if (readings > 0).mean() > 0.5:
            readings *= 0.3
            records.append((sensor, *frame.index[[start + length // 2, start + length - 1]]))
    drops = pd.DataFrame(records, columns=["sensor", "start", "end"])
    return pd.DataFrame(values, frame.index, frame.columns), drops


def find_overlaps(episodes, other_episodes):
    """Return the mask of `episodes` that overlap one of `other_episodes` at the same sensor."""
    pairs = episodes.reset_index(names="episode").merge(
        other_episodes, on="sensor", suffixes=("", "_other")
    )
    overlapping_pairs = pairs[(pairs.start <= pairs.end_other) & (pairs.end >= pairs.start_other)]
    return episodes.index.isin(overlapping_pairs.episode)


def compute_f1(detections, faults, clean_detections=None):
    """Return the F1 score of `detections`.

    A detection that overlaps no fault is a false positive, unless it overlaps one of
    `clean_detections`, which are those in the data without injected faults.
    """
    false_positive_mask = ~find_overlaps(detections, faults)
    if clean_detections is not None:
        false_positive_mask &= ~find_overlaps(detections, clean_detections)
    true_positive_count = find_overlaps(faults, detections).sum()
    return 2 * true_positive_count / (true_positive_count + len(faults) + false_positive_mask.sum())


def detect_by_rolling_z_score(frame, threshold):
    """Return the runs whose z-score in the preceding week (28 steps at least) exceeds `threshold`."""
    window = max(7 * DAY // (frame.index[1] - frame.index[0]), 28)
    history = frame.shift().rolling(window, min_periods=window // 2)
    outlier_mask = (frame - history.mean()).abs() > threshold * history.std()
    sensor_indices, starts, stops = find_runs(outlier_mask.to_numpy())
    return pd.DataFrame(
        {
            "sensor": frame.columns[sensor_indices],
            "start": frame.index[starts],
            "end": frame.index[stops - 1],
        }
    )

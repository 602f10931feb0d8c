"""Detection of simulated faults in the datasets of `benchmarks.league`.

Faults are injected into the last fifth of the readings. Detection does not use the network, and with
the whole history not the fitted profile either, so the model is `last`.

Usage: STGRAPH_DATA=... python -m benchmarks.anomalies [data ...]
"""

import sys
import warnings

import stgraph as sg
from benchmarks import faults
from benchmarks.league import MIN_OBSERVED_FRACTION, TASKS, count_training_steps, load_readings
from benchmarks.timing import print_row

KNOWN_EVENTS = {
    "auckland-pedestrians": ["2020-04-01", "2020-08-20", "2021-09-01"],  # lockdowns
    "ercot-load": ["2021-02-15"],  # the winter storm and the blackout
}


def fit_model(frame):
    return sg.Forecaster("last").fit(frame, validation=0, progress=False)


def format_detected_count(injected_faults, detections):
    return f"{faults.find_overlaps(injected_faults, detections).sum()} of {len(injected_faults)}"


def score_injected_faults(raw_frame):
    """An outage is a fact of the data, not a detection that can be wrong, so none is scored."""
    split = count_training_steps(raw_frame)
    frame = sg.read(raw_frame).to_frame()
    frame = frame.loc[:, frame[split:].notna().mean() > MIN_OBSERVED_FRACTION]
    model = fit_model(frame[:split])
    faulty_frame, injected_faults = faults.inject_faults(frame, split)
    detections = model.anomalies(faulty_frame, split).query("kind != 'outage'")
    detections = detections[detections.sensor.isin(frame.columns)]
    clean_detections = model.anomalies(frame, split).query("kind != 'outage'")
    dropped_frame, drops = faults.inject_drops(frame, split)
    low_detections = model.anomalies(dropped_frame, split).query("kind == 'low'")
    baseline_scores = []
    for threshold in 2, 3, 4, 5:
        episodes = faults.detect_by_rolling_z_score(faulty_frame, threshold)
        test_episodes = episodes[episodes.end >= frame.index[split]]
        baseline_scores.append(faults.compute_f1(test_episodes, injected_faults))
    return [
        format_detected_count(injected_faults, detections),
        faults.compute_f1(detections, injected_faults),
        faults.compute_f1(detections, injected_faults, clean_detections),
        max(baseline_scores),
        format_detected_count(drops, low_detections),
    ]


def rank_known_events(frame, dates):
    episodes = fit_model(frame[: count_training_steps(frame)]).anomalies(frame)
    event_ranks = []
    for date in dates:
        indices = episodes.index[(episodes.start <= date) & (episodes.end >= date)]
        event_ranks.append(f"{date}: {(1 + indices[:2]).tolist()}")
    return [f"{len(episodes)} episodes", *event_ranks]


def main(datasets):
    print_row("data", "faults detected", "F1", "adjusted F1", "z-score F1", "drops detected")
    for dataset in datasets:
        print_row(dataset, *score_injected_faults(load_readings(dataset)))
    for dataset, dates in KNOWN_EVENTS.items():
        if dataset in datasets:
            print_row(dataset, *rank_known_events(load_readings(dataset), dates))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:] or list(TASKS.data.unique()))

"""Accuracy and speed of the methods of a deployed model, on the datasets of `benchmarks.league`.

Each fit uses the first four fifths of the readings and a fixed number of optimizer steps. The last
fifth is scored.

Usage: STGRAPH_DATA=... [OPTIMIZER_STEPS=1000] python -m benchmarks.service [part ...]
"""

import copy
import functools
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import stgraph as sg
from benchmarks import gaps
from benchmarks.league import (
    LEVEL,
    TASKS,
    choose_stride,
    count_training_steps,
    load_readings,
)
from benchmarks.timing import measure_seconds, print_row, run_benchmarks

DATASETS = list(TASKS.data.unique())
OPTIMIZER_STEPS = int(os.environ.get("OPTIMIZER_STEPS", "1000"))
DAY = pd.Timedelta(days=1)
HALF_YEAR = pd.Timedelta(days=182)
CORRIDOR_SIZE = 4  # consecutive sensors of the table
SUDDEN_CHANGES = {
    "auckland-pedestrians": "2020-03-26",  # the first lockdown
    "ercot-load": "2021-02-15",  # the winter storm and the blackout
    "nyc-bike-zones": "2020-03-22",  # the stay-at-home order
}
CHANGE_FIT_RANGE = 365 * DAY, 28 * DAY  # from and to this long before the change
# Delete this directory to fit the models again.
MODEL_CACHE_DIRECTORY = Path(tempfile.gettempdir()) / f"stgraph-service-benchmark-{OPTIMIZER_STEPS}"


def count_steps_per_day(frame):
    return DAY // (frame.index[1] - frame.index[0])


def choose_horizon(frame):
    """Return the steps in one day, or in one week for daily steps."""
    steps_per_day = count_steps_per_day(frame)
    return steps_per_day if steps_per_day > 1 else 7


def fit_model(frame):
    model = sg.Forecaster(horizon=choose_horizon(frame))
    return model.fit(frame, max_steps=OPTIMIZER_STEPS, progress=False)


@functools.cache
def load_readings_and_model(dataset):
    """Return the readings, and the model for their training span, which is cached on disk."""
    frame = load_readings(dataset)
    model_path = MODEL_CACHE_DIRECTORY / dataset
    if not model_path.exists():
        MODEL_CACHE_DIRECTORY.mkdir(exist_ok=True)
        fit_model(frame[: count_training_steps(frame)]).save(model_path)
    return frame, sg.Forecaster.load(model_path)


def compute_test_mae(model, frame, sensors):
    split = count_training_steps(frame)
    stride = choose_stride((len(frame) - split) // 4)
    metrics = model.evaluate(frame, start=split, stride=stride, by="sensor")
    metrics = metrics.loc[sensors].dropna(subset="mae")
    return np.average(metrics.mae, weights=metrics.n)


def evaluate_unseen_sensors():
    print_row("data", "MAE of every second sensor: excluded from the fit / included")
    for dataset in DATASETS:
        frame, full_model = load_readings_and_model(dataset)
        partial_model = fit_model(frame.iloc[: count_training_steps(frame), ::2])
        excluded_sensors = frame.columns[1::2]
        unseen_mae = compute_test_mae(partial_model, frame, excluded_sensors)
        print_row(dataset, unseen_mae / compute_test_mae(full_model, frame, excluded_sensors))


def evaluate_update():
    print_row("data", "MAE / new fit: half a year old", "updated", "CPU time / initial fit")
    for dataset in DATASETS:
        frame, new_model = load_readings_and_model(dataset)
        history = frame[: count_training_steps(frame)]
        if history.index[-1] - history.index[0] < 1.5 * HALF_YEAR:
            continue
        start_time = time.process_time()
        old_model = fit_model(history[: history.index[-1] - HALF_YEAR])
        fit_seconds = time.process_time() - start_time
        stale_mae = compute_test_mae(old_model, frame, list(frame))
        start_time = time.process_time()
        old_model.update(history, progress=False)
        update_seconds = time.process_time() - start_time
        new_mae = compute_test_mae(new_model, frame, list(frame))
        updated_mae = compute_test_mae(old_model, frame, list(frame))
        print_row(dataset, stale_mae / new_mae, updated_mae / new_mae, update_seconds / fit_seconds)


def evaluate_totals():
    print_row(
        "data",
        "coverage of daily totals: sensor",
        "corridor",
        "network",
        "network totals",
        "coverage of steps",
    )
    for dataset in DATASETS:
        frame, model = load_readings_and_model(dataset)
        test_frame = frame[count_training_steps(frame) :]
        sensors = list(test_frame.columns[test_frame.notna().mean() > 0.9])
        corridors = {
            start: sensors[start : start + CORRIDOR_SIZE]
            for start in range(0, len(sensors), CORRIDOR_SIZE)
        }
        options = {
            "start": test_frame.index[0].ceil("D"),
            "stride": count_steps_per_day(frame),
            "level": LEVEL,
            "every": "D",
        }
        results = [
            model.evaluate(frame, groups=groups, **options).iloc[0]
            for groups in (None, corridors, {"all": sensors})
        ]
        stride = choose_stride(len(test_frame))
        steps = model.evaluate(frame, start=options["start"], stride=stride, level=LEVEL).iloc[0]
        coverages = (float(result.coverage_90) for result in results)
        print_row(dataset, *coverages, int(results[-1].n), float(steps.coverage_90))


def evaluate_sudden_changes():
    print_row("data", "forecasts", "coverage: week before", "week 1", "week 2", "week 3")
    for dataset, date in SUDDEN_CHANGES.items():
        change_time = pd.Timestamp(date)
        frame = load_readings(dataset)[: change_time + 21 * DAY]
        fit_start, fit_end = (change_time - duration for duration in CHANGE_FIT_RANGE)
        model = fit_model(frame[fit_start:fit_end][:-1])
        options = {"start": change_time - 7 * DAY, "stride": count_steps_per_day(frame)}
        for label, every in ("steps", None), ("daily totals", "D"):
            rows = model.backtest(frame, level=LEVEL, every=every, **options).dropna()
            is_covered = rows.actual.between(rows.lower_90, rows.upper_90)
            coverages = 100 * is_covered.groupby((rows.time - change_time) // (7 * DAY)).mean()
            print_row(dataset, label, *coverages)


def evaluate_imputation():
    print_row("data", "MAE", *(f"MAE / {name}" for name in gaps.BASELINES))
    for dataset in DATASETS:
        frame, model = load_readings_and_model(dataset)
        frame = sg.read(frame).to_frame()
        outage_mask = gaps.make_outage_mask(frame)
        masked_frame = frame.mask(outage_mask)
        test_mask = outage_mask.copy()
        test_mask[: count_training_steps(frame)] = False
        imputations = [
            model.impute(masked_frame).to_frame(),
            *(impute(masked_frame) for impute in gaps.BASELINES.values()),
        ]
        mae, *baseline_maes = (
            np.nanmean((imputation - frame).abs().to_numpy()[test_mask])
            for imputation in imputations
        )
        print_row(dataset, float(mae), *(float(mae / baseline) for baseline in baseline_maes))


def measure_speed():
    """Time each operation on one simulated year of hourly readings."""
    durations = {}
    for sensor_count, warmup_count in (250, 1), (1000, 0):
        signal = sg.simulate(sensor_count, 365, "h", outages=0.1)
        model = sg.Forecaster(horizon=24)
        model.fit(signal[:-720].select(signal.sensors[:-10]), max_steps=160, progress=False)
        for label, operation in make_operations(model, signal).items():
            seconds = measure_seconds(operation, repeat_count=1, warmup_count=warmup_count)
            durations.setdefault(label, []).append(seconds)
    print_row("seconds", "250 sensors", "1,000")
    for label, operation_durations in durations.items():
        print_row(label, *operation_durations)


def make_operations(model, signal):
    total_options = {"groups": {"all": signal.sensors}, "every": "D", "level": LEVEL}
    frame = signal.to_frame()
    return {
        "predict, with ten unseen sensors": lambda: model.predict(signal, level=LEVEL),
        "predict the daily total": lambda: model.predict(signal, **total_options),
        "backtest the daily total over the year": lambda: model.backtest(
            signal, start=24, stride=24, **total_options
        ),
        "sample": lambda: model.sample(signal),
        "impute": lambda: model.impute(signal),
        "read with stuck='missing'": lambda: sg.read(frame, stuck="missing"),
        "anomalies": lambda: model.anomalies(signal),
        "explain": lambda: model.explain(signal),
        "update, 20 steps": lambda: copy.copy(model).update(signal, progress=False),
    }


BENCHMARKS = {
    "totals": evaluate_totals,
    "changes": evaluate_sudden_changes,
    "unseen": evaluate_unseen_sensors,
    "update": evaluate_update,
    "impute": evaluate_imputation,
    "speed": measure_speed,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(BENCHMARKS)

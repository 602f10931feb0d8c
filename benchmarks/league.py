"""Accuracy on ten real tasks, relative to Chronos-2.

A model is fitted once on the first four fifths of the readings, with default settings, and forecasts
from about 50 origins in the last fifth. Chronos-2 was scored on eight sensors at each origin, so the
ratios use those sensors. `league.csv` holds its scores, and `--model chronos-2` recomputes them.

Usage: STGRAPH_DATA=... python -m benchmarks.league [data ...]
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd

import stgraph as sg
from benchmarks.protocols import get_data_path
from benchmarks.timing import print_row

TASKS = pd.read_csv(Path(__file__).with_suffix(".csv"))
MIN_ORIGIN_COUNT = 48
SENSORS_PER_ORIGIN = 8
LEVEL = 90
MIN_OBSERVED_FRACTION = 0.05  # of the test span, for a sensor to be scored


def load_readings(dataset):
    frame = pd.read_parquet(get_data_path(f"{dataset}/readings.parquet"))
    return frame.mask(frame == 0).asfreq("5min") if dataset == "bay-26" else frame


def count_training_steps(frame):
    return int(0.8 * len(frame))


def choose_stride(step_count):
    """Return a stride coprime to 2, 3 and 7, so that the origins vary in time of day and weekday."""
    max_stride = max(step_count // MIN_ORIGIN_COUNT, 1)
    return next(stride for stride in range(max_stride, 0, -1) if math.gcd(stride, 2 * 3 * 7) == 1)


def select_scored_sensors(frame, horizon):
    """Map the first forecast step of each origin to its sensors, which are assigned round-robin."""
    split = count_training_steps(frame)
    starts = range(split, len(frame) - horizon + 1, choose_stride(len(frame) - horizon - split))
    active_sensors = frame.columns[frame[split:].notna().mean() > MIN_OBSERVED_FRACTION]
    group_size = min(SENSORS_PER_ORIGIN, len(active_sensors))
    sensors_by_start = {}
    for origin_index, start in enumerate(starts):
        indices = (origin_index * group_size + np.arange(group_size)) % len(active_sensors)
        sensors_by_start[start] = list(active_sensors[indices])
    return sensors_by_start


def backtest_fitted(model, frame, horizon):
    """Return the forecasts of all sensors, with a boolean column `scored`."""
    sensors_by_start = select_scored_sensors(frame, horizon)
    first_start, second_start, *_ = sensors_by_start
    stride = second_start - first_start
    forecasts = model.backtest(frame, start=first_start, stride=stride, level=LEVEL)
    scored_keys = [
        (frame.index[start - 1], sensor)
        for start, sensors in sensors_by_start.items()
        for sensor in sensors
    ]
    keys = pd.MultiIndex.from_frame(forecasts[["origin", "sensor"]])
    return forecasts.assign(scored=keys.isin(scored_keys))


def backtest_pretrained(model, frame, horizon):
    """Forecast only the scored sensors. The model is not trained, so it needs no other sensor."""
    tables = []
    for start, sensors in select_scored_sensors(frame, horizon).items():
        signal = sg.Signal.from_frame(frame[sensors][: start + horizon])
        model.fit(signal[: count_training_steps(frame)], progress=False)
        tables.append(model.backtest(signal, start=start, level=LEVEL))
    return pd.concat(tables, ignore_index=True).assign(scored=True)


def forecast_task(task, model_name, time_limit):
    frame = load_readings(task.data)
    if model_name == "chronos-2":
        model = sg.Forecaster(
            model_name, horizon=task.horizon, context=task.chronos_context, joint=True
        )
        return backtest_pretrained(model, frame, task.horizon)
    model = sg.Forecaster(model_name, horizon=task.horizon)
    model.fit(frame[: count_training_steps(frame)], time_limit=time_limit, progress=False)
    return backtest_fitted(model, frame, task.horizon)


def compute_metrics(forecasts):
    """Return the MAE and the interval score of the scored rows, and the coverage of all rows."""
    table = forecasts.dropna(subset="actual")
    lower, forecast, upper = table[["lower_90", "forecast", "upper_90"]].fillna(0).T.to_numpy(float)
    violation = (lower - table.actual).clip(0) + (table.actual - upper).clip(0)
    return {
        "mae": (forecast - table.actual).abs()[table.scored].mean(),
        "interval_score": (upper - lower + 200 / (100 - LEVEL) * violation)[table.scored].mean(),
        "coverage": 100 * (violation == 0).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="run only the tasks on these datasets")
    parser.add_argument("--model", default="atgraph")
    parser.add_argument("--time-limit", type=float, default=120)
    options = parser.parse_args()
    print_row("data", "horizon", "MAE", "MAE / Chronos-2", "interval score / Chronos-2", "coverage")
    ratios = []
    for task in TASKS[TASKS.data.isin(options.data or TASKS.data)].itertuples():
        metrics = compute_metrics(forecast_task(task, options.model, options.time_limit))
        mae_ratio = metrics["mae"] / task.chronos_mae
        interval_ratio = metrics["interval_score"] / task.chronos_interval_score
        ratios.append([mae_ratio, interval_ratio])
        print_row(task.data, task.horizon, metrics["mae"], *ratios[-1], metrics["coverage"])
    print_row("geometric mean", "", "", *np.exp(np.log(ratios).mean(0)), "")


if __name__ == "__main__":
    main()

"""The percentage of nights on which `update` objects to a table, correct or with one fault.

The nights lie in the last fifth of the datasets of `benchmarks.league`, with up to 20 sensors. Only
the check of the table runs, against the record of all earlier readings.

Usage: STGRAPH_DATA=... python -m benchmarks.screening [DATASET ...]
"""

import dataclasses
import sys
import warnings

import numpy as np
import pandas as pd

import stgraph as sg
from benchmarks.league import TASKS, count_training_steps, load_readings
from benchmarks.timing import print_row
from stgraph.forecasting.fitting.screening import screen_readings
from stgraph.forecasting.model.data_record import DataRecord

NIGHT_COUNT = 48
SENSOR_COUNT = 20
TABLE_DAYS = 50


def replace_last_day(values, day_steps, transform):
    return np.concatenate([values[:-day_steps], transform(values[-day_steps:])])


FAULTS = {
    "correct": lambda values, _: values,
    "day of zeros": lambda *table: replace_last_day(*table, np.zeros_like),
    "day times 1000": lambda *table: replace_last_day(*table, lambda day: 1000 * day),
    "day with reversed columns": lambda *table: replace_last_day(*table, lambda day: day[:, ::-1]),
    "table times 1.6": lambda values, _: 1.6 * values,
    "table with rotated columns": lambda values, _: np.roll(values, 1, axis=1),
    "table an hour or a step late": lambda values, steps: np.roll(values, max(steps // 24, 1), 0),
}


def is_objected(record, table):
    with warnings.catch_warnings(action="error", category=sg.exceptions.DataWarning):
        try:
            screen_readings(record, table, np.arange(len(table.sensors)))
        except (sg.exceptions.DataWarning, sg.exceptions.SchemaMismatchError):
            return True
    return False


def screen_nights(frame):
    """Return the number of nights, and the percentage of objections for each of `FAULTS`."""
    split = count_training_steps(frame)
    frame = frame.loc[:, frame[split:].notna().mean() > 0.5].iloc[:, :SENSOR_COUNT]
    signal = sg.Signal.from_frame(frame)
    day_steps = pd.Timedelta(days=1) // (frame.index[1] - frame.index[0])
    is_observed = np.isfinite(signal.values).any((1, 2))
    days = np.linspace(split // day_steps + 1, len(signal) // day_steps, NIGHT_COUNT).astype(int)
    objections = []
    for stop in np.unique(days) * day_steps:
        if not is_observed[stop - 1]:
            continue
        learned_steps = np.flatnonzero(is_observed[: stop - day_steps])
        record = DataRecord.from_signal(
            signal[: int(stop - day_steps)], np.arange(frame.shape[1]), learned_steps, None
        )
        table = signal[max(int(stop) - TABLE_DAYS * day_steps, 0) : int(stop)]
        all_values = [fault(table.values, day_steps) for fault in FAULTS.values()]
        objections.append(
            [is_objected(record, dataclasses.replace(table, values=item)) for item in all_values]
        )
    return len(objections), *(100 * np.mean(objections, 0)).round().astype(int).tolist()


if __name__ == "__main__":
    print_row("data", "nights", *FAULTS)
    for dataset in sys.argv[1:] or TASKS.data.unique():
        print_row(dataset, *screen_nights(load_readings(dataset)))

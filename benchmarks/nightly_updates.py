"""Thirty nightly updates, every third with a faulty table, against one fit on the correct data.

The model is fitted on six weeks of hourly readings, and scored on the eight weeks after the last
night. An update that raises `DataError` is skipped, as in a scheduled job. The next night's table is
correct again. A table holds the whole history, or only the last `TABLE_DAYS`.

Usage: STGRAPH_DATA=... [MODEL=atgraph] [OPTIMIZER_STEPS=200] [TABLE_DAYS=14]
    python -m benchmarks.nightly_updates [simulated | DATASET ...]
"""

import contextlib
import copy
import functools
import itertools
import os
import warnings

import numpy as np
import pandas as pd

import stgraph as sg
from benchmarks.league import load_readings
from benchmarks.timing import print_row, run_benchmarks

DAY_STEPS = 24
FITTED_DAYS = 42
NIGHT_COUNT = 30
SCORED_DAYS = 56
SENSOR_COUNT = 6
MODEL = os.environ.get("MODEL", "atgraph")
OPTIMIZER_STEPS = int(os.environ.get("OPTIMIZER_STEPS", "200"))
TABLE_DAYS = int(os.environ.get("TABLE_DAYS", "0"))
FAULT_INTERVAL = 3  # nights
DATASET_STARTS = {"auckland-pedestrians": "2019-02-04", "ercot-load": "2019-03-04"}


def replace_last_day(table, values):
    table = table.copy()
    table.iloc[-DAY_STEPS:] = values
    return table


def add_overflows(table):
    table = table.copy()
    table.iloc[-DAY_STEPS::7, ::2] = 2**32 - 1
    return table


def append_empty_rows(table):
    return table.reindex(pd.date_range(table.index[0], periods=len(table) + 500, freq="h"))


FAULTS = {
    "empty rows": append_empty_rows,
    "mistyped year": lambda table: table.set_axis(table.index + pd.Timedelta(days=365)),
    "absent sensor": lambda table: table.iloc[:, 1:],
    "overflows": add_overflows,
    "misspelled id": lambda table: table.rename(columns={table.columns[0]: f"{table.columns[0]}."}),
    "shifted times": lambda table: table.shift(5, freq="h"),
    "zeros": lambda table: replace_last_day(table, 0),
    "shuffled columns": lambda table: table.set_axis(np.roll(table.columns, 1), axis=1),
    "shuffled last day": lambda table: replace_last_day(table, table.iloc[-DAY_STEPS:, ::-1]),
    "wrong units": lambda table: replace_last_day(table, 1000 * table.iloc[-DAY_STEPS:]),
}


def fit_model(frame, step_count=OPTIMIZER_STEPS):
    return sg.Forecaster(MODEL, horizon=DAY_STEPS).fit(frame, max_steps=step_count, progress=False)


def run_nights(model, frame, nights, faults):
    """Update a copy of `model` after each day in `nights`."""
    model = copy.copy(model)
    faults = itertools.cycle(faults)
    for index, day in enumerate(nights, start=1):
        table = frame[: day * DAY_STEPS].tail((TABLE_DAYS or day) * DAY_STEPS)
        if index % FAULT_INTERVAL:
            model.update(table, progress=False)
            continue
        with contextlib.suppress(sg.exceptions.DataError), warnings.catch_warnings(action="ignore"):
            model.update(next(faults)(table), progress=False)
    return model


def compute_mae(model, frame, start_day):
    return model.evaluate(frame, start=start_day * DAY_STEPS, stride=5).mae.item()


def load_frame(dataset):
    day_count = FITTED_DAYS + NIGHT_COUNT + SCORED_DAYS
    if dataset == "simulated":
        return sg.simulate(SENSOR_COUNT, day_count, freq="h").to_frame()
    frame = load_readings(dataset)[DATASET_STARTS[dataset] :].astype(float)
    return frame[: day_count * DAY_STEPS].dropna(axis=1, how="all").iloc[:, :SENSOR_COUNT]


def evaluate_nights(dataset):
    frame = load_frame(dataset)
    last_day = FITTED_DAYS + NIGHT_COUNT
    nights = range(FITTED_DAYS + 1, last_day + 1)
    first_model = fit_model(frame[: FITTED_DAYS * DAY_STEPS])
    new_mae = compute_mae(fit_model(frame[: last_day * DAY_STEPS]), frame, last_day)
    print_row("model", "MAE", "MAE / new fit")
    print_row("new fit", new_mae, 1.0)
    for name, model_nights in ("never updated", []), ("updated", nights):
        model = run_nights(first_model, frame, model_nights, FAULTS.values())
        mae = compute_mae(model, frame, last_day)
        print_row(name, mae, mae / new_mae)


if __name__ == "__main__":
    datasets = "simulated", *DATASET_STARTS
    run_benchmarks({name: functools.partial(evaluate_nights, name) for name in datasets})

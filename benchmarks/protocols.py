"""Evaluation protocols for the prepared datasets in the directory that `STGRAPH_DATA` names."""

import dataclasses
import gzip
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import stgraph as sg

DEFAULT_VALIDATION_FRACTION = 0.125


def get_data_path(relative_path):
    return Path(os.environ["STGRAPH_DATA"]) / relative_path


@dataclasses.dataclass
class Protocol:
    """A dataset with its split and its forecasting task.

    Attributes:
        signal: The data.
        split: The number of steps to fit on. The later steps are scored.
        window: The number of input steps.
        horizon: The number of forecast steps.
        validation_steps: The number of validation steps before `split`; by default an eighth.
        stride: The number of steps between scored origins.
        target_sensor: The only sensor to forecast, or `None` for all sensors.
        test_signal: A separate signal to score in place of the end of `signal`.
    """

    signal: sg.Signal
    split: int
    window: int = 12
    horizon: int = 12
    validation_steps: int | None = None
    stride: int = 1
    target_sensor: str | None = None
    test_signal: sg.Signal | None = None

    def make_forecaster(self, model, **options):
        task_options = {
            "window": self.window,
            "horizon": self.horizon,
            "target_sensors": self.target_sensor,
        }
        return sg.Forecaster(model, **task_options | options)

    def fit(self, model, **fit_options):
        """Fit `model`, and return the wall time in seconds."""
        validation = DEFAULT_VALIDATION_FRACTION
        if self.validation_steps:
            validation = self.signal.times[self.split - self.validation_steps]
        start_time = time.perf_counter()
        model.fit(self.signal[: self.split], validation=validation, progress=False, **fit_options)
        return time.perf_counter() - start_time

    def evaluate(self, model, **options):
        """Return the metrics of `model` on the test span."""
        return model.evaluate(self.test_signal or self.signal, stride=self.stride, **options)


def _read_sensor_network(name, **options):
    directory = get_data_path(name)
    return sg.read(directory / "readings.parquet", graph=directory / "edges.csv", **options)


def load_england_flow():
    return Protocol(_read_sensor_network("england-flow"), split=28026)


def load_bay_26():
    signal = _read_sensor_network("bay-26", missing_value=0)
    return Protocol(signal, split=len(signal) - 10_419 - 11)


def load_england_day_ahead():
    sites = pd.read_csv(get_data_path("england-flow/sensors.csv")).query("central_85").sensor
    signal = _read_sensor_network("england-flow", country="GB").select(sites)
    return _make_day_ahead_protocol(
        signal, "LM906", steps_per_day=96, fit_days=292, validation_days=73
    )


def load_freeway_day_ahead():
    signal = sg.read(get_data_path("freeway-flow-7/readings.parquet"), country="US")
    return _make_day_ahead_protocol(
        signal, "10106510", steps_per_day=288, fit_days=134, validation_days=34
    )


def _make_day_ahead_protocol(signal, target_sensor, steps_per_day, fit_days, validation_days):
    return Protocol(
        signal,
        split=fit_days * steps_per_day,
        window=steps_per_day,
        horizon=steps_per_day,
        validation_steps=validation_days * steps_per_day,
        stride=steps_per_day,
        target_sensor=target_sensor,
    )


def load_england_covid():
    """Use the loader of PyG Temporal, which standardizes each region, without its download."""
    loader = object.__new__(sg.import_pygt().dataset.EnglandCovidDatasetLoader)
    with gzip.open(get_data_path("pyg-temporal/england_covid.json.gz")) as file:
        loader._dataset = json.load(file)
    signal = sg.Signal.from_pygt(loader.get_dataset(lags=8))
    return Protocol(signal, split=49, window=8, horizon=1)


def load_single_lane():
    training_signal, test_signal = (
        sg.read(get_data_path(f"single-lane/{name}.csv"), targets="Lane 1 Flow (Veh/5 Minutes)")
        for name in ("train", "test")
    )
    return Protocol(training_signal, split=len(training_signal), horizon=5, test_signal=test_signal)


def load_nyc_taxi():
    signal = sg.read(
        get_data_path("nyc-taxi/readings.parquet"),
        grid=get_data_path("nyc-taxi/sensors.csv"),
        covariates=get_data_path("nyc-taxi/covariates.csv"),
        past=["temperature_f", "wind_speed", "weather"],
        known="holiday",
    )
    signal = signal["2014-02-01":"2014-06-02"]
    return Protocol(signal, split=2064 + 504, window=6, horizon=1, validation_steps=504)


def load_truck_rates():
    signal = sg.read(
        get_data_path("truck-rates/data_shipping_ca_az_or_interpolated.csv"),
        sensor=["Mode", "ORegionDAT", "DRegionDAT"],
        targets="sanitized_cost",
    )
    observed_counts = np.isfinite(signal.values).sum((0, 2))
    signal = signal.select(np.array(signal.sensors)[observed_counts > 100])
    return Protocol(signal, split=len(signal) - 52, horizon=4, validation_steps=26)


def load_diesel():
    signal = sg.read(get_data_path("diesel/weekly.csv"))
    return Protocol(signal, split=len(signal) - 156, horizon=4, validation_steps=26)

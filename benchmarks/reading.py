"""The time to read simulated files, compared with pandas.

Times are CPU seconds, which depend little on other processes.

Usage: python -m benchmarks.reading [part ...]
"""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import stgraph as sg
from benchmarks.timing import print_row, run_benchmarks, run_in_subprocess

TIMESTAMP_COUNT = 59_000
SENSOR_COUNT = 200
TIME_FORMATS = [
    ("%Y-%m-%d %H:%M:%S", "h"),
    ("%Y-%m-%d %H:%M:%S", "s"),
    ("%Y-%m-%dT%H:%M:%SZ", "h"),
    ("%Y-%m-%dT%H:%M:%S%z", "h"),
    ("%Y-%m-%dT%H:%M:%S%z", "s"),
    ("%Y/%m/%d %H:%M:%S", "s"),
    ("%Y.%m.%d %H:%M", "h"),
    ("%m/%d/%Y %I:%M:%S %p", "h"),
    ("%m/%d/%Y %I:%M:%S %p", "s"),
    ("%d.%m.%Y %H.%M", "h"),
    ("%d/%m/%y %H:%M", "h"),
    ("%d-%b-%Y %H:%M", "h"),
    ("%A, %B %d, %Y %I:%M %p", "h"),
    ("%a %b %d %H:%M:%S %Y", "h"),
    ("%Y%m%d%H", "h"),
    ("%Y%m%dT%H%M%S", "h"),
    ("%Y-%m-%d", "D"),
    ("%d/%m/%Y", "D"),
    ("%d %b %Y", "D"),
    ("%Y%m%d", "D"),
]


def measure_cpu_seconds(function, *arguments, repeat_count=1, **options):
    """Return the minimum CPU time of `repeat_count` calls."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function(*arguments, **options)
        durations.append(time.process_time() - start_time)
    return min(durations)


def read_with_pandas(path, time_format):
    has_no_separators = time_format.replace("%", "").isalpha()
    frame = pd.read_csv(path, dtype={"time": str} if has_no_separators else None)
    times = pd.to_datetime(frame.pop("time"), format=time_format, utc="%z" in time_format)
    return frame.set_index(times)


def compare_time_formats():
    print_row("format", "step", "pandas (ms)", "stgraph (ms)", "ratio")
    for time_format, freq in TIME_FORMATS:
        start = "1900" if freq == "D" else "2019"
        time_zone = "Europe/Berlin" if "%z" in time_format else None
        times = pd.date_range(start, periods=TIMESTAMP_COUNT, freq=freq, tz=time_zone)
        flow = np.arange(TIMESTAMP_COUNT) % 900
        frame = pd.DataFrame({"time": times.strftime(time_format), "flow": flow})
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "readings.csv"
            frame.to_csv(path, index=False)
            assert (sg.read(path).times.tz_localize(None) == times.tz_localize(None)).all()
            pandas_seconds = measure_cpu_seconds(
                read_with_pandas, path, time_format, repeat_count=5
            )
            stgraph_seconds = measure_cpu_seconds(sg.read, path, repeat_count=5)
        print_row(
            f"`{time_format}`",
            freq,
            round(1000 * pandas_seconds),
            round(1000 * stgraph_seconds),
            f"{stgraph_seconds / pandas_seconds:.1f}",
        )


def measure_pandas_read(path, repeat_count):
    return measure_cpu_seconds(pd.read_csv, path, repeat_count=repeat_count)


def measure_stgraph_read(path, repeat_count, options):
    return measure_cpu_seconds(sg.read, path, repeat_count=repeat_count, **options)


def write_readings(path, step_count, layout):
    values = np.random.default_rng(0).integers(0, 9999, (step_count, SENSOR_COUNT)) / 10
    times = pd.date_range("2014-01-01", periods=step_count, freq="15min", unit="s").to_numpy()
    sensors = [f"s{index}" for index in range(SENSOR_COUNT)]
    if layout == "long":
        ids = pa.array(sensors).take(np.tile(np.arange(SENSOR_COUNT), step_count))
        columns = {"time": times.repeat(SENSOR_COUNT), "sensor": ids, "flow": values.ravel()}
    else:
        columns = {"time": times} | dict(zip(sensors, values.T))
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def compare_layouts(step_count=35_000, repeat_count=3):
    print_row("file", "pandas (s)", "stgraph (s)", "ratio", "peak GiB")
    for layout, options in {"wide": {}, "long": {"sensor": "sensor"}}.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "readings.csv"
            write_readings(path, step_count, layout)
            pandas_seconds, _ = run_in_subprocess(measure_pandas_read, path, repeat_count)
            seconds, peak_gib = run_in_subprocess(measure_stgraph_read, path, repeat_count, options)
        label = f"{step_count:,} × {SENSOR_COUNT}, {layout}"
        print_row(label, pandas_seconds, seconds, seconds / pandas_seconds, peak_gib)


def compare_many_columns(step_count=360, sensor_count=1600):
    """The first 200 rows hold only integers, so they do not determine the decimal mark."""
    values = np.random.default_rng(0).integers(0, 3000, (step_count, sensor_count)) / 10
    values[:200] = values[:200].round()
    frame = pd.DataFrame(values, pd.date_range("2024", periods=step_count, freq="h", name="time"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "readings.csv"
        frame.add_prefix("s").to_csv(path, float_format="%g")
        pandas_seconds = measure_pandas_read(path, 5)
        seconds = measure_stgraph_read(path, 5, {})
    print_row("file", "pandas (s)", "stgraph (s)", "ratio")
    print_row(
        f"{step_count:,} × {sensor_count:,}", pandas_seconds, seconds, seconds / pandas_seconds
    )


def measure_trip_counting(trip_count=10_000_000):
    rng = np.random.default_rng(0)
    offsets = pd.to_timedelta(rng.integers(0, 180 * 86400, trip_count), "s")
    table = pd.DataFrame(
        {
            "t": pd.Timestamp("2016-01-01") + offsets,
            "y": rng.normal(40.7, 0.04, trip_count),
            "x": rng.normal(-74, 0.04, trip_count),
        }
    )
    seconds = measure_cpu_seconds(sg.Signal.from_trips, table, time="t", lat="y", lon="x")
    print_row(f"{trip_count:,} trips (s)", seconds)


BENCHMARKS = {
    "times": compare_time_formats,
    "files": compare_layouts,
    "columns": compare_many_columns,
    # The long file has 70 million rows.
    "memory": functools.partial(compare_layouts, step_count=350_000, repeat_count=1),
    "trips": measure_trip_counting,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)

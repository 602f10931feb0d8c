"""The readings that the quality mask rejects in real data, as published.

`Overflows` counts those that are still rejected at the last step. `Temporary` counts those that some
origin rejects and a later one accepts. Each data set is also cut into ten tables that are judged
separately, because a short history understates the range of a series.

Usage: STGRAPH_DATA=... python -m benchmarks.quality
"""

import numpy as np
import pandas as pd

import stgraph as sg
from benchmarks.protocols import get_data_path
from benchmarks.timing import print_row
from stgraph.data.quality.mask import QualityMask

TABLE_COUNT = 10
ZERO_IS_MISSING = {"bay-26", "metr-la", "pems-bay", "pems04", "pems08"}


def iter_signals():
    for path in sorted(get_data_path("").glob("*/readings.parquet")):
        name = path.parent.name
        if name != "nyc-bike":  # a long table
            yield name, sg.read(path, **{"missing_value": 0} if name in ZERO_IS_MISSING else {})
    weather = pd.read_csv(get_data_path("trips-2016/weather_data_nyc_centralpark_2016.csv"))
    rain = weather[["precipitation", "snow fall", "snow depth"]].replace("T", 0).astype(float)
    yield "rain and snow", sg.Signal.from_array(rain.to_numpy(), first_time="2016-01-01", freq="D")


def count_overflows(signal):
    quality = QualityMask(signal)
    readings = signal.values.reshape(len(signal), -1)
    total = sum(len(steps) for steps, _ in quality.overflows.iter_indices(readings))
    count = quality.get_overflow_mask().sum()
    return count, total - count


def main():
    print_row("data", "readings", "overflows", "temporary", "in short tables", "stuck, %")
    for name, signal in iter_signals():
        reading_count = np.isfinite(signal.values).sum()
        length = len(signal) // TABLE_COUNT
        tables = [signal[index * length : (index + 1) * length] for index in range(TABLE_COUNT)]
        short_count = sum(count_overflows(table)[0] for table in tables)
        stuck_percent = 100 * QualityMask(signal).get_stuck_mask().sum() / reading_count
        print_row(
            name, reading_count, *count_overflows(signal), short_count, f"{stuck_percent:.2f}"
        )


if __name__ == "__main__":
    main()

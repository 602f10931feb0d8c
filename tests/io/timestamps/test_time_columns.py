import numpy as np
import pandas as pd

import stgraph as sg


def test_large_readings_are_not_parsed_as_unix_times():
    volume = np.random.default_rng(0).integers(1.6e9, 1.8e9, 50)
    signal = sg.read(pd.DataFrame({"volume": volume, "travel_time": np.arange(50)}))
    assert signal.sensors == ["volume", "travel_time"]
    assert signal.freq == 1


def test_hour_column_of_daily_table_is_not_time_column(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("date,hour\n2024-01-01,5\n2024-01-02,7")
    assert sg.read(path).values.ravel().tolist() == [5, 7]


def test_time_of_day_column_of_daily_table_is_not_time_column(read_timestamps):
    signal = read_timestamps("date,sunrise", ["2024-01-01,8:06", "2024-01-02,8:05"])
    assert signal.times[0].hour == 0

"""HDF5 files."""

import datetime
import gzip
import pickle

import dateutil.tz
import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal, make_wide_frame
from tests.io.sample_data import (
    ARRAYS_OF_EACH_SHAPE,
    READINGS_ARRAY,
    TIME_OPTIONS,
    UnpickleDetector,
)

h5py = pytest.importorskip("h5py")


@pytest.mark.parametrize("values", ARRAYS_OF_EACH_SHAPE)
def test_dataset_matches_source_array(tmp_path, values):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["group/flow"] = values
    expected = sg.Signal.from_array(values, **TIME_OPTIONS)
    assert_signals_equal(sg.read(tmp_path / "a.h5", **TIME_OPTIONS), expected)


@pytest.mark.parametrize(("kind", "unit"), [("datetime64", "ns"), ("datetime64[us]", "us")])
def test_pandas_fixed_format_is_read_without_unpickling(tmp_path, kind, unit):
    frame = make_wide_frame(READINGS_ARRAY[..., 0], "5min")
    frame = frame.set_axis(["773869", "767541", "7", "8"], axis=1)
    marker_path = tmp_path / "unpickled"
    pickled_attribute = np.bytes_(pickle.dumps(UnpickleDetector(marker_path), 0))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("df")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=1)
        group["axis0"] = np.array(frame.columns, "S")
        group["axis1"] = frame.index.as_unit(unit).to_numpy().view("i8")
        group["axis1"].attrs.update(kind=np.bytes_(kind), freq=pickled_attribute)
        group["block0_items"] = np.array(frame.columns, "S")
        group["block0_values"] = frame.to_numpy()
    assert_signals_equal(sg.read(tmp_path / "a.h5"), sg.read(frame))
    assert not marker_path.exists()


def test_image_array_with_numbered_half_hours_is_read_as_grid(tmp_path):
    images = np.arange(96 * 2 * 3 * 2).reshape(96, 2, 3, 2)
    dates = [f"2013070{day}{step:02}" for day in (1, 2) for step in range(1, 49)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = images
        file["date"] = np.array(dates, "S")
    signal = sg.read(tmp_path / "a.h5")
    assert list(signal.times) == list(pd.date_range("2013-07-01", periods=96, freq="30min"))
    assert signal.grid[5].tolist() == [2, 1]
    np.testing.assert_array_equal(signal.values[:, 5], images[..., 2, 1])


def test_published_taxi_file_matches_converted_dataset(data_directory, tmp_path):
    compressed_path = data_directory / "nyc-taxi/originals/NYC14_Taxi_M16x8_T60_InOut.h5.gz"
    (tmp_path / "a.h5").write_bytes(gzip.decompress(compressed_path.read_bytes()))
    signal = sg.read(tmp_path / "a.h5", duplicates="max")
    expected = pd.read_parquet(data_directory / "nyc-taxi/readings.parquet").dropna()
    np.testing.assert_array_equal(signal.values[signal.times.isin(expected.index), :, 0], expected)


def test_corrupt_file_error_names_path(tmp_path):
    (tmp_path / "a.h5").write_text("time,a\n2024-01-01,1\n")
    with pytest.raises(sg.exceptions.DataError, match="Cannot read .*a.h5"):
        sg.read(tmp_path / "a.h5")


def write_series(path, index_values, **index_attributes):
    with h5py.File(path, "w") as file:
        group = file.create_group("series")
        group.attrs["pandas_type"] = np.bytes_("series")
        group["values"] = np.ones(len(index_values))
        group["index"] = index_values
        for name, value in index_attributes.items():
            group["index"].attrs[name] = np.bytes_(
                value if isinstance(value, str) else pickle.dumps(value, 0)
            )


@pytest.mark.parametrize(
    "zone",
    [
        datetime.timezone(datetime.timedelta(hours=9)),
        datetime.timezone(datetime.timedelta(hours=-3.5), "NST"),
        datetime.UTC,
        dateutil.tz.tzoffset(None, -10800),
    ],
)
def test_fixed_offset_keeps_local_times(tmp_path, zone):
    times = pd.date_range("2024-01-01", periods=5, freq="h", tz=zone, unit="ns")
    write_series(tmp_path / "a.h5", times.asi8, kind="datetime64", tz=zone)
    assert list(sg.read(tmp_path / "a.h5").times.astype(str)) == list(times.astype(str))


@pytest.mark.parametrize("freq", ["h", "D", "W-WED", "M", "Q-NOV", "Y"])
def test_periods_are_read_as_timestamps(tmp_path, freq):
    periods = pd.period_range("2024-01-01", periods=5, freq=freq)
    write_series(
        tmp_path / "a.h5", periods.asi8, kind="integer", index_class="period", freq=periods.freq
    )
    assert list(sg.read(tmp_path / "a.h5").times) == list(periods.to_timestamp())


def test_period_column_is_read_as_timestamps(tmp_path):
    periods = pd.period_range("2024-01", periods=5, freq="M")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("df")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=2)
        group["axis0"] = np.array(["time", "a"], "S")
        group["axis1"] = np.arange(5)
        for index, (name, values) in enumerate({"time": periods.asi8, "a": np.ones(5)}.items()):
            group[f"block{index}_items"] = np.array([name], "S")
            group[f"block{index}_values"] = values[:, None]
        group["block0_values"].attrs["value_type"] = np.bytes_("period[M]")
    assert list(sg.read(tmp_path / "a.h5").times) == list(periods.to_timestamp())

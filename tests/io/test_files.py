"""Dispatch by file type, and concatenation of several files."""

import gzip

import pyarrow as pa
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal
from tests.io.sample_data import DAILY_FRAME, MIXED_FRAME

TRUCK_OPTIONS = {"sensor": ["Mode", "ORegionDAT", "DRegionDAT"], "targets": "sanitized_cost"}


def test_each_file_type_matches_source_frame(tmp_path):
    MIXED_FRAME.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    MIXED_FRAME.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(MIXED_FRAME.to_csv().encode()))
    for name in "a.xlsx", "a.parquet", "a.csv.gz":
        assert_signals_equal(sg.read([tmp_path / name]), sg.Signal.from_frame(MIXED_FRAME))


@pytest.mark.parametrize("first_name", ["early.csv", "early.parquet"])
def test_overlapping_files_in_different_formats_are_concatenated(tmp_path, first_name):
    MIXED_FRAME[:9].to_csv(tmp_path / "early.csv")
    MIXED_FRAME[:9].to_parquet(tmp_path / "early.parquet")
    MIXED_FRAME[7:].rename_axis("TIME").to_csv(tmp_path / "late.csv", sep=";", decimal=",")
    signal = sg.read([tmp_path / first_name, tmp_path / "late.csv"])
    assert_signals_equal(signal, sg.Signal.from_frame(MIXED_FRAME))


def test_files_with_one_sensor_each_are_joined(tmp_path):
    paths = [tmp_path / f"{sensor}.csv" for sensor in MIXED_FRAME]
    for sensor, path in zip(MIXED_FRAME, paths):
        MIXED_FRAME[[sensor]].to_csv(path)
    assert_signals_equal(sg.read(paths), sg.Signal.from_frame(MIXED_FRAME))


@pytest.mark.parametrize(
    "name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.csv.zip", "a.csv.xz", "a.npy", "a.npz", "a.json"]
)
def test_corrupt_file_error_names_path(tmp_path, name):
    (tmp_path / name).write_text(MIXED_FRAME.to_csv())
    with pytest.raises(sg.exceptions.DataError, match=f"Cannot read .*{name}"):
        sg.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "expected_shape"),
    [
        ("single-lane/train.csv", {"targets": "Lane 1 Flow (Veh/5 Minutes)"}, (16416, 1, 1)),
        ("diesel/weekly.csv", {}, (1572, 11, 1)),
        ("exchange-rate/exchange_rate.txt.gz", {}, (7588, 8, 1)),
        ("trips-2016/weather_data_nyc_centralpark_2016.csv", {}, (366, 6, 1)),
        ("england-flow/originals/LM91.csv.gz", {"targets": 3}, (35040, 1, 1)),
        ("truck-rates/data_shipping_ca_az_or_interpolated.csv", TRUCK_OPTIONS, (237, 7, 1)),
        ("truck-rates/data_interpolated_with_economic.csv", TRUCK_OPTIONS, (235, 4, 1)),
    ],
)
def test_published_files_load_with_one_call(data_directory, name, options, expected_shape):
    assert sg.read(data_directory / name, **options).values.shape == expected_shape


@pytest.mark.parametrize("options", [{}, {"time": "time"}])
def test_zstandard_file_matches_source_frame(tmp_path, options):
    with pa.output_stream(tmp_path / "a.csv.zst") as stream:
        stream.write(MIXED_FRAME.to_csv().encode())
    assert_signals_equal(sg.read(tmp_path / "a.csv.zst", **options), sg.read(MIXED_FRAME))


def test_partitioned_parquet_directory_is_read(tmp_path):
    table = DAILY_FRAME.melt(var_name="site", ignore_index=False).reset_index()
    table.assign(month=table.time.dt.month).to_parquet(tmp_path, partition_cols=["site", "month"])
    assert_signals_equal(sg.read(tmp_path, sensor="site"), sg.read(DAILY_FRAME))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.nc4", b"\x89HDF\r\n\x1a\n", ".nc4 files are not supported"),
        ("a.dat", b"CDF\x01\x00\x00\x00\x00", r"binary file \(NetCDF\)"),
        ("a.csv", gzip.compress(b"time,a\n"), "suffix .gz"),
        ("a.json", b'{"data": [{"a": 1}]}', "one flat object per row"),
        ("directory/a.csv", b"time,a\n", "list of its files"),
    ],
    ids=["nc4", "netcdf", "gzip", "json", "directory"],
)
def test_unreadable_file_error_names_its_type(tmp_path, name, content, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sg.exceptions.DataError, match=message):
        sg.read(tmp_path / name.split("/")[0])

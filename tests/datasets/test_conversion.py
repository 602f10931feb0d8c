import shutil

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.datasets import conversion, downloads


def test_taxi_originals_convert_to_prepared_tables(data_directory, cache_directory):
    pytest.importorskip("h5py")
    shutil.copytree(data_directory / "nyc-taxi/originals", cache_directory / "nyc-taxi/originals")
    sg.datasets.load("nyc-taxi")
    for file_name in "readings.parquet", "covariates.csv", "sensors.csv":
        read_table = pd.read_csv if file_name.endswith(".csv") else pd.read_parquet
        actual = read_table(cache_directory / "nyc-taxi" / file_name)
        expected = read_table(data_directory / "nyc-taxi" / file_name)
        pd.testing.assert_frame_equal(actual, expected, check_index_type=False)


@pytest.mark.parametrize("site_id", ["LM91", "LM654"])
def test_england_site_converts_to_prepared_readings(data_directory, site_id):
    directory = data_directory / "england-flow"
    actual = conversion.read_england_site(directory / f"originals/{site_id}.csv.gz")
    expected = pd.read_parquet(directory / "readings.parquet", columns=[site_id])[site_id]
    pd.testing.assert_series_equal(actual, expected, check_names=False, check_index_type=False)


def test_england_network_converts_to_prepared_tables(data_directory):
    directory = data_directory / "england-flow"
    file_names = downloads.list_sources("england-flow")
    sensors, edges = conversion.read_england_network(
        coordinates_path=directory / "originals/lat_long.csv.gz",
        names_path=directory / "originals/sensor_name.csv.gz",
        distances_path=directory / "originals/adj_mx.csv.gz",
        site_ids=[conversion.parse_site_id(name) for name in file_names if "(" in name],
    )
    expected_sensors = pd.read_csv(directory / "sensors.csv").iloc[:, :3]
    pd.testing.assert_frame_equal(sensors.reset_index(drop=True), expected_sensors)
    actual_weights, expected_weights = (
        table.set_index(["source", "target"]).weight.sort_index()
        for table in (edges, pd.read_csv(directory / "edges.csv"))
    )
    pd.testing.assert_series_equal(actual_weights, expected_weights, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "sensors", "first_time"),
    [("pems03", ["317842", "313344"], "2018-09-01"), ("pems07", ["0", "1"], "2017-05-01")],
)
def test_pems_files_convert_to_flow_and_links(cache_directory, name, sensors, first_time):
    stem = cache_directory / name / name.upper()
    stem.parent.mkdir(parents=True)
    flow = np.array([[5.0, 0], [6, 8], [7, 9]])
    np.savez(stem.with_suffix(".npz"), data=np.stack([flow, flow / 100, flow + 60], axis=2))
    stem.with_suffix(".txt").write_text("\r\n".join(sensors))
    first, second = sensors
    links = f"from,to,cost\n{second},{first},0.8\n{second},{first},0.8\n{first},{first},0.0\n"
    stem.with_suffix(".csv").write_text(links)
    signal = sg.datasets.load(name)
    assert signal.sensors == sensors
    assert signal.times[1] == pd.Timestamp(f"{first_time} 00:05")
    np.testing.assert_array_equal(signal.values[..., 0], np.where(flow > 0, flow, np.nan))
    assert [second, first, 1, 0.8] in signal.graph.to_frame().values.tolist()


def test_air_quality_files_convert_to_prepared_tables(data_directory, cache_directory):
    expected_directory = data_directory / "aqi-36"
    directory = cache_directory / "aqi-36"
    directory.mkdir(parents=True)
    expected = pd.read_parquet(expected_directory / "readings.parquet")[:48]
    for file_name in "pm25_ground.txt", "pm25_missing.txt":
        expected.to_csv(directory / file_name, date_format="%Y/%m/%d %H:%M:%S")
    shutil.copy(expected_directory / "sensors.csv", directory / "pm25_latlng.txt")
    signal = sg.datasets.load("aqi-36")
    assert signal.sensors == list(expected)
    assert signal.times.equals(expected.index)
    np.testing.assert_array_equal(signal.values[..., 0], expected)
    actual_weights, expected_weights = (
        pd.read_csv(path / "edges.csv").set_index(["source", "target"]).weight.sort_index()
        for path in (directory, expected_directory)
    )
    pd.testing.assert_series_equal(actual_weights, expected_weights, atol=1e-5)


def test_solar_file_converts_with_its_zeros(cache_directory):
    directory = cache_directory / "solar-energy"
    directory.mkdir(parents=True)
    np.savetxt(directory / "solar_AL.txt.gz", [[0, 0], [1.5, 0], [2, 3]], delimiter=",")
    signal = sg.datasets.load("solar-energy")
    assert signal.times[-1] == pd.Timestamp("2006-01-01 00:20")
    assert signal.values[..., 0].tolist() == [[0, 0], [1.5, 0], [2, 3]]

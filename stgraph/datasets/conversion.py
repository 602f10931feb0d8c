"""Conversion of the published files of each dataset to plain tables."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd

from stgraph.data.graph import Graph
from stgraph.io.formats.hdf5 import H5PY

_ENGLAND_NEIGHBOR_COUNT = 8


def read_pems_flow(path: Path, ids_path: Path | None, first_time: str) -> pd.DataFrame:
    """Read the first channel, which is the flow. Without `ids_path`, the sensors are numbered."""
    with np.load(path) as arrays:
        readings = _add_time_index(arrays["data"][:, :, 0], first_time, "5min")
    return readings if ids_path is None else readings.set_axis(ids_path.read_text().split(), axis=1)


def read_pems_links(path: Path) -> pd.DataFrame:
    """Return the road links with the weight 1, and with their length as an edge feature."""
    links = pd.read_csv(path, header=0, names=["source", "target", "distance"])
    return links.assign(weight=1.0)[["source", "target", "weight", "distance"]]


def read_air_quality(path: Path) -> pd.DataFrame:
    """Read a table with the time and a column for each station."""
    readings = pd.read_csv(path, index_col=0)
    times = pd.to_datetime(readings.index, format="%Y/%m/%d %H:%M:%S").rename("time")
    return readings.set_axis(times).astype("f4")


def read_air_quality_network(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the stations' coordinates, and the thresholded kernel of their great-circle distances."""
    stations = pd.read_csv(path, header=0, names=["sensor", "lat", "lon"], dtype={"sensor": str})
    lat, lon = np.radians(stations[["lat", "lon"]].to_numpy()).T
    haversines = np.sin((lat - lat[:, None]) / 2) ** 2
    haversines += np.cos(lat) * np.cos(lat[:, None]) * np.sin((lon - lon[:, None]) / 2) ** 2
    pairs = pd.MultiIndex.from_product([stations.sensor] * 2, names=["source", "target"])
    distances = pairs.to_frame(index=False).assign(distance=np.arcsin(haversines.ravel() ** 0.5))
    return stations, Graph.from_distances(distances).to_frame()


def read_solar_output(path: Path) -> pd.DataFrame:
    """Read a table without a header, which has a row for every 10 minutes of 2006."""
    return _add_time_index(pd.read_csv(path, header=None).to_numpy(), "2006-01-01", "10min")


def parse_site_id(site_name: str) -> str:
    """Extract an id such as `LM91` from a name such as `2014 TMU Site 3339 (LM91)`."""
    return site_name.rpartition("(")[2].partition(")")[0]


def read_england_site(path: Path) -> pd.Series:
    """Read the flow of one site. Columns 0, 1 and 3 hold the date, the time and the flow."""
    table = pd.read_csv(path, header=None, usecols=[0, 1, 3])
    times = pd.to_datetime(table[0] + " " + table[1], format="%Y/%m/%d %H:%M:%S")
    return pd.Series(table[3].to_numpy("f4"), pd.DatetimeIndex(times, name="time"))


def read_england_network(
    coordinates_path: Path, names_path: Path, distances_path: Path, site_ids: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the coordinates of the sites, and the edges from the eight nearest sites by road."""
    sites = pd.read_csv(coordinates_path, header=None, names=["name", "lat", "lon"])
    # The distance matrix has the order of the coordinates, not that of the list of names.
    sites = sites[sites.name.isin(pd.read_csv(names_path, header=None)[0])]
    sites = sites.assign(sensor=sites.name.map(parse_site_id)).reset_index(drop=True)
    sites = sites[sites.sensor.isin(site_ids)].drop_duplicates("sensor")
    distances = pd.read_csv(distances_path, header=None).to_numpy()
    distances = distances[np.ix_(sites.index, sites.index)]
    np.fill_diagonal(distances, np.inf)
    sources = distances.argsort(0, kind="stable")[:_ENGLAND_NEIGHBOR_COUNT].T.ravel()
    targets = np.arange(len(sites)).repeat(_ENGLAND_NEIGHBOR_COUNT)
    edge_lengths = distances[sources, targets]
    edge_weight = np.exp(-np.square(edge_lengths / (2 * edge_lengths.mean())))
    graph = Graph(sites.sensor, [sources, targets], edge_weight)
    return sites[["sensor", "lat", "lon"]], graph.to_frame()


def read_taxi_pickups(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the hourly pickups of each grid cell, and the `sensor,row,col` table."""
    arrays = _read_hdf5_arrays(path)
    pickups = arrays["data"][:, 0]
    grid_rows, grid_columns = np.indices(pickups.shape[1:]).reshape(2, -1)
    sensors = [f"r{row:02}c{column}" for row, column in zip(grid_rows, grid_columns)]
    grid = pd.DataFrame({"sensor": sensors, "row": grid_rows, "col": grid_columns})
    times = pd.to_datetime(arrays["date"].astype(str), format="%Y%m%d%H").rename("time")
    readings = pd.DataFrame(pickups.reshape(len(times), -1).astype("f4"), times, sensors)
    # Hours without any pickup are spurious duplicates.
    return readings[readings.any(axis=1)].sort_index(), grid


def read_taxi_covariates(weather_path: Path, holidays_path: Path) -> pd.DataFrame:
    """Return the weather at each full hour, and the holidays."""
    arrays = _read_hdf5_arrays(weather_path)
    # A timestamp is YYYYMMDD followed by the number of the half hour, from 01 to 48.
    timestamps = pd.Series(arrays["date"].astype(str))
    dates = timestamps.str[:8]
    half_hours = timestamps.str[8:].astype(int) - 1
    holiday_dates = pd.read_csv(holidays_path, header=None, dtype=str)[0]
    table = pd.DataFrame(
        {
            "time": pd.to_datetime(dates) + pd.to_timedelta(30 * half_hours, unit="min"),
            "temperature_f": arrays["Temperature"],
            "wind_speed": arrays["WindSpeed"],
            "weather": [f"w{category:02}" for category in arrays["Weather"].argmax(1)],
            "holiday": dates.isin(holiday_dates).astype(int),
        }
    )
    return table[half_hours % 2 == 0].reset_index(drop=True)


def _add_time_index(values: np.ndarray, first_time: str, freq: str) -> pd.DataFrame:
    times = pd.date_range(first_time, periods=len(values), freq=freq, name="time")
    return pd.DataFrame(values.astype("f4"), times).rename(columns=str)


def _read_hdf5_arrays(path: Path) -> dict[str, np.ndarray]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    with H5PY.load().File(io.BytesIO(content)) as file:
        return {name: file[name][:] for name in file}

"""Public datasets by name. Each has a card in the `datasets/` directory of the repository."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from stgraph.data.graph import Graph
from stgraph.data.signal import Signal, read
from stgraph.data.spatial_fields import read_spatial_fields
from stgraph.datasets import conversion
from stgraph.datasets.downloads import fetch_file, list_sources
from stgraph.utils.paths import write_atomically
from stgraph.utils.validation import check_choice

_DEFAULT_CACHE_DIRECTORY = "~/.cache/stgraph"
_READINGS_FILE = "readings.parquet"


class _ReadArguments(NamedTuple):
    path: Path | list[Path]
    options: dict[str, Any]


def load(name: str, **options: Any) -> Signal:
    """Load a public dataset, and download it on first use.

    Files are cached in the directory that the environment variable `STGRAPH_DATA` names, by default
    `~/.cache/stgraph`. Prepared tables that exist there are used without a download.

    Args:
        name: One of `NAMES`.
        **options: Additional options of `read`, such as `country`.

    Returns:
        The readings, with the graph and the covariates that the dataset has.

    Raises:
        MissingFileError: If a download fails or has the wrong checksum. The message gives the URL
            and the path for a manual download.

    Examples:
        >>> sg.datasets.NAMES
        ('metr-la', 'pems-bay', 'pems03', 'pems04', 'pems07', 'pems08', 'aqi-36', 'solar-energy',
         'england-flow', 'nyc-taxi', 'single-lane', 'truck-rates')
        >>> sg.datasets.load("nyc-taxi").values.shape  # doctest: +SKIP
        (8760, 128, 1)
    """
    check_choice("dataset", name, NAMES)
    cache_directory = Path(os.environ.get("STGRAPH_DATA") or _DEFAULT_CACHE_DIRECTORY).expanduser()
    path, default_options = _PREPARE_FUNCTIONS[name](cache_directory / name)
    signal = read(path, **default_options | options)
    attribution = f"Source and terms: datasets/{name}.md"
    return dataclasses.replace(signal, notes=(*signal.notes, attribution))


def _prepare_loop_detectors(directory: Path) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        readings_path, distances_path, locations_path = _fetch_all_files(directory)
        signal = read(readings_path)
        edges = Graph.from_distances(distances_path, sensors=signal.sensors).to_frame()
        coordinates = read_spatial_fields(signal.sensors, coordinates=locations_path)["coordinates"]
        sensors = pd.DataFrame(coordinates, columns=["lat", "lon"]).assign(sensor=signal.sensors)
        _save_tables(directory, signal.to_frame(), edges=edges, sensors=sensors)
    options = _find_table_paths(directory, graph="edges.csv", coordinates="sensors.csv")
    return _ReadArguments(directory / _READINGS_FILE, options | {"missing_value": 0})


def _prepare_pems_flow(directory: Path, first_time: str) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        paths = {path.suffix: path for path in _fetch_all_files(directory)}
        readings = conversion.read_pems_flow(paths[".npz"], paths.get(".txt"), first_time)
        _save_tables(directory, readings, edges=conversion.read_pems_links(paths[".csv"]))
    options = _find_table_paths(directory, graph="edges.csv")
    return _ReadArguments(directory / _READINGS_FILE, options | {"missing_value": 0})


def _prepare_aqi_36(directory: Path) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        readings_path, holes_path, coordinates_path = _fetch_all_files(directory)
        with write_atomically(directory / "readings_with_holes.parquet") as temporary_path:
            conversion.read_air_quality(holes_path).to_parquet(temporary_path)
        sensors, edges = conversion.read_air_quality_network(coordinates_path)
        readings = conversion.read_air_quality(readings_path)
        _save_tables(directory, readings, edges=edges, sensors=sensors)
    options = _find_table_paths(directory, graph="edges.csv", coordinates="sensors.csv")
    return _ReadArguments(directory / _READINGS_FILE, options)


def _prepare_solar_energy(directory: Path) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        _save_tables(directory, conversion.read_solar_output(*_fetch_all_files(directory)))
    return _ReadArguments(directory / _READINGS_FILE, {})


def _prepare_england_flow(directory: Path) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        site_files = {
            conversion.parse_site_id(file_name): file_name
            for file_name in list_sources(directory.name)
            if "(" in file_name
        }
        flows = {
            site_id: conversion.read_england_site(fetch_file(directory, file_name))
            for site_id, file_name in site_files.items()
        }
        sensors, edges = conversion.read_england_network(
            coordinates_path=fetch_file(directory, "lat_long.csv"),
            names_path=fetch_file(directory, "sensor_name.csv"),
            distances_path=fetch_file(directory, "adj_mx.csv"),
            site_ids=list(site_files),
        )
        readings = pd.DataFrame(flows)[list(sensors.sensor)]
        _save_tables(directory, readings, edges=edges, sensors=sensors)
    options = _find_table_paths(directory, graph="edges.csv", coordinates="sensors.csv")
    return _ReadArguments(directory / _READINGS_FILE, options)


def _prepare_nyc_taxi(directory: Path) -> _ReadArguments:
    if not (directory / _READINGS_FILE).exists():
        trips_path, holidays_path, weather_path = _fetch_all_files(directory)
        readings, grid = conversion.read_taxi_pickups(trips_path)
        covariates = conversion.read_taxi_covariates(weather_path, holidays_path)
        _save_tables(directory, readings, covariates=covariates, sensors=grid)
    options = _find_table_paths(directory, grid="sensors.csv", covariates="covariates.csv")
    options |= {"past": ["temperature_f", "wind_speed", "weather"], "known": "holiday"}
    return _ReadArguments(directory / _READINGS_FILE, options)


def _prepare_single_lane(directory: Path) -> _ReadArguments:
    return _ReadArguments(_fetch_all_files(directory), {"targets": "Lane 1 Flow (Veh/5 Minutes)"})


def _prepare_truck_rates(directory: Path) -> _ReadArguments:
    options = {"sensor": ["Mode", "ORegionDAT", "DRegionDAT"], "targets": "sanitized_cost"}
    return _ReadArguments(_fetch_all_files(directory), options)


def _fetch_all_files(directory: Path) -> list[Path]:
    return [fetch_file(directory, file_name) for file_name in list_sources(directory.name)]


def _save_tables(directory: Path, readings: pd.DataFrame, **tables: pd.DataFrame) -> None:
    for name, table in tables.items():
        with write_atomically(directory / f"{name}.csv") as temporary_path:
            table.to_csv(temporary_path, index=False)
    # The readings are written last, because their presence marks the directory as complete.
    with write_atomically(directory / _READINGS_FILE) as temporary_path:
        readings.to_parquet(temporary_path)


def _find_table_paths(directory: Path, **file_names: str) -> dict[str, Any]:
    """Map each option of `read` to the path of its file, and omit files that do not exist."""
    paths = {option: directory / file_name for option, file_name in file_names.items()}
    return {option: path for option, path in paths.items() if path.exists()}


_PREPARE_FUNCTIONS: dict[str, Callable[[Path], _ReadArguments]] = {
    "metr-la": _prepare_loop_detectors,
    "pems-bay": _prepare_loop_detectors,
    "pems03": functools.partial(_prepare_pems_flow, first_time="2018-09-01"),
    "pems04": functools.partial(_prepare_pems_flow, first_time="2018-01-01"),
    "pems07": functools.partial(_prepare_pems_flow, first_time="2017-05-01"),
    "pems08": functools.partial(_prepare_pems_flow, first_time="2016-07-01"),
    "aqi-36": _prepare_aqi_36,
    "solar-energy": _prepare_solar_energy,
    "england-flow": _prepare_england_flow,
    "nyc-taxi": _prepare_nyc_taxi,
    "single-lane": _prepare_single_lane,
    "truck-rates": _prepare_truck_rates,
}
NAMES = tuple(_PREPARE_FUNCTIONS)

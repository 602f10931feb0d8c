"""Readers of tables with one row per sensor: coordinates, grid cells and static features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.raw_table import RawTable, Table
from stgraph.io.tables.auxiliary_tables import open_auxiliary_table, parse_feature_columns
from stgraph.io.tables.cells import UNNAMED, factorize_ids, find_column, require_column, split_words
from stgraph.io.tables.numbers import is_categorical, parse_numbers
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices, normalize_id

EARTH_RADIUS_KM = 6371.0088
KM_PER_DEGREE = EARTH_RADIUS_KM * np.pi / 180
MAX_DEGREES = np.array([90, 360])  # latitude and longitude

_ID_ALIASES = ("sensor", "sensor_id", "id", "station", "station_id", "site", "site_id")
_GEOGRAPHIC_ALIASES = (
    ("lat", "latitude", "breite", "latitud"),
    ("lon", "lng", "long", "longitude", "länge", "longitud"),
)
_PLANAR_ALIASES = (("y", "northing", "north"), ("x", "easting", "east"))
_GRID_ALIASES = (("row",), ("col", "column"))
# A grid with more cells than the sum of these two limits has a mistyped row or column.
_MAX_CELLS_PER_SENSOR = 100
_MAX_EXTRA_CELLS = 10_000

type SensorValues = tuple[list[str], np.ndarray]  # the ids, and an array with one row per id


def read_coordinates(source: Table, sensors: Sequence[str] = ()) -> SensorValues:
    """Read the latitude and the longitude of each sensor.

    Planar coordinates are converted to degrees around (0, 0), which preserves their distances.

    Args:
        source: The table.
        sensors: The ids of the readings, which help to identify the id column.
    """
    with open_auxiliary_table(source) as table:
        names = list(table.frame.columns)
        geographic_columns = _find_axis_columns(names, _GEOGRAPHIC_ALIASES)
        planar_columns = _find_axis_columns(names, _PLANAR_ALIASES)
        ids, values = _read_positions(
            table, geographic_columns or planar_columns, _GEOGRAPHIC_ALIASES, sensors
        )
    out_of_range_mask = (np.abs(values) > MAX_DEGREES).any(axis=1)
    if planar_columns and not geographic_columns:
        words = {word for name in planar_columns for word in split_words(name)}
        is_integer = not (values % 1).any()
        # Without any of these indications, x and y are degrees.
        if out_of_range_mask.any() or words & {"m", "km", "easting"} or is_integer:
            kilometers = values if "km" in words else values / 1000
            return ids, (kilometers - kilometers.mean(axis=0)) / KM_PER_DEGREE
    elif out_of_range_mask.any():
        index = int(out_of_range_mask.argmax())
        raise DataError(
            f"Sensor {ids[index]!r} has the coordinates {values[index]}, which are out of range "
            "for lat, lon in degrees. If they are meters, name the columns x and y."
        )
    return ids, values


def read_grid_cells(source: Table, sensors: Sequence[str] = ()) -> SensorValues:
    """Read the zero-based grid row and column of each sensor."""
    with open_auxiliary_table(source) as table:
        columns = _find_axis_columns(list(table.frame), _GRID_ALIASES)
        ids, cells = _read_positions(table, columns, _GRID_ALIASES, sensors)
    invalid_mask = (cells % 1 != 0).any(1) | pd.DataFrame(cells).duplicated().to_numpy()
    if invalid_mask.any():
        index = int(invalid_mask.argmax())
        raise DataError(
            f"Sensor {ids[index]!r} is in the grid cell {cells[index]}. Each sensor requires a "
            "unique cell, with an integer row and column."
        )
    cells = cells - cells.min(0)
    if (cells.max(0) + 1).prod() > _MAX_CELLS_PER_SENSOR * len(ids) + _MAX_EXTRA_CELLS:
        outlier_id = ids[np.abs(cells - np.median(cells, axis=0)).sum(1).argmax()]
        raise DataError(
            f"Sensor {outlier_id!r} is so far from the others that the grid would be nearly empty. "
            "Check its row and column."
        )
    return ids, cells.astype(np.int64)


def read_static(source: Table, sensors: Sequence[str]) -> pd.DataFrame:
    """Read the static features of `sensors`, which are all columns except the id column."""
    with open_auxiliary_table(source) as table:
        frame = _prepare_frame(table)
    id_column = _find_id_column(frame, sensors)
    frame = frame.drop_duplicates([name for name in frame if name != UNNAMED or name == id_column])
    features = parse_feature_columns(frame, [id_column], table.inferred.decimal)
    if features is None:
        raise DataError(
            f"static= requires feature columns, but has only the id column {id_column!r}."
        )
    ids = _read_unique_ids(frame, id_column)
    row_indices = select_sensor_rows(sensors, (ids, np.arange(len(frame))), "static")
    return features.iloc[row_indices].set_axis(pd.Index(sensors, name="sensor"))


def select_sensor_rows(
    sensors: Sequence[str], sensor_values: SensorValues, option: str
) -> np.ndarray:
    """Return the values of `sensors`, in their order. `option` names the table in errors."""
    ids, values = sensor_values
    sensor_indices = find_indices(ids, sensors)
    missing_indices = np.setdiff1d(np.arange(len(sensors)), sensor_indices)
    if missing_sensors := [sensors[index] for index in missing_indices]:
        raise DataError(f"{option}= has no row for the sensors {format_names(missing_sensors)}.")
    matched_mask = sensor_indices >= 0
    return values[matched_mask][np.argsort(sensor_indices[matched_mask])]


def _find_axis_columns(names: list[str], axis_aliases: Sequence[Sequence[str]]) -> list[str]:
    """Return the column of each axis, by its name or a word in it, or `[]` if one is missing."""
    columns = []
    for aliases in axis_aliases:
        word_matches = [name for name in names if set(split_words(name)) & set(aliases)]
        unique_match = word_matches[0] if len(word_matches) == 1 else ""
        columns.append(find_column(names, *aliases) or unique_match)
    return columns if all(columns) else []


def _read_positions(
    table: RawTable,
    columns: list[str],
    axis_aliases: Sequence[Sequence[str]],
    sensors: Sequence[str],
) -> SensorValues:
    """Read the ids and two numeric `columns`, which default to those of `axis_aliases`."""
    names = table.frame.columns
    if not columns and table.inferred.is_headerless and len(names) == 3:
        columns = list(names[1:])
    columns = columns or [require_column(names, *aliases) for aliases in axis_aliases]
    frame = _prepare_frame(table)
    id_column = _find_id_column(frame.drop(columns=columns), sensors)
    frame = frame[[id_column, *columns]].drop_duplicates()
    ids = _read_unique_ids(frame, id_column)
    decimal = table.inferred.decimal
    values = np.stack([parse_numbers(frame[name], decimal, dtype="f8") for name in columns], axis=1)
    if (missing_mask := np.isnan(values)).any():
        row, column = np.argwhere(missing_mask)[0]
        raise DataError(
            f"Sensor {ids[row]!r} has no {columns[column]!r} in row {frame.index[row]}."
        )
    return ids, values


def _prepare_frame(table: RawTable) -> pd.DataFrame:
    """Drop the empty rows, and copy a custom index to a column, because it may hold the ids."""
    frame = table.frame
    if not isinstance(frame.index, pd.RangeIndex) and not table.has_line_numbers:
        frame = frame.assign(**{UNNAMED: frame.index})
    return table.with_frame(frame).drop_empty_rows().frame


def _read_unique_ids(frame: pd.DataFrame, id_column: str) -> list[str]:
    codes, ids = factorize_ids(frame, [id_column])
    if len(ids) < len(frame):
        duplicate_id = ids[np.bincount(codes).argmax()]
        raise DataError(
            f"Sensor {duplicate_id!r} has several rows with different positions or features. Keep "
            "one row per sensor."
        )
    return ids


def _find_id_column(frame: pd.DataFrame, sensors: Sequence[str]) -> str:
    """Return the column that holds the most of `sensors`. Its name and uniqueness break ties."""
    if not frame.shape[1]:
        raise DataError("A table of sensor attributes requires a column of sensor ids.")
    alias_column = find_column(frame.columns, *_ID_ALIASES)

    def score_column(name: str) -> tuple[int, ...]:
        ids = {normalize_id(cell) for cell in frame[name]} - {""}
        match_count = int((find_indices(ids, sensors) >= 0).sum())
        is_unique = len(ids) == len(frame.drop_duplicates())
        has_id_word = "id" in split_words(name)
        return (
            match_count,
            name == alias_column,
            is_unique,
            has_id_word,
            is_categorical(frame[name]),
        )

    return max(frame.columns, key=score_column)

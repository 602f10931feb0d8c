"""The mapping from the rows of a table to the elements of a `[time, sensor]` array."""

import dataclasses
import unicodedata

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError, InvalidArgumentError
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.cells import UNNAMED, factorize_ids, find_column
from stgraph.io.tables.clock_changes import localize_table
from stgraph.io.tables.non_data import is_redundant_time_column
from stgraph.io.tables.row_aggregation import RowAggregation, plan_aggregation
from stgraph.io.tables.timed_table import TimedTable
from stgraph.io.timestamps import time_zones
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.frequency import align_to_grid
from stgraph.utils import time_grid
from stgraph.utils.formatting import format_names, format_row_numbers


@dataclasses.dataclass
class RowIndex:
    """A table, with the step and the sensor of each row.

    Attributes:
        table: The data rows.
        value_columns: The columns that may hold readings or covariates.
        times: The regular time grid.
        freq: The frequency of `times`.
        sensors: The sensor ids. A wide table has none.
        flat_indices: The index of each row in the flattened `[time, sensor]` array.
        aggregation: The calendar periods, if the steps aggregate finer rows.
        shape: The shape of that array. A wide table has one column.
        present_mask: `[time, sensor]`, whether an element has a row.
        has_duplicates: Whether any element has several rows.
        is_identity: Whether row `i` maps to element `i`, and every element has a row.
    """

    table: RawTable
    value_columns: list[str]
    times: pd.Index
    freq: time_grid.Freq
    sensors: list[str]
    flat_indices: np.ndarray
    aggregation: RowAggregation | None = None

    def __post_init__(self) -> None:
        self.shape = (len(self.times), max(len(self.sensors), 1))
        indices = self.flat_indices
        flat_mask = np.zeros(self.shape[0] * self.shape[1], bool)
        flat_mask[indices] = True
        self.present_mask = flat_mask.reshape(self.shape)
        self.has_duplicates = np.count_nonzero(flat_mask) < len(indices)
        is_full = len(indices) == len(flat_mask)
        self.is_identity = is_full and bool((indices[1:] > indices[:-1]).all())

    @classmethod
    def from_timed_table(cls, timed_table: TimedTable, options: ReadOptions) -> "RowIndex":
        """Infer the time grid and the sensors, and map each row to them."""
        value_columns, table = _select_value_columns(timed_table, options)
        timed_table = localize_table(
            dataclasses.replace(timed_table, table=table), value_columns, options
        )
        table = timed_table.table
        if timed_table.sensor_columns:
            sensor_codes, sensors = factorize_ids(table.frame, timed_table.sensor_columns)
        else:
            sensor_codes = np.zeros(len(table.frame), np.int8)
            sensors = []
        time_codes = timed_table.time_codes
        unique_times = timed_table.unique_times
        sensor_count = max(len(sensors), 1)
        values_per_step = sensor_count * max(len(options.targets or value_columns), 1)
        aggregation = None
        if options.first_time:
            step_indices, times, freq = _apply_first_time(unique_times, options, values_per_step)
        elif aggregation := plan_aggregation(timed_table, sensor_codes, options, values_per_step):
            step_indices, times, freq = aggregation.periods
        else:
            step_indices, times, freq = align_to_grid(unique_times, options.freq, values_per_step)
        _check_id_spellings(sensors, sensor_codes, step_indices, time_codes)
        # time_grid.MAX_ELEMENTS fits in 32 bits.
        flat_indices = (step_indices * sensor_count).astype(np.int32)[time_codes]
        flat_indices += sensor_codes
        return cls(table, value_columns, times, freq, sensors, flat_indices, aggregation)

    def scatter_values(self, values: np.ndarray, column: str, duplicates: str | None) -> np.ndarray:
        """Scatter one value per row into `[time, sensor]`, with NaN where there is no row.

        Args:
            values: The value of each row.
            column: The name of the column, for error messages.
            duplicates: The aggregation of rows with the same index. With `None`, they must be equal.
        """
        if self.is_identity:
            return values.reshape(self.shape)
        result = np.full(self.shape[0] * self.shape[1], np.nan, values.dtype)
        indices = self.flat_indices
        if self.has_duplicates:
            observed_mask = ~np.isnan(values)
            indices = indices[observed_mask]
            values = values[observed_mask]
            if duplicates:
                aggregated = pd.Series(values, dtype="f8").groupby(indices).agg(duplicates)
                indices = aggregated.index.to_numpy()
                values = aggregated.to_numpy(values.dtype)
        result[indices] = values
        if self.has_duplicates and (conflict_mask := result[indices] != values).any():
            raise self._make_conflict_error(int(indices[conflict_mask.argmax()]), column)
        return result.reshape(self.shape)

    def _make_conflict_error(self, flat_index: int, column: str) -> AmbiguousFormatError:
        step_index, sensor_index = divmod(flat_index, self.shape[1])
        if self.sensors:
            prefix = f"Sensor {self.sensors[sensor_index]!r} has two different values of {column!r}"
        else:
            prefix = f"Column {column!r} has two different values"
        row_labels = self.table.frame.index[self.flat_indices == flat_index]
        location = f" ({format_row_numbers(row_labels)})" if self.table.has_line_numbers else ""
        return AmbiguousFormatError(
            f"{prefix} at {self.times[step_index]}{location}. If another column holds the time of "
            "day, list it after the date in time=. If a column identifies the sensor, name it in "
            "sensor=. If daylight saving time ended then, pass tz=. To aggregate true duplicates, "
            "pass duplicates='mean' (or 'sum', 'first', 'last')."
        )


def _select_value_columns(
    timed_table: TimedTable, options: ReadOptions
) -> tuple[list[str], RawTable]:
    """Return the columns of readings and covariates, and the table with a note on dropped ones."""
    table = timed_table.table
    frame = table.frame
    key_columns = {*table.inferred.time, *timed_table.sensor_columns, UNNAMED}
    columns = [name for name in frame.columns if name not in key_columns]
    if options.targets or not table.inferred.time:
        return columns, table
    covariate_columns = {find_column(columns, name) for name in (*options.past, *options.known)}
    numeric_columns = {name for name, dtype in frame.dtypes.items() if dtype.kind in "fiub"}
    redundant_columns = [
        name
        for name in columns
        if name not in covariate_columns
        and (name not in numeric_columns or infer_time_role(name))
        and is_redundant_time_column(frame[name], timed_table.unique_times, timed_table.time_codes)
    ]
    if redundant_columns:
        table = table.with_notes(
            f"Left out: the columns {format_names(redundant_columns)}, which hold times too"
        )
    return [name for name in columns if name not in redundant_columns], table


def _apply_first_time(
    step_numbers: pd.Index, options: ReadOptions, values_per_step: int
) -> tuple[np.ndarray, pd.Index, time_grid.Freq]:
    """Map step numbers to the time grid that `first_time` and `freq` define."""
    if isinstance(step_numbers, pd.DatetimeIndex):
        raise InvalidArgumentError(
            f"first_time={options.first_time!r} applies only to a table without timestamps, but "
            "this table has them."
        )
    step_indices, grid, _ = align_to_grid(step_numbers, None, values_per_step)
    return step_indices, *make_default_times(len(grid), options)


def make_default_times(step_count: int, options: ReadOptions) -> tuple[pd.Index, time_grid.Freq]:
    """Return `step_count` timestamps from `first_time`, or else step numbers, and their frequency."""
    time_grid.check_step_count(step_count)
    if options.first_time is None:
        _, _, freq = align_to_grid(pd.RangeIndex(1), options.freq, 1)
        return time_grid.make_time_index(0, step_count, freq), freq
    if not isinstance(options.freq, str):
        raise AmbiguousFormatError(
            f"first_time={options.first_time!r} requires the frequency of the rows, such as "
            "freq='5min'."
        )
    freq = time_grid.parse_freq(options.freq)
    start = pd.Timestamp(options.first_time)
    if options.tz:
        start = time_zones.localize_timestamp(start, options.tz)
    _, times, freq = align_to_grid(pd.DatetimeIndex([start]), freq, 1)
    if isinstance(freq, pd.offsets.Day) or not isinstance(freq, pd.offsets.Tick):
        start = times[0]  # days and longer steps get the same labels as in a table with timestamps
    return time_grid.make_time_index(start, step_count, freq), freq


def _check_id_spellings(
    sensors: list[str], sensor_codes: np.ndarray, step_indices: np.ndarray, time_codes: np.ndarray
) -> None:
    """Reject similar ids that never share a step, which are probably one sensor."""

    def get_sensor_steps(sensor_index: int) -> np.ndarray:
        return step_indices[time_codes[sensor_codes == sensor_index]]

    first_index_by_id: dict[str, int] = {}
    for index, sensor in enumerate(sensors):
        first_index = first_index_by_id.setdefault(_to_canonical_id(sensor), index)
        if first_index == index:
            continue
        if not np.isin(get_sensor_steps(index), get_sensor_steps(first_index)).any():
            raise DataError(
                f"The sensors {sensors[first_index]!r} and {sensor!r} never report at the same "
                "time, and look like two spellings of one id. Use one spelling, or clearly "
                "different ids."
            )


def _to_canonical_id(sensor: str) -> str:
    """Remove case, spaces, trailing dots and non-printable characters."""
    text = unicodedata.normalize("NFKC", sensor).casefold().rstrip(".")
    return "".join(character for character in text if character.isprintable() and character != " ")

"""The `Signal` class: readings on a regular time grid, with their graph and covariates."""

import dataclasses
import datetime
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stgraph.data.calendar import check_country
from stgraph.data.graph import Graph, GraphLike, TimeLike
from stgraph.data.interop import pyg_temporal
from stgraph.data.quality.hidden_readings import HiddenReadings, apply_stuck_option
from stgraph.data.quality.summary import Summary, summarize_signal
from stgraph.data.resampling import resample_signal
from stgraph.data.spatial_fields import read_spatial_fields
from stgraph.data.windows.snapshot_dataset import SingleStepDataset, SnapshotDataset
from stgraph.exceptions import InvalidArgumentError
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import Table
from stgraph.io.tables import arrays, row_index, trips
from stgraph.io.tables.covariates import Covariate, pad_to_length
from stgraph.io.tables.readings import read_readings
from stgraph.io.timestamps.time_arguments import find_slice_bound, find_step_index
from stgraph.utils import time_grid
from stgraph.utils.identifiers import find_indices, normalize_id, restore_integer_ids
from stgraph.utils.validation import make_unknown_name_error, to_list

if TYPE_CHECKING:
    from torch_geometric.data import Data

type FreqLike = str | int | datetime.timedelta | pd.DateOffset


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Signal:
    """The readings of several sensors on one regular time grid.

    Create a signal with `read`, `from_frame` or `from_array`. `signal[start:stop]` slices the steps
    by index or by time, without copying.

    A signal is also a PyG temporal signal: iteration yields a `Data` object for each step but the
    last, with the next step as `y`.

    Attributes:
        values: The readings, float32, with NaN where they are missing.
        times: The time grid, as timestamps or step numbers.
        freq: The length of a step.
        sensors: The sensor ids, in order of first appearance.
        variables: The names of the targets.
        graph: The edges among `sensors`, in the same node order.
        grid: The grid row and column of each sensor.
        coordinates: The latitude and longitude of each sensor. Coordinates in meters are projected
            around (0, 0).
        inputs: The past and the known covariates.
        options: The options with which the table was read.
        notes: The inferred format and the data that was dropped in reading, for `summary`.
        static: The static features, with one row per sensor.
        has_integer_ids: Whether the source held the ids as integers. Tables of results then do too.
        hidden_readings: The readings that `stuck="missing"` replaced by NaN.

    Shapes:
        - `values`: `[time, sensor, variable]`
        - `grid`, `coordinates`: `[sensor, 2]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> signal.values.shape
        (72, 4, 1)
        >>> len(signal["2024-01-02":])
        48
    """

    values: np.ndarray
    times: pd.Index
    freq: time_grid.Freq
    sensors: list[str]
    variables: list[str]
    graph: Graph | None = None
    grid: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    inputs: tuple[Covariate, ...] = ()
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    notes: tuple[str, ...] = ()
    static: pd.DataFrame | None = None
    has_integer_ids: bool = False
    hidden_readings: HiddenReadings | None = None

    def __post_init__(self) -> None:
        if self.graph is not None and self.graph.times is not None and len(self.times):
            self.graph.states(self.times[:1])  # raises if only one of them has step numbers

    @classmethod
    def from_frame(
        cls,
        frame: Table,
        *,
        covariates: Table | None = None,
        graph: GraphLike | None = None,
        grid: Table | None = None,
        coordinates: Table | None = None,
        static: Table | None = None,
        **options: Any,
    ) -> "Signal":
        """Create a signal from a wide table (one column per sensor) or a long table (with `sensor=`).

        Args:
            frame: The readings.
            covariates: A table of covariates by time. They apply to all sensors, unless the table
                has the sensor column. Rows after the last reading supply the known covariates of
                the forecast horizon.
            graph: A `source,target[,weight]` table, a labeled square matrix, a networkx graph or a
                `Graph`, which are matched by sensor id. A matrix or a PyG `Data` without ids is
                matched by position. By default, the graph is derived from `grid` or `coordinates`.
            grid: A `sensor,row,col` table.
            coordinates: A `sensor,lat,lon` table, or `sensor,x,y` in meters.
            static: A table of numeric or categorical features, with one row per sensor.
            **options: The options of `ReadOptions`.

        Returns:
            The signal.

        Examples:
            >>> times = pd.date_range("2024-01-01", periods=3)
            >>> sg.Signal.from_frame(pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=times))
            Signal(3 steps of D, 2024-01-01 00:00:00 to 2024-01-03 00:00:00; 2 sensors; value; no graph)
        """
        read_options = ReadOptions.of(**options)
        fields, inferred_grid = read_readings(frame, covariates, read_options)
        if read_options.country:
            check_country(read_options.country, fields["times"])
        if grid is None:
            grid = inferred_grid
        spatial_fields = read_spatial_fields(fields["sensors"], graph, grid, coordinates, static)
        return apply_stuck_option(cls(**fields, **spatial_fields))

    @classmethod
    def from_array(
        cls,
        values: ArrayLike,
        *,
        first_time: TimeLike | None = None,
        freq: FreqLike | None = None,
        sensors: Iterable[Hashable] | None = None,
        graph: GraphLike | None = None,
    ) -> "Signal":
        """Create a signal from an array or a tensor.

        Args:
            values: The readings, with NaN where they are missing. A float32 array, such as a memory
                map, is not copied.
            first_time: The time of the first step. Without it, the steps are numbered.
            freq: The length of a step, such as `"5min"`.
            sensors: The sensor ids, by default `"0"`, `"1"` and so on.
            graph: As in `from_frame`.

        Returns:
            The signal.

        Shapes:
            - `values`: `[time, sensor]` or `[time, sensor, variable]`

        Examples:
            >>> sg.Signal.from_array(np.zeros((10, 3)))
            Signal(10 steps of 1, 0 to 9; 3 sensors; value; no graph)
        """
        options = ReadOptions.of(first_time=first_time, freq=freq)
        readings = arrays.to_readings_array(values)
        step_count, sensor_count, variable_count = readings.shape
        raw_ids = range(sensor_count) if sensors is None else to_list(sensors)
        ids = [normalize_id(sensor) for sensor in raw_ids]
        if len(ids) != sensor_count or len(set(ids)) < sensor_count:
            raise InvalidArgumentError(
                f"An array of shape {readings.shape} needs {sensor_count} distinct ids, but "
                f"sensors has {len(ids)} ids, of which {len(set(ids))} are distinct."
            )
        times, parsed_freq = row_index.make_default_times(step_count, options)
        variables = arrays.make_variable_names(variable_count)
        spatial_fields = read_spatial_fields(ids, graph)
        has_integer_ids = sensors is not None and all(map(pd.api.types.is_integer, raw_ids))
        return cls(
            readings,
            times,
            parsed_freq,
            ids,
            variables,
            options=options,
            has_integer_ids=has_integer_ids,
            **spatial_fields,
        )

    @classmethod
    def from_trips(
        cls,
        table: Table,
        *,
        time: str,
        lat: str,
        lon: str,
        cell_km: float = 2.0,
        bounds: tuple[float, float, float, float] | None = None,
        freq: str = "h",
        covariates: Table | None = None,
        **options: Any,
    ) -> "Signal":
        """Count trips by grid cell and step. A warning gives the number of trips outside the grid.

        Args:
            table: A table with one row per trip.
            time: The name of the time column.
            lat: The name of the latitude column.
            lon: The name of the longitude column.
            cell_km: The side length of a cell. Row 0 is the southernmost, and column 0 is the
                westernmost.
            bounds: `(south, west, north, east)`. By default, the grid covers all trips except for
                outliers.
            freq: The length of a step. A trip is counted in the step that contains its time. A
                first or last step that the trips cover only in part is missing.
            covariates: As in `from_frame`.
            **options: The options of `ReadOptions`.

        Returns:
            A signal with one sensor per cell, and with `grid`, `coordinates` and `graph`.

        Examples:
            >>> times = ["2024-01-01 08:10", "2024-01-01 08:50", "2024-01-01 09:30"]
            >>> table = pd.DataFrame({"start": times, "y": 40.7, "x": -74.0})
            >>> sg.Signal.from_trips(table, time="start", lat="y", lon="x").values.ravel()
            array([2., 1.], dtype=float32)
        """
        read_options = ReadOptions.of(time=time, freq=freq, **options)
        counts, cell_table, notes = trips.count_trips(
            table, read_options, lat, lon, cell_km, bounds
        )
        options.pop("skip_rows", None)  # it refers to the rows of the trip table
        signal = cls.from_frame(
            counts, covariates=covariates, grid=cell_table, coordinates=cell_table, **options
        )
        return dataclasses.replace(signal, notes=notes)

    @classmethod
    def from_pygt(cls, temporal_signal: pyg_temporal.TemporalSignal) -> "Signal":
        """Reconstruct the series from the lagged snapshots of a PyG Temporal signal.

        Args:
            temporal_signal: A `StaticGraphTemporalSignal` or a `DynamicGraphTemporalSignal`, whose
                features are lags of one series and whose targets are its next steps.

        Returns:
            A signal with step numbers, and with the sensor ids `"0"`, `"1"` and so on.

        Examples:
            >>> temporal_signal = sg.simulate(sensors=4, days=1, freq="h").to_pygt(3, 1)
            >>> sg.Signal.from_pygt(temporal_signal).values.shape
            (24, 4, 1)
        """
        return cls(**pyg_temporal.extract_signal_fields(temporal_signal))

    def to_pygt(self, window: int = 12, horizon: int = 12) -> pyg_temporal.TemporalSignal:
        """Convert the snapshots of `windows` to a PyG Temporal signal.

        Args:
            window: The number of input steps of a snapshot.
            horizon: The number of target steps of a snapshot.

        Returns:
            A `StaticGraphTemporalSignal`, or a `DynamicGraphTemporalSignal` if the graph is dynamic.
            Its `mask` is float32.

        Examples:
            >>> sg.simulate(sensors=4, days=1, freq="h").to_pygt(window=3, horizon=2)[0].x.shape
            torch.Size([4, 1, 3])
        """
        return pyg_temporal.to_temporal_signal(self.windows(window, horizon))

    def to_frame(self, long: bool | None = None) -> pd.DataFrame:
        """Convert the readings and the covariates to a table.

        Args:
            long: Whether to return one row per time and sensor, or one column per sensor. By
                default, the table is long if it was read from a long table or has several variables.

        Returns:
            The table. A wide table includes only the covariates that apply to all sensors.

        Examples:
            >>> sg.Signal.from_array(np.array([[1, 2]]), sensors=["a", "b"]).to_frame(long=True)
               time sensor  value
            0     0      a    1.0
            1     0      b    2.0
        """
        if long is None:
            long = bool(self.options.sensor) or len(self.variables) > 1
        return self._to_long_frame() if long else self._to_wide_frame()

    def select(self, sensors: Iterable[Hashable]) -> "Signal":
        """Select sensors, together with their edges, covariates and static features.

        Args:
            sensors: The ids, in the new order.

        Returns:
            A signal with only these sensors.

        Examples:
            >>> sg.simulate(sensors=4, days=1).select(["s2", "s0"]).sensors
            ['s2', 's0']
        """
        requested_ids = list(dict.fromkeys(normalize_id(sensor) for sensor in to_list(sensors)))
        if requested_ids == self.sensors:
            return self
        indices = find_indices(requested_ids, self.sensors)
        if (indices < 0).any():
            raise make_unknown_name_error("sensor", requested_ids[indices.argmin()], self.sensors)
        ids = [self.sensors[index] for index in indices]
        covariates = tuple(
            covariate
            if covariate.values.shape[1] == 1
            else covariate.with_values(covariate.values.take(indices, axis=1))
            for covariate in self.inputs
        )
        return dataclasses.replace(
            self,
            values=self.values.take(indices, axis=1),
            sensors=ids,
            graph=None if self.graph is None else self.graph.select(ids),
            grid=None if self.grid is None else self.grid[indices],
            coordinates=None if self.coordinates is None else self.coordinates[indices],
            static=None if self.static is None else self.static.iloc[indices],
            inputs=covariates,
        )

    def with_graph(self, graph: GraphLike | None) -> "Signal":
        """Replace the graph.

        Args:
            graph: As in `from_frame`. `None` removes the graph.

        Returns:
            A signal with the same readings and the new graph.

        Examples:
            >>> edges = pd.DataFrame({"source": ["s0"], "target": ["s1"]})
            >>> sg.simulate(sensors=4, days=1).with_graph(edges).graph
            Graph(4 sensors, 1 edges)
        """
        spatial_fields = read_spatial_fields(self.sensors, graph)
        return dataclasses.replace(self, graph=spatial_fields.get("graph"))

    def resample(
        self, freq: FreqLike, how: str = "mean", *, coverage: float | None = None
    ) -> "Signal":
        """Aggregate the readings to longer steps, each labeled by its start.

        Args:
            freq: The length of the new step, a multiple of the old step.
            how: `"mean"` or `"sum"`. Numeric covariates are always averaged, and categorical
                covariates take their first value.
            coverage: The fraction of a new step that must be observed. With less, the step is
                missing. By default, a sum requires all readings, and a mean is missing only in a
                partial first or last step. A sum of fewer readings is scaled up to the full step.

        Returns:
            The resampled signal.

        Examples:
            >>> signal = sg.Signal.from_array(np.ones((8, 1)), first_time="2024-01-01", freq="15min")
            >>> signal.resample("h", "sum").values.ravel()
            array([4., 4.], dtype=float32)
        """
        return resample_signal(self, time_grid.parse_freq(freq), how, coverage)

    def summary(self) -> Summary:
        """Report the inferred format, gaps, suspect values, and dead or stuck sensors.

        Returns:
            A `Summary`, which prints as a few lines of text.

        Examples:
            >>> sg.Signal.from_array(np.array([[1], [np.nan], [3], [4]])).summary()
            Signal(4 steps of 1, 0 to 3; 1 sensors; value; no graph)
            Missing: 25.0%
            Longest gaps: '0', 1 steps from 1
            ...
        """
        return summarize_signal(self)

    def windows(self, window: int, horizon: int) -> SnapshotDataset:
        """Return the sliding windows of the signal as PyG snapshots.

        Args:
            window: The number of input steps of a snapshot.
            horizon: The number of target steps of a snapshot.

        Returns:
            A `SnapshotDataset`, which is both a PyG temporal signal and a torch `Dataset`.

        Examples:
            >>> sg.simulate(sensors=4, days=1, freq="h").windows(window=6, horizon=3)
            SnapshotDataset(16 snapshots, window=6, horizon=3)
        """
        return SnapshotDataset(self.values, self.times, self.graph, window, horizon)

    def step_of(self, when: TimeLike) -> int:
        """Convert a time or an index to the index of a step.

        Args:
            when: A time, or an index. A negative index counts from the end. Text is read as the
                table's times were, and so is an integer beyond the last index, such as a year.

        Returns:
            The index. For a time, that of the first step at or after it.

        Examples:
            >>> sg.simulate(sensors=4, days=2, freq="h").step_of("2024-01-01 05:30")
            6
        """
        return find_step_index(when, self.times, self.options)

    @property
    def snapshot_count(self) -> int:
        """The number of snapshots that iteration yields, as in PyG Temporal."""
        return max(len(self) - 1, 0)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator["Data"]:
        return iter(self._snapshots)

    @overload
    def __getitem__(self, index: int) -> "Data": ...
    @overload
    def __getitem__(self, index: slice) -> "Signal": ...
    def __getitem__(self, index: int | slice) -> "Data | Signal":
        if isinstance(index, str):
            raise InvalidArgumentError(
                f"A Signal is indexed by step, got {index!r}. For a sensor, use select({index!r})."
            )
        if not isinstance(index, slice):
            return self._snapshots[index]
        if index.step not in (None, 1):
            raise InvalidArgumentError(
                f"A slice of a Signal must have the stride 1, got {index.step!r}. For longer steps, "
                "use resample."
            )
        start, stop = (
            default if bound is None else find_slice_bound(bound, self.times, self.options)
            for bound, default in ((index.start, 0), (index.stop, len(self)))
        )
        covariates = tuple(
            covariate.with_values(covariate.values[start : None if covariate.known else stop])
            for covariate in self.inputs
        )
        return dataclasses.replace(
            self, values=self.values[start:stop], times=self.times[start:stop], inputs=covariates
        )

    def __repr__(self) -> str:
        time_span = f", {self.times[0]} to {self.times[-1]}" if len(self) else ""
        edges = f"{self.graph.num_edges:,} edges" if self.graph else "no graph"
        return (
            f"Signal({len(self):,} steps of {time_grid.format_freq(self.freq)}{time_span}; "
            f"{len(self.sensors):,} sensors; {', '.join(self.variables)}; {edges})"
        )

    @functools.cached_property
    def _snapshots(self) -> SingleStepDataset:
        return SingleStepDataset(self.values, self.times, self.graph)

    @property
    def _source_ids(self) -> pd.Index:
        ids = pd.Index(self.sensors)
        return restore_integer_ids(ids, self.sensors) if self.has_integer_ids else ids

    def _to_wide_frame(self) -> pd.DataFrame:
        if len(self.variables) > 1:
            raise InvalidArgumentError(
                f"long=False requires one variable, but the signal has {len(self.variables)}. Use "
                "to_frame(long=True)."
            )
        shared_covariates = {
            covariate.name: covariate.decode_categories(
                pad_to_length(covariate.values, len(self))[:, 0]
            )
            for covariate in self.inputs
            if covariate.values.shape[1] == 1
        }
        frame = pd.DataFrame(self.values[:, :, 0], self.times, self._source_ids)
        return frame.assign(**shared_covariates)

    def _to_long_frame(self) -> pd.DataFrame:
        step_count, sensor_count, _ = self.values.shape
        time_column = self.options.time[0] if len(self.options.time) == 1 else "time"
        sensor_column = self.options.sensor[0] if len(self.options.sensor) == 1 else "sensor"
        columns = {
            time_column: self.times.repeat(sensor_count),
            sensor_column: np.tile(self._source_ids, step_count),
        }
        columns |= dict(zip(self.variables, self.values.reshape(step_count * sensor_count, -1).T))
        for covariate in self.inputs:
            values = pad_to_length(covariate.values, step_count)
            values = np.broadcast_to(values, (step_count, sensor_count))
            columns[covariate.name] = covariate.decode_categories(values.ravel())
        return pd.DataFrame(columns)


def read(path: Table, **options: Any) -> Signal:
    """Read a table of sensor readings.

    Args:
        path: A CSV (also compressed), Parquet, xlsx, `.npy`, `.npz` or `.h5` file, a list of files
            to concatenate, a DataFrame or an array.
        **options: The keyword arguments of `Signal.from_frame`, including those of `ReadOptions`.

    Returns:
        The signal.

    Examples:
        >>> sg.simulate(sensors=3, days=2, freq="h").to_frame().to_csv("speeds.csv")
        >>> sg.read("speeds.csv").values.shape
        (48, 3, 1)
    """
    return Signal.from_frame(path, **options)


def restore_sensor_dtype(table: pd.DataFrame, signal: Signal) -> pd.DataFrame:
    """Give the column or the index `sensor` of a result the type that the source of `signal` had."""
    if not signal.has_integer_ids:
        return table
    if "sensor" in table:
        return table.assign(sensor=restore_integer_ids(pd.Index(table.sensor), signal.sensors))
    if table.index.name == "sensor":
        return table.set_axis(restore_integer_ids(table.index, signal.sensors))
    return table


def as_signal(data: Signal | Table, options: dict[str, Any]) -> Signal:
    """Return `data` if it is a `Signal`, and otherwise read it with `options`."""
    if not isinstance(data, Signal):
        return read(data, **options)
    if options:
        raise InvalidArgumentError(
            f"{next(iter(options))}= is an option for reading a table, but the data is already a "
            "Signal. Pass it to read or from_frame instead."
        )
    return data

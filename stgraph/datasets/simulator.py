"""Simulated traffic on a road graph."""

import numpy as np
import pandas as pd

from stgraph.data.graph import Graph
from stgraph.data.signal import Signal
from stgraph.exceptions import InvalidArgumentError
from stgraph.utils import time_grid
from stgraph.utils.validation import check_positive_int

_FIRST_TIME = "2024-01-01"
_ORIGIN_DEGREES = (45.0, 7.0)  # the latitude and longitude of grid cell (0, 0)
_DEGREES_PER_KM = (0.009, 0.0127)  # at that latitude
_MEAN_OUTAGE_HOURS = 2


def simulate(
    sensors: int = 36,
    days: float = 21,
    freq: str = "15min",
    seed: int = 0,
    *,
    outages: float = 0.01,
) -> Signal:
    """Simulate speeds in km/h at the junctions of a town, starting on Monday, 1 January 2024.

    Speeds drop in the rush hours of working days and around noon on weekends. Congestion starts at
    random, more often in heavy traffic, and propagates along one edge per step. Time and memory are
    linear in the size of the signal.

    Args:
        sensors: The number of junctions.
        days: The duration in days.
        freq: The length of a step.
        seed: The random seed. Equal seeds give equal signals.
        outages: The fraction of readings that are missing, in outages of about two hours.

    Returns:
        A signal with a graph, a grid and coordinates.

    Examples:
        >>> sg.simulate(sensors=4, days=2, freq="h")
        Signal(48 steps of h, 2024-01-01 00:00:00 to 2024-01-02 23:00:00; 4 sensors; value; 4 edges)
    """
    sensor_count = check_positive_int("sensors", sensors)
    parsed_freq = time_grid.parse_freq(freq)
    step_length = time_grid.to_microseconds(parsed_freq)
    if not step_length or days * time_grid.DAY < step_length:
        raise InvalidArgumentError(
            f"days={days} must span at least one step of freq={freq!r}, and freq must be a "
            "duration such as '15min'."
        )
    step_count = int(days * time_grid.DAY // step_length)
    time_grid.check_element_count(
        step_count * sensor_count, f"{step_count:,} steps of {sensor_count:,} sensors"
    )
    times = time_grid.make_time_index(pd.Timestamp(_FIRST_TIME), step_count, parsed_freq)

    rng = np.random.default_rng(seed)
    grid, edge_index = _generate_street_grid(sensor_count, rng)
    step_hours = step_length / time_grid.HOUR
    values = _simulate_speeds(times, step_hours, sensor_count, edge_index, outages, rng)
    positions_km = grid + rng.uniform(-0.2, 0.2, grid.shape)

    digit_count = len(str(sensor_count - 1))
    ids = [f"s{index:0{digit_count}}" for index in range(sensor_count)]
    return Signal(
        values,
        times,
        parsed_freq,
        ids,
        ["value"],
        graph=Graph(ids, edge_index),
        grid=grid,
        coordinates=np.array(_ORIGIN_DEGREES) + positions_km * _DEGREES_PER_KM,
    )


def _generate_street_grid(
    node_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid cells and `edge_index` of one-way streets with alternating directions."""
    side_length = int(np.ceil(np.sqrt(node_count)))
    nodes = np.arange(node_count)
    grid_rows, grid_columns = np.divmod(nodes, side_length)
    has_east_street = (grid_columns + 1 < side_length) & (nodes + 1 < node_count)
    # North-south streets are closed at random, except on the border.
    is_on_border = grid_columns % (side_length - 1 or 1) == 0
    is_open = is_on_border | (rng.random(node_count) < 0.6)
    has_north_street = (nodes + side_length < node_count) & is_open
    edge_indices = []
    for street_mask, offset, parity in (
        (has_east_street, 1, grid_rows),
        (has_north_street, side_length, grid_columns + 1),
    ):
        starts = nodes[street_mask]
        ends = starts + offset
        edge_indices.append(np.where(parity[starts] % 2, [ends, starts], [starts, ends]))
    return np.stack([grid_rows, grid_columns], axis=1), np.concatenate(edge_indices, axis=1)


def _simulate_speeds(
    times: pd.DatetimeIndex,
    step_hours: float,
    node_count: int,
    edge_index: np.ndarray,
    outage_fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the speeds, `[time, node, 1]`, with NaN during outages."""
    sources, targets = edge_index
    edge_weight = 1 / np.bincount(targets, minlength=node_count)[targets]
    free_flow_speed = rng.uniform(60, 110, node_count)
    # The fraction of the speed that is lost at each peak.
    morning_load, evening_load = rng.uniform(0.1, 0.45, (2, node_count))
    peak_delay_hours = rng.normal(0, 0.4, node_count)
    recovery_probability = min(1.0, step_hours / _MEAN_OUTAGE_HOURS)

    def compute_peak(hours_from_peak: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * np.square((hours_from_peak - peak_delay_hours) / width))

    speeds = np.empty((len(times), node_count, 1), "f4")
    congestion = np.zeros(node_count)
    outage_mask = np.zeros(node_count, bool)
    for step, (hour, weekday) in enumerate(zip(times.hour + times.minute / 60, times.day_of_week)):
        if weekday < 5:
            load = morning_load * compute_peak(hour - 8, 1.2)
            load += evening_load * compute_peak(hour - 17.5, 1.6)
        else:
            load = 0.3 * (morning_load + evening_load) * compute_peak(hour - 13, 3.0)
        incident_mask = rng.random(node_count) < (0.04 + 0.4 * load) * min(step_hours, 1)
        upstream_congestion = np.bincount(targets, edge_weight * congestion[sources], node_count)
        congestion = 0.3 * congestion + 0.62 * upstream_congestion
        congestion += np.where(incident_mask, rng.uniform(0.3, 1.0, node_count), 0)
        speed = free_flow_speed * (1 - load) * np.exp(-congestion) + rng.normal(0, 1.5, node_count)
        # Outages follow a two-state Markov chain whose stationary probability is outage_fraction.
        draws = rng.random(node_count)
        starts_outage = draws * (1 - outage_fraction) < recovery_probability * outage_fraction
        outage_mask = np.where(outage_mask, draws > recovery_probability, starts_outage)
        speeds[step, :, 0] = np.where(outage_mask, np.nan, speed.clip(0))
    return speeds

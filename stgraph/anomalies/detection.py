"""Detection of episodes in which a sensor, or the whole sensor network, is anomalous."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.anomalies.deviations import Deviations
from stgraph.anomalies.episode_search import EpisodeSearch
from stgraph.anomalies.episodes import Episodes
from stgraph.anomalies.outages import find_outages
from stgraph.anomalies.sensor_groups import MIN_NETWORK_SENSORS
from stgraph.data.signal import Signal
from stgraph.exceptions import InsufficientDataError
from stgraph.transforms.estimators.seasonal_decomposition import SeasonalDecomposition

NETWORK_SENSOR_ID = "(network)"
_MIN_STEP_COUNT = 48
_MAX_SPIKE_STEPS = 2
_MAX_SCORED_DAYS = 56  # so that a small shift does not outrank every event by its length alone
_MAX_SCORED_DEVIATION = 100.0  # so that an overflow does not outrank every lasting fault


def detect_anomalies(
    decomposition: SeasonalDecomposition, signal: Signal, start: object
) -> pd.DataFrame:
    """Find outages, stuck runs, spikes, and high or low episodes.

    Args:
        decomposition: The decomposition of `signal`.
        signal: The data as the user passed it.
        start: A step or a time. Episodes that end before it are omitted. `None` keeps all.

    Returns:
        The columns `sensor, variable, start, end, kind, score`, by descending score.
    """
    if len(signal) < _MIN_STEP_COUNT:
        raise InsufficientDataError(
            f"anomalies requires at least {_MIN_STEP_COUNT} steps to estimate the normal variation, "
            f"but signal has {len(signal)}. Pass the earlier weeks too, and select episodes with start=."
        )
    aligned = decomposition.signal
    stuck_mask, overflow_mask = (
        torch.from_numpy(mask[:, : len(signal.sensors)]).flatten(1)
        for mask in (
            decomposition.quality.get_stuck_mask(),
            decomposition.quality.get_overflow_mask(),
        )
    )
    stuck_mask &= decomposition.adjusted_values.isfinite()  # a known input explains a closure
    deviations = Deviations(decomposition, stuck_mask | overflow_mask)
    deviation = deviations.raw.clamp(-_MAX_SCORED_DEVIATION, _MAX_SCORED_DEVIATION)
    search = EpisodeSearch(deviations)
    network_episodes = search.find_network_episodes()
    overflows = Episodes.from_signs(deviation.nan_to_num(1).where(overflow_mask, 0))
    faults = search.find_sensor_episodes(network_episodes).append_episodes(overflows)
    stuck_runs = Episodes.from_mask(stuck_mask.numpy())
    outages, network_outages = _find_all_outages(decomposition)

    fault_kinds = np.where(faults.lengths <= _MAX_SPIKE_STEPS, "spike", _label_signs(faults))
    network_kinds = _label_signs(network_episodes)
    network_factor = len(signal.sensors) ** 0.5
    network_shift = deviations.compute_network_shift()
    network_deviation = network_factor * network_shift.where(
        network_shift.isfinite(), search.network_deviation
    )
    network_ids = [NETWORK_SENSOR_ID]
    tables = [
        _build_table(decomposition, signal.sensors, stuck_runs, "stuck", deviation.abs()),
        _build_table(decomposition, signal.sensors, faults, fault_kinds, deviation),
        _build_table(
            decomposition, network_ids, network_episodes, network_kinds, network_deviation
        ),
        _build_table(decomposition, signal.sensors, outages, "outage", 1.0),
        _build_table(decomposition, network_ids, network_outages, "outage", network_factor),
    ]
    table = pd.concat(tables, ignore_index=True)
    if start is not None:
        table = table[aligned.times.searchsorted(table.end) >= aligned.step_of(start)]
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _find_all_outages(decomposition: SeasonalDecomposition) -> tuple[Episodes, Episodes]:
    """Return the outages of single series, and those of all sensors at once."""
    shape = (len(decomposition.values), -1, len(decomposition.signal.variables))
    gap_mask = decomposition.values.isnan().numpy()
    closed_mask = decomposition.fitted.closed_mask.numpy()
    sensor_count = gap_mask.reshape(shape).shape[1]
    network_gap_mask = gap_mask.reshape(shape).all(1) & (sensor_count >= MIN_NETWORK_SENSORS)
    excused_mask = closed_mask | np.tile(network_gap_mask, sensor_count)
    steps_per_day = decomposition.steps_per_day
    return (
        find_outages(gap_mask, excused_mask, steps_per_day),
        find_outages(network_gap_mask, closed_mask.reshape(shape).all(1), steps_per_day),
    )


def _label_signs(episodes: Episodes) -> np.ndarray:
    return np.where(episodes.sign > 0, "high", "low")


def _build_table(
    decomposition: SeasonalDecomposition,
    sensors: Sequence[str],
    episodes: Episodes,
    kind: str | np.ndarray,
    deviation: Tensor | float,
) -> pd.DataFrame:
    """Tabulate `episodes`. The score is a z-score: the mean deviation times the root of the length."""
    signal = decomposition.signal
    max_length = _MAX_SCORED_DAYS * decomposition.steps_per_day
    sensor_index, variable_index = np.divmod(episodes.series, len(signal.variables))
    lengths = episodes.lengths
    sums = episodes.sum_values(deviation) if isinstance(deviation, Tensor) else deviation * lengths
    columns = {
        "sensor": pd.Index(sensors).take(sensor_index),
        "variable": pd.Index(signal.variables).take(variable_index),
        "start": signal.times.take(episodes.start),
        "end": signal.times.take(episodes.stop - 1),
        "kind": pd.Index(np.broadcast_to(kind, sensor_index.shape), dtype=str),
        "score": np.abs(sums) / lengths * np.sqrt(lengths.clip(max=max_length)),
    }
    return pd.DataFrame(columns)

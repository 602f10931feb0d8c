"""The data quality report of a `Signal`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.data.quality.fill_codes import find_fill_codes
from stgraph.data.quality.hidden_readings import restore_hidden_readings
from stgraph.data.quality.mask import QualityMask
from stgraph.data.quality.runs import find_longest_runs
from stgraph.io.tables.covariates import pad_to_length
from stgraph.utils.formatting import format_names

if TYPE_CHECKING:
    from stgraph.data.signal import Signal

_MAX_PRINTED_FINDINGS = 5
_MAX_PRINTED_GAPS = 3
_SUSPECT_COLUMNS = ["sensor", "variable", "value", "count", "first", "last"]


@dataclasses.dataclass(repr=False)
class Summary:
    """The data quality report that `Signal.summary` returns. It prints as a few lines of text.

    Attributes:
        headline: The time span, the frequency and the sizes of the signal.
        missing: The fraction of values that are missing.
        gaps: The longest gap of each sensor as `sensor, start, steps`, the longest first.
        dead: The sensors without any reading.
        stuck: The sensors with a run that `stuck="missing"` would turn into a gap.
        isolated: The sensors without an edge to or from another sensor.
        notes: The covariates, the inferred format, and the data that was dropped in reading.
        flat_runs: The longest stuck run of each stuck sensor, as `sensor, value, first, last`.
        suspects: The overflows of each sensor and covariate, and extremes that are common codes
            for a gap, such as -1, as `sensor, variable, value, count, first, last`.
        constant: The sensors with several readings that are all equal.

    Examples:
        >>> values = np.array([[1, np.nan], [np.nan, np.nan], [3, np.nan], [4, np.nan]])
        >>> summary = sg.Signal.from_array(values, sensors=["a", "b"]).summary()
        >>> summary.dead
        ['b']
        >>> summary.gaps
          sensor  start  steps
        0      a      1      1
    """

    headline: str
    missing: float
    gaps: pd.DataFrame
    dead: list[str]
    stuck: list[str]
    isolated: list[str]
    notes: list[str]
    flat_runs: pd.DataFrame
    suspects: pd.DataFrame
    constant: list[str]

    def __repr__(self) -> str:
        gaps = [
            f"{gap.sensor!r}, {gap.steps} steps from {gap.start}"
            for gap in self.gaps[:_MAX_PRINTED_GAPS].itertuples()
        ]
        stuck_runs = [
            f"{run.sensor!r} at {run.value:.7g} from {run.first} to {run.last}"
            for run in self.flat_runs.itertuples()
        ]
        suspects = [_format_suspect(record) for record in self.suspects.to_dict("records")]
        hint = ". If one marks a gap, pass it as missing_value=" if suspects else ""
        return "\n".join(
            [
                self.headline,
                f"Missing: {self.missing:.1%}",
                f"Longest gaps: {'; '.join(gaps) or 'none'}",
                f"Dead sensors: {format_names(self.dead) or 'none'}",
                f"Constant sensors: {format_names(self.constant) or 'none'}",
                f"Stuck sensors: {_format_findings(stuck_runs)}",
                f"Suspect values: {_format_findings(suspects)}{hint}",
                f"Isolated nodes: {format_names(self.isolated) or 'none'}",
                *self.notes,
            ]
        )


def summarize_signal(signal: "Signal") -> Summary:
    """Run all data quality checks on `signal`."""
    missing_mask = np.isnan(signal.values)
    dead_mask = missing_mask.all((0, 2))
    quality = QualityMask(restore_hidden_readings(signal))
    stuck_runs = _find_longest_stuck_runs(quality)
    covariates = [covariate.describe() for covariate in signal.inputs]
    return Summary(
        headline=repr(signal),
        missing=float(missing_mask.mean()),
        gaps=_find_longest_gaps(signal, missing_mask, dead_mask),
        dead=np.array(signal.sensors)[dead_mask].tolist(),
        stuck=stuck_runs["sensor"].tolist(),
        isolated=_find_isolated_sensors(signal),
        notes=[f"Inputs: {', '.join(covariates) or 'none'}", *signal.notes],
        flat_runs=stuck_runs,
        suspects=_collect_suspect_values(quality),
        constant=_find_constant_sensors(signal, missing_mask),
    )


def _find_longest_gaps(
    signal: "Signal", missing_mask: np.ndarray, dead_mask: np.ndarray
) -> pd.DataFrame:
    lengths, starts = find_longest_runs(missing_mask.any(2))
    gaps = pd.DataFrame({"sensor": signal.sensors, "start": signal.times[starts], "steps": lengths})
    gaps = gaps[(lengths > 0) & ~dead_mask]
    return gaps.sort_values("steps", ascending=False, kind="stable", ignore_index=True)


def _find_longest_stuck_runs(quality: QualityMask) -> pd.DataFrame:
    signal = quality.signal
    runs = quality.stuck_runs.select(quality.stuck_runs.is_known_at(len(signal) - 1))
    indices = runs.iter_indices(signal.values.reshape(len(signal), -1))
    last_steps = np.array([steps[-1] for steps, _ in indices], int)
    sensor_indices = runs.series // len(signal.variables)
    table = pd.DataFrame(
        {
            "sensor": np.array(signal.sensors)[sensor_indices],
            "value": runs.value,
            "first": signal.times[runs.start],
            "last": signal.times[last_steps],
        }
    )
    order = np.lexsort((runs.start, runs.start - last_steps, sensor_indices))
    return table.iloc[order].drop_duplicates("sensor", ignore_index=True)


def _find_constant_sensors(signal: "Signal", missing_mask: np.ndarray) -> list[str]:
    has_single_value = np.fmin.reduce(signal.values) == np.fmax.reduce(signal.values)
    has_several_readings = len(signal) - missing_mask.sum(0) > 1
    return np.array(signal.sensors)[(has_single_value & has_several_readings).all(1)].tolist()


def _find_isolated_sensors(signal: "Signal") -> list[str]:
    if signal.graph is None:
        return []
    edge_index = signal.graph.edge_index.numpy()
    connected_mask = np.zeros(len(signal.sensors), bool)
    connected_mask[edge_index[:, edge_index[0] != edge_index[1]]] = True
    return np.array(signal.sensors)[~connected_mask].tolist()


def _collect_suspect_values(quality: QualityMask) -> pd.DataFrame:
    signal = quality.signal
    records = _list_suspect_values(quality)
    for covariate in signal.inputs:
        if covariate.categories is None:
            covariate_signal = dataclasses.replace(
                signal,
                values=pad_to_length(covariate.values, len(signal))[: len(signal), :, None],
                sensors=signal.sensors if covariate.values.shape[1] > 1 else [""],
                variables=[covariate.name],
                inputs=(),
            )
            records += _list_suspect_values(QualityMask(covariate_signal))
    return pd.DataFrame(records, columns=_SUSPECT_COLUMNS)


def _list_suspect_values(quality: QualityMask) -> list[tuple[Any, ...]]:
    signal = quality.signal
    overflows = quality.overflows.select(quality.overflows.is_known_at(len(signal) - 1))
    records = []
    for series, (sensor, variable) in enumerate(np.ndindex(signal.values.shape[1:])):
        readings = signal.values[:, sensor, variable].copy()
        values = {*overflows.value[overflows.series == series], *find_fill_codes(readings)}
        for value in sorted(values):
            steps = np.flatnonzero(readings == value)
            names = signal.sensors[sensor], signal.variables[variable]
            records.append((*names, float(value), len(steps), *signal.times[steps[[0, -1]]]))
    return records


def _format_suspect(record: dict[str, Any]) -> str:
    names = (record["sensor"], record["variable"])
    series_name = "/".join(name for name in names if name not in ("", "value"))
    value = np.format_float_positional(np.float32(record["value"]), trim="-")
    if record["count"] == 1:
        return f"{series_name!r} is {value} at {record['first']}"
    time_span = f"from {record['first']} to {record['last']}"
    return f"{series_name!r} is {value} {record['count']:,} times {time_span}"


def _format_findings(findings: list[str]) -> str:
    omitted_count = len(findings) - _MAX_PRINTED_FINDINGS
    suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(findings[:_MAX_PRINTED_FINDINGS]) + suffix or "none"

"""The quality mask: the one judgment of which readings are faulty, as known at each origin."""

import dataclasses
import functools
import itertools
import tempfile
from typing import TYPE_CHECKING

import numpy as np

from stgraph.data.calendar import compute_calendar
from stgraph.data.gap_filling import flatten_series
from stgraph.data.quality.findings import Findings
from stgraph.data.quality.overflows import find_overflows
from stgraph.data.quality.stuck_readings import find_stuck_runs
from stgraph.utils.jit import compile_lazily

if TYPE_CHECKING:
    from stgraph.data.signal import Signal

MAX_IN_MEMORY_ELEMENTS = 2**26  # a `WindowDataset` of a larger signal would need over 5 GB
_RARE_INPUT_VARIANCES = 9.0  # a flag is rare if it is set at less than a tenth of the steps


class QualityMask:
    """The overflows and the stuck runs of a signal.

    The mask at an origin depends only on the steps up to it, and not on the units of the readings.
    A run is masked from its first step, at the origins from its detection on. Both detectors run on
    first use.

    Attributes:
        signal: The unmasked readings.
        unusual_start_mask: `[sensor, variable]`, as in `find_stuck_runs`. By default it is false.
    """

    def __init__(self, signal: "Signal", unusual_start_mask: np.ndarray | None = None):
        self.signal = signal
        if unusual_start_mask is None:
            unusual_start_mask = np.zeros(signal.values.shape[1:], bool)
        self.unusual_start_mask = unusual_start_mask
        self._values = flatten_series(signal.values)
        # The calendar costs more than both scans, and most signals have no reading that needs it.
        self._get_calendar = functools.cache(
            functools.partial(compute_calendar, signal.times, signal.freq, signal.options.country)
        )
        self._rare_input_mask = _find_rare_inputs(signal)
        self._final_signals: dict[bool, Signal] = {}
        self._buffers: dict[bool, tuple[np.ndarray, np.ndarray]] = {}

    @functools.cached_property
    def overflows(self) -> Findings:
        """The overflows and fill values."""
        return find_overflows(
            self._values, self._get_calendar, self.signal.freq, self._rare_input_mask
        )

    @functools.cached_property
    def stuck_runs(self) -> Findings:
        """The stuck runs, including those at an overflow."""
        return self._find_stuck_runs(only_last_run=False)

    def get_overflow_mask(self, origin: int | None = None) -> np.ndarray:
        """Return `[time, sensor, variable]` as known at `origin`, by default the last step."""
        return self.build_mask(self.overflows, origin)

    def get_stuck_mask(self, origin: int | None = None) -> np.ndarray:
        """Return the stuck readings that are not overflows, like `get_overflow_mask`."""
        return self.build_mask(self.stuck_runs, origin) & ~self.get_overflow_mask(origin)

    def get_stuck_values(self, origins: np.ndarray) -> np.ndarray:
        """Return `[origin, sensor, variable]`: the value at which a series is stuck, or else NaN."""
        is_latest = origins.tolist() == [len(self.signal) - 1]
        runs = self._trailing_stuck_runs if is_latest else self.stuck_runs
        runs = runs.select((runs.known_from <= origins.max()) & (origins.min() < runs.stop))
        is_current = runs.is_known_at(origins[:, None]) & (origins[:, None] < runs.stop)
        origin_indices, run_indices = is_current.nonzero()
        values = np.full((len(origins), self._values.shape[1]), np.nan, np.float32)
        values[origin_indices, runs.series[run_indices]] = runs.value[run_indices]
        return values.reshape(len(origins), *self.signal.values.shape[1:])

    def is_stuck_at_overflow(self, origins: np.ndarray) -> np.ndarray:
        """Return where the result of `get_stuck_values` is an overflow."""
        stuck_values = self.get_stuck_values(origins).reshape(len(origins), -1)
        overflows = self.overflows
        is_match = stuck_values[:, overflows.series] == overflows.value
        origin_indices, indices = (is_match & overflows.is_known_at(origins[:, None])).nonzero()
        mask = np.zeros(stuck_values.shape, bool)
        mask[origin_indices, overflows.series[indices]] = True
        return mask.reshape(len(origins), *self.signal.values.shape[1:])

    def mask_signal(self, stuck: bool | None = None) -> "Signal":
        """Return the signal with NaN for the faults that are known at its last step.

        Args:
            stuck: Whether to mask stuck runs as well as overflows. By default, they are masked if
                the signal has the option `stuck="missing"`.
        """
        if stuck is None:
            stuck = self.signal.options.stuck == "missing"
        if stuck not in self._final_signals:
            findings = self._list_findings(stuck)
            findings = findings.select(findings.is_known_at(len(self.signal) - 1))
            signal = self.signal
            if len(findings.series):
                signal = self._replace_values(self._mask_values(self._copy_values(), findings))
            self._final_signals[stuck] = signal
        return self._final_signals[stuck]

    def split_origins(self, origins: range, stuck: bool) -> list[range]:
        """Split `origins` into the spans within which the same faults are known."""
        findings = self._list_findings(stuck)
        steps = np.concatenate([findings.known_from, findings.known_until])
        steps = steps[(origins[0] < steps) & (steps <= origins[-1])]
        boundaries = np.unique([0, *np.searchsorted(origins, steps), len(origins)])
        return [origins[start:stop] for start, stop in itertools.pairwise(boundaries)]

    def view_signal(self, origin: int, stuck: bool) -> "Signal":
        """Return the signal with NaN for the faults that are known at `origin`.

        The next call may overwrite its values, so that a backtest copies the readings only once.
        """
        findings = self._list_findings(stuck)
        is_known = findings.is_known_at(origin)
        if np.array_equal(is_known, findings.is_known_at(len(self.signal) - 1)):
            return self.mask_signal(stuck)
        if stuck not in self._buffers:
            self._buffers[stuck] = self._copy_values(), np.zeros_like(is_known)
        values, was_known = self._buffers[stuck]
        refuted_series = findings.series[was_known & ~is_known]
        values[:, refuted_series] = self._values[:, refuted_series]
        is_unmasked = ~was_known | np.isin(findings.series, refuted_series)
        was_known[:] = is_known
        values = self._mask_values(values, findings.select(is_known & is_unmasked))
        return self._replace_values(values)

    @functools.cached_property
    def _trailing_stuck_runs(self) -> Findings:
        return self._find_stuck_runs(only_last_run=True)

    def _find_stuck_runs(self, only_last_run: bool) -> Findings:
        return find_stuck_runs(
            self._values,
            self._get_calendar,
            self.signal.freq,
            self._rare_input_mask,
            self.unusual_start_mask.ravel(),
            only_last_run,
        )

    def _list_findings(self, stuck: bool) -> Findings:
        return self.overflows.concatenate(self.stuck_runs) if stuck else self.overflows

    def build_mask(self, findings: Findings, origin: int | None = None) -> np.ndarray:
        """Return the readings of `findings` as a mask, like `get_overflow_mask`."""
        origin = len(self.signal) - 1 if origin is None else origin
        mask = np.zeros(self._values.shape, bool)
        for index in findings.select(findings.is_known_at(origin)).iter_indices(self._values):
            mask[index] = True
        mask[origin + 1 :] = False
        return mask.reshape(self.signal.values.shape)

    def _mask_values(self, values: np.ndarray, findings: Findings) -> np.ndarray:
        for index in findings.iter_indices(self._values):
            values[index] = np.nan
        return values

    def _copy_values(self) -> np.ndarray:
        """Copy the readings, to a temporary file if they are too large for memory."""
        if self._values.size <= MAX_IN_MEMORY_ELEMENTS:
            return self._values.copy()
        with tempfile.TemporaryFile() as file:
            self._values.tofile(file)
            return np.memmap(file, self._values.dtype, "r+", shape=self._values.shape)

    def _replace_values(self, values: np.ndarray) -> "Signal":
        return dataclasses.replace(self.signal, values=values.reshape(self.signal.values.shape))


def _find_rare_inputs(signal: "Signal") -> np.ndarray:
    """Return `[time, series or 1]`, true where any known input has a rare value."""
    mask = np.zeros((len(signal), 1), bool)
    for covariate in signal.inputs:
        if covariate.known and len(covariate.values):
            mask = mask | _mark_rare_values(flatten_series(covariate.values), len(signal))
    return mask if mask.shape[1] == 1 else mask.repeat(len(signal.variables), axis=1)


@compile_lazily
def _mark_rare_values(values: np.ndarray, step_count: int) -> np.ndarray:
    """Mark the values over three standard deviations from the mean of their column so far."""
    mask = np.zeros((step_count, values.shape[1]), np.bool_)
    counts = np.zeros(values.shape[1])
    means = np.zeros(values.shape[1])
    square_sums = np.zeros(values.shape[1])
    for step in range(min(step_count, len(values))):
        for column, value in enumerate(values[step]):
            if not np.isnan(value):
                counts[column] += 1
                deviation = value - means[column]
                means[column] += deviation / counts[column]
                square_sums[column] += deviation * (value - means[column])
                variance = square_sums[column] / counts[column]
                mask[step, column] = (value - means[column]) ** 2 > _RARE_INPUT_VARIANCES * variance
    return mask

"""Faulty readings, each with the span of origins at which it is known to be faulty."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

NEVER = 2**31


class Findings(NamedTuple):
    """A table of faults, with one element per fault in each array.

    A finding covers the readings of its series from `start` to `stop` that equal its `value`.

    Attributes:
        series: The column in the `[time, series]` readings.
        known_from: The first step up to which the readings show the fault.
        known_until: The first step up to which they refute it, or `NEVER`.
    """

    series: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    known_from: np.ndarray
    known_until: np.ndarray
    value: np.ndarray

    @classmethod
    def from_records(cls, records: list[tuple[int, ...]], values: np.ndarray) -> "Findings":
        """Convert tuples of the first five fields. The value is the reading at `start`."""
        series, start, stop, known_from, known_until = np.array(records, np.int64).reshape(-1, 5).T
        return cls(series, start, stop, known_from, known_until, values[start, series])

    def concatenate(self, other: "Findings") -> "Findings":
        """Return the findings of both tables."""
        return Findings._make(map(np.concatenate, zip(self, other)))

    def select(self, mask: np.ndarray) -> "Findings":
        """Return the findings where `mask` is true."""
        return Findings._make(field[mask] for field in self)

    def is_known_at(self, origin: int | np.ndarray) -> np.ndarray:
        """Return the mask of the findings that the readings up to `origin` support."""
        return (self.known_from <= origin) & (origin < self.known_until)

    def iter_indices(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the steps and the series of each finding's readings in `[time, series]`."""
        for series, start, stop, value in zip(self.series, self.start, self.stop, self.value):
            yield start + np.flatnonzero(values[start:stop, series] == value), series

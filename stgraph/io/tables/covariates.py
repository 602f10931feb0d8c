"""The `Covariate` type: an input such as weather, events or prices, on the steps of a signal."""

import dataclasses
from typing import Literal

import numpy as np
import pandas as pd

from stgraph.io.tables.categories import NO_EVENT, match_labels
from stgraph.io.timestamps.frequency import GridAlignment
from stgraph.utils.identifiers import find_indices
from stgraph.utils.time_grid import Freq


@dataclasses.dataclass(frozen=True)
class CovariateRows:
    """The parsed cells of a covariate on the timestamps of its table, independent of its kind.

    Attributes:
        times: The sorted unique timestamps or step numbers of the rows.
        grid: The regular grid of `times`, or `None` if most rows are not consecutive steps.
        sensors: The sensor ids. A table that applies to all sensors has none.
        values: `[time, sensor or 1]`, with NaN for an empty cell or an absent row.
        present_mask: `[time, sensor or 1]`, whether the table has a row.
        labels: For a text column, the labels that `values` indexes.
        is_readings_column: Whether the table is that of the readings.
        durations: `[time, sensor or 1]`, the microseconds up to each row's end time, or 0. It is
            `None` if the table has no column of end times.
    """

    times: pd.Index
    grid: GridAlignment | None
    sensors: list[str]
    values: np.ndarray
    present_mask: np.ndarray
    labels: tuple[str, ...] | None
    is_readings_column: bool
    durations: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Covariate:
    """One covariate, aligned with the steps of a signal.

    Attributes:
        name: The column name.
        known: Whether future values are known. If so, `values` may extend past the last reading.
        values: `[time, sensor]`, or `[time, 1]` if all sensors share it. NaN is a missing value.
        categories: For a text column, the labels that `values` indexes.
        is_event: Whether a step without an entry has no event, and does not hold the previous value.
        is_list: Whether the events come from a list, so that none follows the end of `values`.
        step: The duration of one row of its table, or `None` if that has no regular grid.
        unit: The unit that followed the numbers.
        unknown_labels: Labels that are not among a model's `categories`, with the codes -2, -3
            and so on. The code -1 has no label.
        sources: The rows from which `values` were derived. A model derives the values again if it
            has saved another kind or step.
    """

    name: str
    known: bool
    values: np.ndarray
    categories: tuple[str, ...] | None = None
    is_event: bool = False
    is_list: bool = False
    step: Freq | None = None
    unit: str | None = None
    unknown_labels: tuple[str, ...] = ()
    sources: tuple[CovariateRows, ...] = dataclasses.field(default=(), repr=False)

    @property
    def kind(self) -> Literal["number", "category", "event"]:
        """How the cells are interpreted. An event is a flag, or has `categories` as its names."""
        if self.is_event:
            return "event"
        return "number" if self.categories is None else "category"

    @property
    def no_event_code(self) -> int:
        """The value of a step without an event."""
        return 0 if self.categories is None else int(match_labels([NO_EVENT], self.categories)[0])

    def describe(self) -> str:
        """Return the name, the role and the kind, as in `temp (known number in °C)`."""
        unit_suffix = f" in {self.unit}" if self.unit else ""
        return f"{self.name} ({'known' if self.known else 'past'} {self.kind}{unit_suffix})"

    def with_values(self, values: np.ndarray) -> "Covariate":
        """Return a copy with `values` replaced."""
        return dataclasses.replace(self, values=values)

    def recode_categories(
        self, categories: tuple[str, ...], unknown_labels: tuple[str, ...] = ()
    ) -> "Covariate":
        """Return a copy that indexes `categories`. Other labels are appended to `unknown_labels`."""
        used_labels = [label for label in self.find_labels(self.values) if label != NO_EVENT]
        used_indices = match_labels(used_labels, categories + unknown_labels)
        unknown_labels += tuple(label for label, i in zip(used_labels, used_indices) if i < 0)
        indices = match_labels(self._labels_by_code, categories + unknown_labels)
        code_map = np.where(indices < len(categories), indices, len(categories) - 2 - indices)
        return dataclasses.replace(
            self,
            values=map_codes(self.values, code_map),
            categories=categories,
            unknown_labels=unknown_labels,
            sources=(),
        )

    def find_labels(self, values: np.ndarray) -> tuple[str, ...]:
        """Return the labels whose codes occur in `values`, in the order of the codes."""
        codes = np.sort(pd.unique(values[~np.isnan(values)])).astype(int)
        labels = self._labels_by_code
        return tuple(dict.fromkeys(labels[code] for code in codes))

    def reindex_sensors(self, source_sensors: list[str], target_sensors: list[str]) -> "Covariate":
        """Reorder the columns from `source_sensors` to `target_sensors`, with NaN for new ones."""
        padded_values = np.hstack([self.values, np.full_like(self.values[:, :1], np.nan)])
        return self.with_values(padded_values[:, find_indices(target_sensors, source_sensors)])

    def decode_categories(self, values: np.ndarray) -> np.ndarray | pd.Categorical:
        """Convert category codes to their labels. Numeric values are returned unchanged."""
        if self.categories is None:
            return values
        return pd.Categorical.from_codes(np.fmax(values, -1).astype(int), self.categories)

    @property
    def _labels_by_code(self) -> tuple[str, ...]:
        """The label of each code. A negative code indexes from the end."""
        return (*(self.categories or ()), *reversed(self.unknown_labels), NO_EVENT)


def map_codes(codes: np.ndarray, code_map: np.ndarray) -> np.ndarray:
    """Return `code_map[codes]` as float32, with NaN where `codes` is NaN."""
    observed_mask = ~np.isnan(codes)
    values = np.full(codes.shape, np.nan, "f4")
    values[observed_mask] = code_map[codes[observed_mask].astype(int)]
    return values


def pad_to_length(values: np.ndarray, step_count: int) -> np.ndarray:
    """Truncate `values`, or pad it with NaN, to exactly `step_count` steps."""
    if len(values) >= step_count:
        return values[:step_count]
    padding = np.full((step_count - len(values), *values.shape[1:]), np.nan, "f4")
    return np.concatenate([values, padding])

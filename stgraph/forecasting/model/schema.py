"""The record of the data that a model was fitted on."""

import dataclasses
import functools
from typing import Self

import numpy as np
import pandas as pd

from stgraph.data.features import select_usable_features
from stgraph.data.graph import Graph
from stgraph.data.signal import Signal
from stgraph.exceptions import DataWarning, warn_user
from stgraph.io.options import ReadOptions
from stgraph.io.tables.categories import NO_EVENT
from stgraph.io.tables.covariates import Covariate
from stgraph.utils.identifiers import find_indices
from stgraph.utils.time_grid import Freq


@dataclasses.dataclass(frozen=True)
class Schema:
    """The fitted signal without its readings.

    Attributes:
        sensors: All sensors of the signal.
        nodes: The sensors that the network reads, in its order. `graph`, `grid`, `coordinates` and
            `static` have this order.
        targets: The sensors that are forecast.
        covariates: The kind and the categories of each. Event lists, and those that all sensors
            share, keep their values, to complete later data.
        static: The nodes' usable features.
    """

    sensors: list[str]
    nodes: list[str]
    targets: list[str]
    variables: list[str]
    times: pd.Index
    freq: Freq
    read_options: ReadOptions
    covariates: tuple[Covariate, ...]
    graph: Graph
    grid: np.ndarray | None
    coordinates: np.ndarray | None
    static: pd.DataFrame

    @classmethod
    def from_signal(cls, signal: Signal, nodes: list[str], targets: list[str]) -> Self:
        """Record `signal`, of which the network reads `nodes` and forecasts `targets`."""
        node_signal = signal[:0].select(nodes)
        return cls(
            sensors=list(signal.sensors),
            nodes=nodes,
            targets=targets,
            variables=list(signal.variables),
            times=signal.times,
            freq=signal.freq,
            read_options=signal.options,
            covariates=tuple(_record_covariate(item, len(signal)) for item in signal.inputs),
            graph=node_signal.graph or Graph(nodes, []),
            grid=node_signal.grid,
            coordinates=node_signal.coordinates,
            static=select_usable_features(node_signal.static, len(nodes)),
        )

    @functools.cached_property
    def edge_features(self) -> pd.DataFrame:
        """The usable features of the edges of `graph`."""
        return select_usable_features(self.graph.edge_columns, self.graph.num_edges)

    def find_unseen_sensors(self, signal: Signal) -> list[str]:
        """Return the sorted sensors of `signal` that were not fitted."""
        indices = find_indices(signal.sensors, self.sensors)
        return sorted(sensor for sensor, index in zip(signal.sensors, indices) if index < 0)

    def find_columns(self, signal: Signal) -> np.ndarray:
        """Return the index of each node among the sensors of `signal`, or -1."""
        indices = find_indices(signal.sensors, self.sensors)
        fitted_ids = [self.sensors[index] if index >= 0 else "" for index in indices]
        return find_indices(self.nodes, fitted_ids)


def _record_covariate(covariate: Covariate, step_count: int) -> Covariate:
    """A label that occurs only after the readings cannot be learned, so it is not a category."""
    is_new = bool(covariate.sources)  # otherwise it has the categories of an earlier model
    if is_new and covariate.is_list and not covariate.values[:step_count].any():
        warn_user(
            f"The input {covariate.name!r} has no event within the readings, so the model cannot "
            "learn its effect. Check the dates in covariates=, and include the past events.",
            DataWarning,
        )
    if is_new and covariate.categories:
        used_labels = {NO_EVENT, *covariate.find_labels(covariate.values[:step_count])}
        categories = tuple(label for label in covariate.categories if label in used_labels)
        covariate = covariate.recode_categories(categories or covariate.categories)
    keeps_values = covariate.values.shape[1] == 1 or covariate.is_list
    values = covariate.values if keeps_values else covariate.values[:0]
    return dataclasses.replace(covariate, values=values.copy(), sources=())

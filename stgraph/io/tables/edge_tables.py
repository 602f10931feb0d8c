"""Readers of edge lists and adjacency matrices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.io.options import ReadOptions
from stgraph.io.raw_table import RawTable
from stgraph.io.tables.auxiliary_tables import open_auxiliary_table, parse_feature_columns
from stgraph.io.tables.cells import factorize_ids, find_column, require_column, split_words
from stgraph.io.tables.edge_list import EdgeList
from stgraph.io.tables.numbers import coerce_numbers, is_categorical, parse_numbers
from stgraph.io.timestamps.components import parse_time_columns
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import find_indices, normalize_id

_WEIGHT_ALIASES = ("weight", "weights", "edge_weight", "w")
_DISTANCE_ALIASES = ("distance", "dist", "cost", "length", "km", "metres", "meters", "miles", "m")
_ENDPOINT_ALIASES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("origin", "destination"),
    ("start", "end"),
    ("upstream", "downstream"),
    ("u", "v"),
)
_MAX_UNNAMED_WEIGHT = 10  # weights are usually at most 1, and road lengths are far larger


def read_weights(source: Any, weight: str | bool | None) -> EdgeList:
    """Read weighted edges, and reject values that appear to be distances.

    Args:
        source: An edge list, or a dense or sparse adjacency matrix.
        weight: The name of the weight column, `True` to accept any values as weights, or `False`
            to give every edge the weight 1.
    """
    aliases = (weight,) if isinstance(weight, str) else _WEIGHT_ALIASES
    edges, value_column = _read_edges(source, aliases)
    if value_column is None:
        _check_unweighted(edges, weight)
    if weight is False:
        return dataclasses.replace(edges, values=(edges.values != 0).astype(float))
    has_weight_name = value_column is not None and find_column([value_column], *_WEIGHT_ALIASES)
    if not weight and not has_weight_name and _has_distance_values(edges):
        raise _make_distance_error(
            f"Values up to {edges.values.max():g} look like distances", "weight=True"
        )
    return edges.check_values()


def read_distances(source: Any) -> EdgeList:
    """Read distances. In a matrix, a missing, infinite or off-diagonal zero entry is no edge."""
    edges, value_column = _read_edges(source, _DISTANCE_ALIASES)
    if edges.is_matrix:
        edge_mask = np.isfinite(edges.values)
        off_diagonal_count = len(edges.values) - len(edges.ids)
        if (
            2 * np.count_nonzero(edges.values[edge_mask & ~edges.self_loop_mask])
            < off_diagonal_count
        ):
            edge_mask &= (
                ~edges.self_loop_mask
            )  # a mostly empty matrix lists road links, without self-loops
        edges = edges.select_edges(edge_mask & ((edges.values != 0) | edges.self_loop_mask))
    elif value_column is None and not _is_sparse(source):
        require_column(edges.column_names, "distance")
    return edges.check_values()


def _check_unweighted(edges: EdgeList, weight: str | bool | None) -> None:
    """Reject a list without a weight column if another column may be intended as one."""
    if isinstance(weight, str):
        require_column(edges.column_names, weight)
    if distance_column := _match_column(edges.column_names, _DISTANCE_ALIASES):
        raise _make_distance_error(
            f"Column {distance_column!r} holds distances", f"weight={distance_column!r}"
        )
    if weight is not None or edges.columns is None:
        return
    numeric_columns = [name for name, column in edges.columns.items() if not is_categorical(column)]
    if numeric_columns:
        raise DataError(
            f"The edges have no column 'weight', but have {format_names(numeric_columns)}. Pass "
            f"Graph.from_edges(table, weight={numeric_columns[0]!r}) to use it as the weight, or "
            "weight=False to use equal weights and keep these columns as features."
        )


def _make_distance_error(reason: str, override: str) -> DataError:
    return DataError(
        f"{reason}, but a weight must increase with proximity. Pass Graph.from_distances(table) "
        f"instead, or Graph.from_edges(table, {override}) if they are weights."
    )


def _has_distance_values(edges: EdgeList) -> bool:
    """Return whether the values are zero only on the diagonal, or are too large for weights."""
    diagonal = edges.values[edges.self_loop_mask]
    off_diagonal = edges.values[~edges.self_loop_mask]
    if not len(off_diagonal) or not off_diagonal.max() > 1 or diagonal.any():
        return False
    if len(diagonal) and len(off_diagonal) > 2 and off_diagonal.all() and np.ptp(off_diagonal):
        return True
    return (edges.by_position or not edges.is_matrix) and off_diagonal.max() > _MAX_UNNAMED_WEIGHT


def _match_column(names: Sequence[str], aliases: Sequence[str]) -> str | None:
    """Return the column whose name is an alias, or else the first that contains one as a word."""
    word_matches = (name for alias in aliases for name in names if alias in split_words(name))
    return find_column(names, *aliases) or next(word_matches, None)


def _read_edges(source: Any, value_aliases: Sequence[str]) -> tuple[EdgeList, str | None]:
    """Return the edges and the name of their value column. Without one, a list has the value 1."""
    if _is_sparse(source):
        return _convert_sparse_matrix(source), None
    with open_auxiliary_table(source) as table:
        names = list(table.frame.columns)
        if len(table.frame):
            table = table.drop_empty_rows()
        if table.inferred.is_headerless:
            is_array = isinstance(source, np.ndarray)
            if len(names) not in (2, 3) or _is_unlabeled_matrix(table, is_array):
                return _parse_matrix(table), None
            value_column = names[2] if len(names) == 3 else None
            return _parse_edge_list(table, names[:2], value_column), value_column
        for aliases in _ENDPOINT_ALIASES:
            endpoints = [column for alias in aliases if (column := _match_column(names, [alias]))]
            if len(set(endpoints)) == 2:
                other_columns = [name for name in names if name not in endpoints]
                value_column = _match_column(other_columns, value_aliases)
                return _parse_edge_list(table, endpoints, value_column), value_column
        return _parse_matrix(table), None


def _is_unlabeled_matrix(table: RawTable, is_array: bool) -> bool:
    """Distinguish a 2 × 2 or 3 × 3 matrix from an edge list, whose first two columns are ids."""
    frame = table.frame
    if frame.shape[0] != frame.shape[1]:
        return False
    decimal = table.inferred.decimal
    values = np.stack([coerce_numbers(pd.Index(frame[name]), decimal) for name in frame], axis=1)
    endpoints = values[:, :2]
    if np.isnan(endpoints).any():
        return False
    has_fractions = bool((endpoints != endpoints.round()).any())
    return is_array or has_fractions or set(values.diagonal()) in ({0}, {1})


def _parse_edge_list(table: RawTable, endpoints: list[str], value_column: str | None) -> EdgeList:
    frame = table.frame
    if not len(frame):
        return EdgeList([], np.zeros((2, 0), np.int64), np.zeros(0))
    source_codes, source_ids = factorize_ids(frame, endpoints[:1])
    target_codes, target_ids = factorize_ids(frame, endpoints[1:])
    code_map, ids = pd.factorize(np.array(source_ids + target_ids, dtype=object))
    index = np.stack([code_map[source_codes], code_map[target_codes + len(source_ids)]])
    decimal = table.inferred.decimal
    if value_column is None:
        values = np.ones(len(frame))
    else:
        values = parse_numbers(frame[value_column], decimal, dtype="f8")
    other_columns = [name for name in frame if name not in (*endpoints, value_column)]
    time_column = find_column(other_columns, "time")
    features = parse_feature_columns(frame, [*endpoints, value_column, time_column], decimal)
    times = None if time_column is None else _parse_edge_times(frame, time_column)
    return EdgeList(list(ids), index, values, columns=features, times=times).check_values(
        frame.index
    )


def _parse_edge_times(frame: pd.DataFrame, time_column: str) -> pd.Index:
    codes, timestamps = parse_time_columns(frame, [time_column], ReadOptions())
    return timestamps.values[codes]


def _parse_matrix(table: RawTable) -> EdgeList:
    """Parse a matrix whose rows are sources, with ids on both axes, on one, or on neither."""
    frame = table.frame
    is_headerless = bool(table.inferred.is_headerless)
    has_custom_index = not table.has_line_numbers and not isinstance(frame.index, pd.RangeIndex)
    row_labels = frame.index if has_custom_index else None
    if frame.shape[1] == len(frame) + 1:
        row_labels = frame.iloc[:, 0]
        frame = frame.iloc[:, 1:]
    elif is_headerless and len(frame) == frame.shape[1] + 1:  # the first row holds numeric ids
        frame = frame[1:].set_axis([normalize_id(cell) for cell in frame.iloc[0]], axis=1)
        is_headerless = list(frame.columns) == list(table.frame.columns)
    row_ids = None if row_labels is None else [normalize_id(label) for label in row_labels]
    ids = row_ids if is_headerless and row_ids else list(frame.columns)
    source_indices = find_indices(row_ids, ids) if row_ids else np.arange(len(frame))
    if not ids or frame.shape[1] != len(ids) or sorted(source_indices) != list(range(len(ids))):
        raise DataError(
            "A graph requires the columns source, target and optionally weight, or a square table "
            "with the same ids on its rows and columns, or without ids. This table has "
            f"{len(frame)} rows, and the columns {format_names(table.frame.columns)}."
        )
    columns = [_parse_matrix_column(frame[name], table.inferred.decimal) for name in frame]
    row_indices, column_indices = np.indices(frame.shape).reshape(2, -1)
    return EdgeList(
        ids,
        index=np.stack([source_indices[row_indices], column_indices]),
        values=np.stack(columns, axis=1).ravel(),
        by_position=is_headerless and not row_ids,
        is_matrix=True,
    )


def _parse_matrix_column(column: pd.Series, decimal: str | None) -> np.ndarray:
    """Parse numbers, and accept positive infinity, which marks an unreachable node."""
    infinite_mask = np.isposinf(coerce_numbers(pd.Index(column), decimal))
    finite_values = parse_numbers(column.mask(infinite_mask), decimal, dtype="f8")
    return np.where(infinite_mask, np.inf, finite_values)


def _is_sparse(source: Any) -> bool:
    return hasattr(source, "tocoo")


def _convert_sparse_matrix(matrix: Any) -> EdgeList:
    if matrix.shape[0] != matrix.shape[1]:
        raise DataError(f"An adjacency matrix must be square, got the shape {matrix.shape}.")
    coo_matrix = matrix.tocsr().tocoo()  # the conversion to CSR sums duplicate entries
    ids = [str(node) for node in range(matrix.shape[0])]
    index = np.stack([coo_matrix.row, coo_matrix.col]).astype(np.int64)
    return EdgeList(ids, index, coo_matrix.data.astype("f8"), by_position=True)

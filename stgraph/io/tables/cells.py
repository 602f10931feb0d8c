"""Factorization and sampling of table cells, and lookup of columns by name."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError
from stgraph.utils.identifiers import normalize_id
from stgraph.utils.validation import make_unknown_name_error

UNNAMED = "(unnamed)"  # labels a first column without a name, which is the index of a saved frame


def factorize_column(column: pd.Series | pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Return each row's code and the unique cells, missing included, in order of appearance."""
    cells = column.array
    if isinstance(cells, pd.Categorical):  # its narrow codes save gigabytes on a long file
        used_codes = pd.unique(cells.codes)
        code_map = np.zeros(len(cells.categories) + 1, np.int32)
        code_map[used_codes] = np.arange(len(used_codes))
        unique_cells = pd.Categorical.from_codes(used_codes, dtype=cells.dtype)
        return code_map[cells.codes], pd.Index(np.asarray(unique_cells))
    codes, unique_cells = pd.factorize(column, use_na_sentinel=False)
    return codes, pd.Index(unique_cells)


def factorize_rows(frame: pd.DataFrame, names: Sequence[str]) -> tuple[np.ndarray, list[pd.Index]]:
    """Return each row's code, and the unique rows of the columns `names`, column by column."""
    codes, unique_cells = factorize_column(frame[names[0]])
    columns = [unique_cells]
    for name in names[1:]:
        column_codes, unique_cells = factorize_column(frame[name])
        codes, pair_codes = pd.factorize(codes.astype("i8") * len(unique_cells) + column_codes)
        prefix_indices, cell_indices = np.divmod(pair_codes, len(unique_cells))
        columns = [*(column[prefix_indices] for column in columns), unique_cells[cell_indices]]
    return codes, columns


def factorize_ids(frame: pd.DataFrame, names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, and the unique ids: the cells of the columns `names` joined by `/`."""
    codes, columns = factorize_rows(frame, names)
    ids = [normalize_id(row) for row in zip(*columns)]
    for code, sensor_id in enumerate(ids):
        if not sensor_id.strip("/"):
            row_label = frame.index[np.argmax(codes == code)]
            raise DataError(f"Column {names[0]!r} has no id in row {row_label}.")
    # Different cells can normalize to one id, as 7 and 7.0 do.
    code_map, unique_ids = pd.factorize(np.array(ids, dtype=object))
    return codes if len(unique_ids) == len(ids) else code_map[codes], list(unique_ids)


def sample_cells(cells: pd.Series | pd.Index, size: int = 20) -> list[Any]:
    """Return up to `size` non-empty cells, evenly spaced over the column."""
    indices = np.unique(np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=int))
    sample = [cell for cell in cells.take(indices) if normalize_id(cell)]
    return sample or list(cells.dropna().array[:size])


def matches_majority(cells: pd.Series | pd.Index, predicate: Callable[[Any], bool]) -> bool:
    """Return whether a column is non-numeric, and `predicate` holds for most of a sample of it."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    sample = sample_cells(cells)
    return 2 * sum(map(predicate, sample)) > len(sample)


def is_all_text(cells: pd.Index) -> bool:
    """Return whether every non-missing cell is a string, regardless of the dtype."""
    return pd.api.types.infer_dtype(cells, skipna=True) == "string"


def as_text(cells: pd.Index) -> pd.Index:
    """Convert the cells to stripped strings, with the empty string for a missing value."""
    if is_all_text(cells):
        return cells.fillna("").astype("str").str.strip()
    return pd.Index([normalize_id(cell) for cell in cells], dtype="str")


def split_words(name: Any) -> list[str]:
    """Split a column name into lowercase words: `"StartTime (UTC)"` gives start, time and utc."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize_id(name))
    return re.findall(r"[^\W\d_]+", spaced_name.casefold())


def find_column(columns: Collection[str], *names: Any) -> str | None:
    """Return the column that matches the earliest of `names`, ignoring case and separators."""
    for name in names:
        if normalize_id(name) in columns:
            return normalize_id(name)
        normalized_name = _normalize_name(name)
        for column in columns:
            if _normalize_name(column) == normalized_name:
                return column
    return None


def require_column(columns: Collection[str], name: Any, *aliases: str) -> str:
    """Return the column that matches `name` or an alias, or raise `InvalidArgumentError`."""
    if (column := find_column(columns, name, *aliases)) is None:
        raise make_unknown_name_error("column", name, columns)
    return column


@functools.lru_cache(maxsize=2**14, typed=True)
def _normalize_name(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", normalize_id(name)).casefold()

"""Helpers for the tables that accompany the readings: edges and sensor attributes."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, DataError
from stgraph.io.files import FileOptions, read_table
from stgraph.io.raw_table import RawTable, Table
from stgraph.io.tables.categories import factorize_labels
from stgraph.io.tables.cells import UNNAMED
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.tables.numbers import is_categorical, parse_numbers


@contextlib.contextmanager
def open_auxiliary_table(source: Table) -> Iterator[RawTable]:
    """Yield the table. It takes no options, so errors in the block recommend a DataFrame."""
    options = FileOptions(inferred=InferredFormat(is_headerless=True))
    try:
        yield read_table(source, options, key_columns=None)
    except AmbiguousFormatError as error:
        raise DataError(
            f"{error} These options do not apply to a table of edges or sensor attributes: read "
            "it with pandas, and pass the DataFrame."
        ) from None


def parse_feature_columns(
    frame: pd.DataFrame, excluded_columns: Sequence[str | None], decimal: str | None
) -> pd.DataFrame | None:
    """Return the other columns, as floats unless categorical or temporal, or `None`."""
    features = {}
    for name, column in frame.items():
        if name in (*excluded_columns, UNNAMED):
            continue
        if column.dtype.kind in "mM":
            features[name] = column.to_numpy()
        elif is_categorical(column):
            features[name] = _merge_spellings(column)
        else:
            features[name] = parse_numbers(column, decimal, dtype="f8")
    return pd.DataFrame(features) if features else None


def _merge_spellings(column: pd.Series) -> np.ndarray:
    codes, labels = factorize_labels(column)
    cells = column.to_numpy(object, copy=True)
    label_mask = ~np.isnan(codes)
    cells[label_mask] = np.array(labels, object)[codes[label_mask].astype(int)]
    return cells

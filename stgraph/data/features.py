"""Encoding of sensor and edge feature tables as tensors."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.exceptions import DataWarning, SchemaMismatchError, warn_user
from stgraph.io.tables.categories import MAX_CATEGORIES, label_numbers, match_labels
from stgraph.io.tables.cells import factorize_column
from stgraph.utils.formatting import format_names
from stgraph.utils.identifiers import normalize_id

_MAX_Z_SCORE = 5.0  # limits the effect of values far outside the training range


def select_usable_features(table: pd.DataFrame | None, row_count: int) -> pd.DataFrame:
    """Return the numeric columns as floats and the categorical columns as strings.

    Timestamps are dropped. So is text with a distinct value in every row, such as a name.
    """
    max_category_count = min(MAX_CATEGORIES, max(row_count - 1, 2))
    columns: dict[str, np.ndarray] = {}
    for name, column in () if table is None else table.items():
        if column.dtype.kind in "biuf":
            columns[str(name)] = column.to_numpy("f8", na_value=np.nan)
        elif column.dtype.kind not in "mM":
            labels = _to_labels(column)
            if len(set(labels)) <= max_category_count:
                columns[str(name)] = labels
    return pd.DataFrame(columns, index=pd.RangeIndex(row_count))


def encode_features(table: pd.DataFrame, training_table: pd.DataFrame) -> Tensor:
    """Encode `table` as `[row, feature]`, with the statistics and categories of `training_table`.

    Numbers become z-scores and categories become one-hot vectors. A missing value becomes zeros.
    """
    if missing_names := [name for name in training_table if name not in table]:
        raise SchemaMismatchError(
            f"The model was fitted with the features {format_names(missing_names)}, which the "
            "data lacks. Add these columns."
        )
    blocks = [np.zeros((len(table), 0))]
    for name, training_column in training_table.items():
        if training_column.dtype.kind == "f":
            values = pd.to_numeric(table[name]).to_numpy("f8", na_value=np.nan)
            z_scores = (values - training_column.mean()) / (training_column.std(ddof=0) or np.inf)
            blocks.append(np.nan_to_num(z_scores).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)[:, None])
        else:
            categories = sorted(set(training_column) - {""})
            codes = _encode_labels(table[name], categories)
            blocks.append(codes[:, None] == np.arange(len(categories)))
    return torch.from_numpy(np.hstack(blocks).astype("f4"))


def _to_labels(column: pd.Series) -> np.ndarray:
    return column.astype(object).map(normalize_id).to_numpy(object)


def _encode_labels(column: pd.Series, categories: list[str]) -> np.ndarray:
    """Return the index of each cell in `categories`, or -1. A warning names unknown labels."""
    cell_codes, cells = factorize_column(column)
    labels = list(map(normalize_id, cells))
    if cells.dtype.kind == "f":  # all cells happened to be numerals or quantities
        labels = list(label_numbers(cells.to_numpy("f8"), categories))
    codes = match_labels(labels, categories)
    if unknown_labels := [label for label, code in zip(labels, codes) if label and code < 0]:
        warn_user(
            f"The feature {column.name!r} holds {format_names(unknown_labels)}, which the model "
            f"treats as none of its categories ({format_names(categories)}). Correct the spelling, "
            "or fit again.",
            DataWarning,
        )
    return codes[cell_codes]

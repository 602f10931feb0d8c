"""Conversion of many text columns to numbers at once, which is much faster than one by one."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from stgraph.io.raw_table import RawTable
from stgraph.io.tables.cells import as_text
from stgraph.io.tables.inferred_format import InferredFormat
from stgraph.io.tables.missing_values import collect_missing_markers
from stgraph.io.tables.numbers import coerce_numbers, detect_decimal_mark

MIN_WIDE_COLUMN_COUNT = 16  # fewer columns are converted when their roles are known


def convert_numeric_text(
    table: RawTable,
    key_columns: Collection[str],
    missing_value: Sequence[float | str],
    previous: InferredFormat,
) -> RawTable:
    """Convert the text columns that hold only numbers and missing values, and infer their mark.

    Args:
        table: The cells of a text file.
        key_columns: The columns of ids and timestamps, which stay text.
        missing_value: The user's markers of missing values.
        previous: The format of a previous table, which applies if the cells are ambiguous.
    """
    frame = table.frame
    names = [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind == "O" and name not in key_columns
    ]
    if len(names) < MIN_WIDE_COLUMN_COUNT:
        return table
    stacked_cells = pd.concat([frame[name] for name in names], ignore_index=True)
    flat_codes, unique_cells = pd.factorize(stacked_cells)
    codes = flat_codes.reshape(len(names), len(frame))
    cells = pd.Index(unique_cells)
    text = as_text(cells)
    decimal = table.inferred.decimal or detect_decimal_mark(cells)
    if decimal is None:
        sample = table.with_frame(frame[names[:MIN_WIDE_COLUMN_COUNT]])
        decimal = sample.resolve_decimal_mark(None, previous, ()).inferred.decimal

    numbers = coerce_numbers(cells, decimal)
    if decimal is None:
        numbers[text.str.contains("[.,]")] = np.nan
    is_missing = text.str.lower().isin(collect_missing_markers(missing_value))
    # The appended element is that of the code -1, an empty cell.
    values = np.append(numbers, np.nan)[codes]
    is_valid = np.append(is_missing | ~np.isnan(numbers), True)[codes]
    is_numeric = is_valid.all(axis=1) & ~np.isnan(values).all(axis=1)
    converted = pd.DataFrame(values[is_numeric].T, frame.index, pd.Index(names)[is_numeric])
    other_columns = frame.iloc[:, ~frame.columns.isin(converted.columns)]
    frame = pd.concat([other_columns, converted], axis=1)[frame.columns]
    return table.with_frame(frame).with_inferred(decimal=decimal)

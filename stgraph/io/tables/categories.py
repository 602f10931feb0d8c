"""Category labels, which are compared without regard to case and spaces."""

import contextlib
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stgraph.exceptions import DataError, SizeLimitError
from stgraph.io.tables.cells import factorize_column
from stgraph.io.tables.missing_values import MISSING_MARKERS, NONE_MARKER
from stgraph.io.tables.numbers import parse_numbers
from stgraph.io.tables.units import remove_unit
from stgraph.utils.identifiers import normalize_id

MAX_CATEGORIES = 200
NO_EVENT = ""  # the category of a step without an event


def factorize_labels(
    column: pd.Series, missing_value: Sequence[float | str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's code, which is NaN for a missing value, and the sorted labels.

    The spellings of one label are merged into the most frequent one.
    """
    cell_codes, cells = factorize_column(column)
    custom_markers = {normalize_id(marker).lower() for marker in missing_value}
    markers = (MISSING_MARKERS - {NONE_MARKER}) | custom_markers
    texts = [normalize_id(cell) for cell in cells]
    label_by_key: dict[str, str] = {}
    for _, text in sorted(zip(-np.bincount(cell_codes), texts)):
        if text.lower() not in markers:
            label_by_key.setdefault(_to_key(text), text)
    labels = tuple(label_by_key[key] for key in sorted(label_by_key))
    codes = match_labels(texts, labels)
    return np.where(codes < 0, np.nan, codes).astype("f4")[cell_codes], labels


def match_labels(labels: Sequence[str], categories: Sequence[str]) -> np.ndarray:
    """Return the index of each label in `categories`, or -1. An exact match takes precedence."""
    index_by_label = {label: index for index, label in enumerate(categories)}
    index_by_key = {_to_key(label): index for index, label in enumerate(categories)}
    indices = [index_by_label.get(label, index_by_key.get(_to_key(label), -1)) for label in labels]
    return np.array(indices, int)


def label_numbers(numbers: np.ndarray, categories: Sequence[str]) -> tuple[str, ...]:
    """Return for each number the category that reads as it, such as `007` or `yes`, or its text."""
    label_by_number = {}
    for label in categories:
        cell, _ = remove_unit(pd.Series([label], dtype=object))
        with contextlib.suppress(DataError):
            label_by_number[parse_numbers(cell, dtype=str(numbers.dtype))[0]] = label
    return tuple(label_by_number.get(number, normalize_id(number)) for number in numbers)


def check_category_count(name: str, labels: Sequence[str]) -> None:
    """Raise `SizeLimitError` if the covariate `name` has more than `MAX_CATEGORIES` labels."""
    if (label_count := len(set(labels) - {NO_EVENT})) > MAX_CATEGORIES:
        raise SizeLimitError(
            f"Column {name!r} has {label_count} different labels, such as {max(labels)!r}. A "
            f"covariate can have at most {MAX_CATEGORIES} categories."
        )


def _to_key(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().replace("_", " ").split())

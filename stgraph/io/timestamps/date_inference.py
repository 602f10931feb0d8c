"""Inference of the one date format that parses a whole column."""

import dataclasses
import re

import numpy as np
import pandas as pd

from stgraph.exceptions import AmbiguousFormatError
from stgraph.io.tables.cells import sample_cells
from stgraph.io.timestamps.date_formats import (
    COMPACT_FORMATS,
    DELIMITED_FORMATS,
    NAT_DATE,
    DateFormat,
    normalize_dates,
)

_MIN_GRID_DENSITY = 0.5


@dataclasses.dataclass(frozen=True)
class DateHints:
    """Information about a date column other than its values.

    Attributes:
        column_name: The name of the column.
        dayfirst: The `dayfirst` option.
        previous_format: The format inferred for an earlier table, such as the training data.
        is_intraday: Whether the rows have more than one time of day.
    """

    column_name: str
    dayfirst: bool | None = None
    previous_format: str | None = None
    is_intraday: bool = False


def parse_dates(text: pd.Index, hints: DateHints) -> tuple[np.ndarray, str | None]:
    """Infer the format of unique date strings, and parse them.

    Returns:
        The dates, with NaT for invalid strings, and the name of the format. If no format fits, all
        dates are NaT and the name is `None`.
    """
    has_letters = re.search("[A-Za-z]", "".join(sample_cells(text)))
    normalized_text = normalize_dates(text) if has_letters else text
    dates_by_format = {
        date_format: date_format.parse_dates(normalized_text)
        for date_format in _find_candidate_formats(sample_cells(normalized_text), hints)
    }
    best_formats = _select_best_formats(dates_by_format, hints)
    if not best_formats:
        return np.full(len(text), NAT_DATE), None

    best_format, *tied_formats = best_formats
    dates = dates_by_format[best_format]
    for tied_format in tied_formats:
        mismatch_mask = dates_by_format[tied_format].view("i8") != dates.view("i8")
        if not mismatch_mask.any():
            continue
        if np.isnat(dates[mismatch_mask]).any():
            # The column mixes formats, so the caller's error about the invalid row is more useful.
            break
        example = text[mismatch_mask][0]
        raise _make_ambiguity_error(hints.column_name, example, best_format, tied_format)
    if best_format.name in ("Month YY", "YY Month"):
        _check_two_digit_years(dates, text, hints)
    return dates, best_format.name


def is_dense_grid(dates: np.ndarray, is_intraday: bool = False) -> bool:
    """Return whether `dates` fill most of a regular grid, which misparsed dates rarely do."""
    return _compute_grid_density(dates, is_intraday) > _MIN_GRID_DENSITY


def _find_candidate_formats(sample: list[str], hints: DateHints) -> list[DateFormat]:
    """Return the formats that parse over a third as many strings as the best format does."""
    sample_index = pd.Index(sample, dtype="str")
    valid_counts = {
        date_format: _count_valid(date_format.parse_dates(sample_index))
        for date_format in (*DELIMITED_FORMATS, *COMPACT_FORMATS)
        if (hints.dayfirst is None or date_format.dayfirst in (None, hints.dayfirst))
        and any(re.fullmatch(date_format.anchored_pattern, text) for text in sample)
    }
    max_count = max(valid_counts.values(), default=0)
    formats = [date_format for date_format, count in valid_counts.items() if 3 * count > max_count]
    if "week" in hints.column_name.lower():
        return [date_format for date_format in formats if "WW" in date_format.name] or formats
    return formats


def _select_best_formats(
    dates_by_format: dict[DateFormat, np.ndarray], hints: DateHints
) -> list[DateFormat]:
    """Filter the formats by regularity, then by valid count and hints, then by density and order."""
    valid_counts = {
        date_format: _count_valid(dates) for date_format, dates in dates_by_format.items()
    }
    max_count = max(valid_counts.values(), default=0)
    formats = [date_format for date_format, count in valid_counts.items() if 2 * count > max_count]
    if len(formats) > 1 or any(date_format.requires_grid for date_format in formats):
        regular_formats = [
            date_format
            for date_format in formats
            if is_dense_grid(dates_by_format[date_format], hints.is_intraday)
        ]
        formats = regular_formats or [
            date_format
            for date_format in formats
            if not date_format.requires_grid or date_format.name == hints.previous_format
        ]

    def score_format(date_format: DateFormat) -> tuple[int, ...]:
        is_previous = date_format.name == hints.previous_format
        matches_dayfirst = hints.dayfirst is not None and date_format.dayfirst is not None
        return valid_counts[date_format], is_previous, date_format.priority, matches_dayfirst

    best_score = max(map(score_format, formats), default=None)
    formats = [date_format for date_format in formats if score_format(date_format) == best_score]
    if len(formats) < 2:
        return formats

    densities = {
        date_format: _compute_grid_density(dates_by_format[date_format], hints.is_intraday)
        for date_format in formats
    }
    sorted_dense_formats = [
        date_format
        for date_format, density in densities.items()
        if density == max(densities.values()) > _MIN_GRID_DENSITY
        and _is_monotonic(dates_by_format[date_format])
    ]
    return sorted_dense_formats if len(sorted_dense_formats) == 1 else formats


def _count_valid(dates: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnat(dates)))


def _compute_grid_density(dates: np.ndarray, is_intraday: bool) -> float:
    """Return the fraction of a regular grid of days or months that `dates` occupy."""
    ordinals = np.sort(pd.unique(dates[~np.isnat(dates)].view("i8")))
    if len(ordinals) < 2:
        return 1.0
    step = 1 if is_intraday else np.gcd.reduce(np.diff(ordinals))
    if not is_intraday and np.diff(ordinals).min() >= 28:
        date_index = pd.DatetimeIndex(ordinals.view("M8[D]"))
        ordinals = ordinals.view("M8[D]").astype("M8[M]").view("i8")
        step = max(np.gcd.reduce(np.diff(ordinals)), 1)
        if step >= 12 and not (date_index.is_month_start | date_index.is_month_end).all():
            return 0.0  # The day field was parsed as the year.
    return float(len(ordinals) / (np.ptp(ordinals) // step + 1))


def _is_monotonic(dates: np.ndarray) -> bool:
    differences = np.diff(dates[~np.isnat(dates)].view("i8"))
    return bool((differences >= 0).all() or (differences <= 0).all())


def _make_ambiguity_error(
    column_name: str, example: str, first_format: DateFormat, second_format: DateFormat
) -> AmbiguousFormatError:
    suggestions = [
        f"dayfirst={date_format.dayfirst}"
        for date_format in (first_format, second_format)
        if date_format.dayfirst is not None
    ]
    if len(suggestions) < 2:
        suggestions.append("the format as time_format=, such as '%y-%m-%d'")
    return AmbiguousFormatError(
        f"The date format of column {column_name!r} is ambiguous: {example!r} matches both "
        f"{first_format.name} and {second_format.name}. Pass {' or '.join(suggestions)}."
    )


def _check_two_digit_years(dates: np.ndarray, text: pd.Index, hints: DateHints) -> None:
    """Reject `Jan-15, Jan-16, Jan-17`: a number that changes faster than the month may be a day."""
    months = dates[~np.isnat(dates)].astype("M8[M]").astype("i8")
    if hints.is_intraday or (len(months) > 1 and np.mean(np.diff(months) % 12 == 0) > 0.5):
        raise AmbiguousFormatError(
            f"Column {hints.column_name!r} contains dates such as {text[0]!r}, whose number can be "
            "a day or a year. If it is a day, add the year. If it is a year, pass time_format=, "
            "such as '%b-%y'."
        )

"""Parsing of arguments such as `start=`, by the rules that apply to the times of a table."""

import contextlib
import re
from typing import Any

import pandas as pd

from stgraph.exceptions import AmbiguousFormatError, InvalidArgumentError
from stgraph.io.options import ReadOptions
from stgraph.io.timestamps.column_parsing import parse_timestamps
from stgraph.io.timestamps.column_roles import infer_time_role
from stgraph.io.timestamps.date_formats import DateFormat
from stgraph.io.timestamps.date_inference import DateHints
from stgraph.io.timestamps.time_zones import UNIX_TIME_FORMAT
from stgraph.utils import time_grid

_ISO_PREFIX = re.compile(r"\d{4}(?:$|-\d\d?(?:$|-))")
_ISO_ADVICE = "Write it with the year first, such as '2024-01-31 18:00'."


def find_step_index(when: Any, times: pd.Index, options: ReadOptions) -> int:
    """Return the index of the first of `times` at or after `when`. `Signal.step_of` has details."""
    if not pd.api.types.is_integer(when):
        return int(times.searchsorted(parse_time_argument(when, times, options)))
    index = int(when)
    if index < 0 or not len(times):
        return index + len(times)
    is_position = index <= len(times)
    if is_position and not _has_year_labels(times, options):
        return index
    try:
        time = parse_time_argument(str(index), times, options)
    except InvalidArgumentError:
        return index
    if not times[0] <= time <= times[-1]:
        return index
    time_index = int(times.searchsorted(time))
    if is_position and time_index != index:
        raise InvalidArgumentError(
            f"{index} can be a year or the index of a step. Pass the year as a string: '{index}'."
        )
    return time_index


def find_slice_bound(bound: Any, times: pd.Index, options: ReadOptions) -> int:
    """Like `find_step_index`, but an integer is an index, unless it can only be a table's year."""
    if not pd.api.types.is_integer(bound):
        return find_step_index(bound, times, options)
    if bound > len(times) and _has_year_labels(times, options):
        return find_step_index(bound, times, options)
    return max(int(bound) + (len(times) if bound < 0 else 0), 0)


def _has_year_labels(times: pd.Index, options: ReadOptions) -> bool:
    roles = [infer_time_role(name) for name in options.inferred.time]
    return roles == ["year"] and not isinstance(times, pd.DatetimeIndex)


def parse_time_argument(value: Any, times: pd.Index, options: ReadOptions) -> Any:
    """Convert `value` to the type and the zone of `times`, which were read with `options`."""
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, str) and isinstance(times, pd.DatetimeIndex):
        value = _parse_text(value.strip(), options)
    return time_grid.parse_time(value, times)


def _parse_text(text: str, options: ReadOptions) -> pd.Timestamp:
    if options.time_format:
        with contextlib.suppress(ValueError):
            return pd.to_datetime(text, format=options.time_format)
    if _ISO_PREFIX.match(text):
        with contextlib.suppress(ValueError):
            return pd.Timestamp(text)
    table_format = options.inferred.time_format
    dayfirst = options.dayfirst
    if dayfirst is None and table_format:
        dayfirst = DateFormat(table_format).dayfirst
    if dayfirst is None and (match := re.match(r"%([dm])\W*%[dm]", options.time_format or "")):
        dayfirst = match[1] == "d"
    try:
        parsed = parse_timestamps(pd.Index([text]), DateHints("", dayfirst, table_format))
    except AmbiguousFormatError:
        raise InvalidArgumentError(f"The time {text!r} is ambiguous. {_ISO_ADVICE}") from None
    if not isinstance(parsed.values, pd.DatetimeIndex) or parsed.values.hasnans:
        raise InvalidArgumentError(f"Cannot read {text!r} as a time. {_ISO_ADVICE}")
    time = parsed.values[0]
    return time.tz_localize("UTC") if parsed.format == UNIX_TIME_FORMAT else time

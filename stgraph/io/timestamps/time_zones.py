"""Conversion between local times, UTC offsets and time zones."""

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from stgraph.exceptions import AmbiguousFormatError, InvalidArgumentError
from stgraph.io.tables.cells import split_words
from stgraph.io.tables.inferred_format import InferredFormat

UNIX_TIME_FORMAT = "Unix time"  # Model files store this name.

# Many zones have identical transitions. These are tried first, so that the result is well known.
_PREFERRED_ZONES = (
    "Europe/London",
    "Europe/Berlin",
    "Europe/Athens",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "Australia/Sydney",
    "Pacific/Auckland",
)
_ZONE_SAMPLE_SIZE = 200  # Timestamps at which a candidate zone is checked, besides the transitions.


def parse_zone(tz: str) -> datetime.tzinfo:
    """Convert the `tz` option to a time zone."""
    try:
        return pd.Timestamp(0, tz=tz).tz
    except (KeyError, ValueError):
        raise InvalidArgumentError(
            f"Unknown time zone tz={tz!r}. Pass an IANA name, such as 'Europe/London'."
        ) from None


def get_zone_name(times: pd.Index) -> str | None:
    """Return the time zone of `times` in the form that `parse_zone` accepts, or `None`."""
    zone = getattr(times, "tz", None)
    return None if zone is None else format_zone(zone)


def format_zone(zone: datetime.tzinfo) -> str:
    """Return the IANA name of `zone`, or its fixed offset, whose own name may be any label."""
    offset = zone.utcoffset(None)
    if offset is not None and not isinstance(zone, zoneinfo.ZoneInfo):
        zone = datetime.timezone(offset)
    return pa.timestamp("us", zone).tz


def normalize_zone(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Replace a time zone that has no name to save, such as `tzlocal()`, by an equivalent one."""
    if times.tz is None or times.isna().all():
        return times
    utc_offsets = get_utc_offsets(times)
    with contextlib.suppress(ValueError):
        named_times = times.tz_convert(parse_zone(format_zone(times.tz)))
        if get_utc_offsets(named_times).equals(utc_offsets):
            return named_times
    return localize_by_offsets(times.tz_localize(None).to_numpy(), utc_offsets.to_numpy())


def mark_implicit_utc(times: pd.Index, table_format: InferredFormat) -> pd.Index:
    """Attach UTC to naive `times` that are Unix times, or whose column is named after UTC."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None:
        return times
    is_named_utc = any(
        {"utc", "gmt"} & set(split_words(name)) and not re.search(r"[-+]\s*\d", name)
        for name in table_format.time
    )
    is_implicit_utc = is_named_utc or table_format.time_format == UNIX_TIME_FORMAT
    return times.tz_localize("UTC") if is_implicit_utc else times


def is_utc(times: pd.Index) -> bool:
    """Return whether the time zone of `times` is UTC."""
    return get_zone_name(times) in ("UTC", "Etc/UTC", "+00:00")


def get_utc_offsets(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    """Return the UTC offset of each timestamp."""
    return times.tz_localize(None) - times.tz_convert(None)


def localize_by_offsets(local_times: np.ndarray, utc_offsets: np.ndarray) -> pd.DatetimeIndex:
    """Convert local times with UTC offsets to a time zone that has the same offsets.

    If no zone matches, the result is in UTC. Daily data with several offsets stays naive.
    """
    times = pd.DatetimeIndex(local_times - utc_offsets).tz_localize("UTC")
    is_valid = ~np.isnat(local_times)
    unique_offsets = pd.unique(utc_offsets[is_valid])
    if len(unique_offsets) == 1:
        return times.tz_convert(datetime.timezone(pd.Timedelta(unique_offsets[0]).to_pytimedelta()))
    valid_times = local_times[is_valid]
    if len(pd.unique(valid_times - valid_times.astype("M8[D]"))) == 1:
        return pd.DatetimeIndex(local_times)

    # A zone must match on both sides of each transition, and at evenly spaced timestamps.
    order = np.flatnonzero(is_valid)[np.argsort(valid_times - utc_offsets[is_valid], kind="stable")]
    transitions = np.flatnonzero(np.diff(utc_offsets[order]))
    evenly_spaced = np.linspace(0, len(order) - 1, _ZONE_SAMPLE_SIZE, dtype=int)
    sample_indices = order[np.r_[transitions, transitions + 1, evenly_spaced]]
    for zone in _iter_zone_names():
        zone_offsets = get_utc_offsets(times[sample_indices].tz_convert(zone))
        if (zone_offsets == utc_offsets[sample_indices]).all():
            return times.tz_convert(zone)
    return times


def _iter_zone_names() -> Iterator[str]:
    yield from _PREFERRED_ZONES
    yield from sorted(name for name in zoneinfo.available_timezones() if "/" in name)


def localize_timestamp(time: pd.Timestamp, tz: str) -> pd.Timestamp:
    """Localize or convert one timestamp to `tz`, by the rules of `localize_rows`."""
    codes = np.zeros(1, int)
    _, times = localize_rows(codes, pd.DatetimeIndex([time]), tz, sensor_codes=codes)
    return times[0]


def localize_labels(
    labels: pd.DatetimeIndex, tz: str, is_end: bool
) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """Return the earlier and the later instant of each local time, or NaT if `tz` skips it.

    With `is_end`, a label is on the clock of the interval that ends at it. Hour-ending labels thus
    omit 03:00 where the clock skips from 02:00 to 03:00.
    """
    has_only_dates = (labels == labels.normalize()).all()
    shift = np.timedelta64(int(is_end and not has_only_dates), "us")
    earlier_times, later_times = (
        (labels - shift).tz_localize(
            parse_zone(tz),
            ambiguous=np.full(len(labels), is_dst),
            nonexistent="shift_forward" if has_only_dates else "NaT",
        )
        for is_dst in (True, False)
    )
    return earlier_times + shift, later_times + shift


def localize_rows(
    codes: np.ndarray,
    unique_times: pd.DatetimeIndex,
    tz: str,
    sensor_codes: np.ndarray,
    is_end: bool = False,
) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """Localize or convert the timestamps of a table to `tz`.

    Where a local time is ambiguous, the first row of each sensor gets the earlier instant.

    Args:
        codes: The index of each row in `unique_times`.
        unique_times: The unique timestamps.
        tz: The name of the time zone.
        sensor_codes: The sensor index of each row.
        is_end: As in `localize_labels`.

    Returns:
        The new `codes` and `unique_times`.
    """
    if unique_times.tz is not None:
        return codes, unique_times.tz_convert(parse_zone(tz))
    earlier_times, later_times = localize_labels(unique_times, tz, is_end)
    if earlier_times.hasnans:
        raise AmbiguousFormatError(
            f"The local time {unique_times[earlier_times.isna()][0]} does not exist in tz={tz!r}, "
            "because daylight saving time starts then. If the table ignores daylight saving "
            "time, read it without tz=."
        )

    ambiguous_rows = np.flatnonzero((earlier_times != later_times)[codes])
    is_descending = unique_times[codes[0]] > unique_times[codes[-1]]
    if is_descending:
        ambiguous_rows = ambiguous_rows[::-1]
    keys = pd.DataFrame({"time": codes[ambiguous_rows], "sensor": sensor_codes[ambiguous_rows]})
    repeated_rows = ambiguous_rows[keys.duplicated()]
    repeated_codes = np.unique(codes[repeated_rows])
    codes = codes.copy()
    codes[repeated_rows] = len(unique_times) + np.searchsorted(repeated_codes, codes[repeated_rows])
    return codes, earlier_times.append(later_times[repeated_codes])

"""Arithmetic on a regular time grid.

A frequency is a pandas offset for timestamps, or an integer stride for step numbers. Durations are
integers in microseconds.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.exceptions import InvalidArgumentError, SizeLimitError

type Freq = pd.DateOffset | int

MAX_ELEMENTS = 2_000_000_000
MAX_STEPS = 50_000_000

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# A model file stores only the frequency string, which omits the hours or days that these exclude.
_CUSTOM_CALENDAR_OFFSETS = (
    pd.offsets.BusinessHour,
    pd.offsets.CustomBusinessDay,
    pd.offsets.CustomBusinessMonthBegin,
    pd.offsets.CustomBusinessMonthEnd,
)


def parse_freq(freq: Any) -> Freq:
    """Convert a `freq` argument to a positive pandas offset or integer stride.

    A period is labeled by its start, so `"W"` is anchored to Monday and runs to Sunday.
    """
    if isinstance(freq, int | np.integer) and freq > 0:
        return int(freq)
    if isinstance(freq, str) and re.fullmatch(r"\d*W", freq):
        freq = f"{freq}-MON"
    try:
        offset = to_offset(freq)
    except (ValueError, TypeError):
        offset = None
    if isinstance(offset, _CUSTOM_CALENDAR_OFFSETS):
        raise InvalidArgumentError(
            f"freq={freq!r} uses a custom calendar, which Signal does not support. Omit freq=; "
            "the hours or days without a row then become missing values."
        )
    if offset is None or offset.n <= 0 or not to_microseconds(offset):
        raise InvalidArgumentError(
            f"freq={freq!r} is not a valid frequency. Examples: '5min', 'h', 'D', 'B', 'W', 'MS'."
        )
    return offset


def format_freq(freq: Freq) -> str | int:
    """Return `freq` in the form that `parse_freq` accepts."""
    return freq if isinstance(freq, int) else freq.freqstr


def to_microseconds(freq: Freq) -> int:
    """Return the nominal duration of one step, or 0 for an integer stride."""
    if isinstance(freq, int):
        return 0
    if isinstance(freq, pd.offsets.Tick):
        return freq.nanos // 1000
    if isinstance(freq, pd.offsets.BusinessDay):
        return DAY * freq.n
    # The mean over twelve steps does not depend on the length of any single month.
    start = pd.Timestamp("2001-01-01") + freq
    return DAY * round((start + 12 * freq - start).days / 12)


def get_step_length(freq: Freq) -> int:
    """Return the duration of one step, or the stride, to compare frequencies of the same type."""
    return freq if isinstance(freq, int) else to_microseconds(freq)


def is_labeled_by_end(freq: Freq) -> bool:
    """Return whether a timestamp labels the end of its period, as with `freq="ME"`."""
    return not isinstance(freq, int) and freq.rule_code.lstrip("B").startswith(("ME", "QE", "YE"))


def to_local_microseconds(times: pd.Index) -> np.ndarray:
    """Return the local times as microseconds since the epoch."""
    return times.tz_localize(None).as_unit("us").to_numpy().view("i8")


def to_ticks(times: pd.Index) -> np.ndarray:
    """Return instants as microseconds since the epoch, or step numbers as they are."""
    if isinstance(times, pd.DatetimeIndex):
        return times.to_numpy("M8[us]").view("i8")
    return times.to_numpy("i8")


def make_time_index(start: Any, step_count: int, freq: Freq) -> pd.Index:
    """Return `step_count` timestamps or step numbers from `start`.

    A `DatetimeIndex` is returned without its `freq` attribute. An index with daily steps in a time
    zone cannot always carry one, so no caller may depend on it.
    """
    if isinstance(freq, int):
        return pd.RangeIndex(start, start + step_count * freq, freq, name="time")
    if to_microseconds(freq) < DAY or start.tz is None:
        times = pd.date_range(start, periods=step_count, freq=freq, name="time", unit="us")
        return pd.DatetimeIndex(times, freq=None)
    return localize_times(make_time_index(start.tz_localize(None), step_count, freq), start.tz)


def shift_times(times: Any, step_count: int, freq: Freq) -> Any:
    """Shift a timestamp or an index by `step_count` steps.

    Steps of a day or longer preserve the local time of day. Unlike `times + freq`, this does not
    raise where the result is a nonexistent or ambiguous local time.
    """
    if to_microseconds(freq) < DAY or times.tz is None:
        return times + step_count * freq
    return localize_times(times.tz_localize(None) + step_count * freq, times.tz)


def localize_times(local_times: Any, tz: Any) -> Any:
    """Attach `tz`. Where it skips or repeats midnight, a day starts at its earliest instant."""
    return local_times.tz_localize(tz, ambiguous=True, nonexistent="shift_forward")


def extend_times(times: pd.Index, step_count: int, freq: Freq) -> pd.Index:
    """Return `times` followed by the next `step_count` steps."""
    if step_count <= 0:
        return times
    return times.append(make_time_index(times[-1], step_count + 1, freq)[1:])


def parse_time(value: Any, times: pd.Index) -> Any:
    """Convert an argument to a timestamp in the time zone of `times`, or to a step number."""
    if not isinstance(times, pd.DatetimeIndex):
        if isinstance(value, str) and value.isdigit():
            return int(value)
        raise InvalidArgumentError(
            f"Cannot locate {value!r}: the signal is indexed by step numbers. Pass an integer."
        )
    if isinstance(value, float):
        raise InvalidArgumentError(f"Expected a timestamp or an integer step, got {value}.")
    time = pd.Timestamp(value)
    if None in (time.tz, times.tz):
        return localize_times(time, times.tz)
    return time.tz_convert(times.tz)


def find_preceding_indices(sorted_times: pd.Index, times: pd.Index) -> np.ndarray:
    """For each of `times`, return the index of the last of `sorted_times` not after it, or -1.

    If only one argument has a time zone, both are compared as local times.
    """
    if not isinstance(times, pd.DatetimeIndex):
        return np.searchsorted(sorted_times, times, side="right") - 1
    if sorted_times.tz is not None and times.tz is not None:
        sorted_times = sorted_times.tz_convert("UTC")
        times = times.tz_convert("UTC")
    sorted_microseconds = to_local_microseconds(sorted_times)
    return np.searchsorted(sorted_microseconds, to_local_microseconds(times), side="right") - 1


def count_steps_until(times: pd.Index, end: Any) -> int:
    """Count the `times` up to and including `end`, a timestamp or a step number."""
    if isinstance(times, pd.DatetimeIndex):
        end = parse_time(end, times)
    return int(times.searchsorted(end, side="right"))


def is_within_hours(times: pd.Index, hours: tuple[float, float]) -> np.ndarray:
    """Return a mask of the local times in `[hours[0], hours[1])`; `(22, 6)` spans midnight."""
    if not isinstance(times, pd.DatetimeIndex) or np.shape(hours) != (2,):
        raise InvalidArgumentError(
            f"hours={hours!r} must be a pair such as (4, 21), and requires a signal with "
            "timestamps."
        )
    start_hour, end_hour = hours
    hour_of_day = to_local_microseconds(times) % DAY / HOUR
    after_start = hour_of_day >= start_hour
    before_end = hour_of_day < end_hour
    return after_start & before_end if start_hour < end_hour else after_start | before_end


def check_step_count(step_count: int) -> None:
    """Raise `SizeLimitError` if `step_count` exceeds `MAX_STEPS`."""
    if step_count > MAX_STEPS:
        raise SizeLimitError(
            f"{step_count:,} steps are past the limit of {MAX_STEPS:,}. Use a shorter time range "
            "or a longer step."
        )


def check_element_count(element_count: int, description: str) -> None:
    """Raise `SizeLimitError` above `MAX_ELEMENTS`; `description` is the message's plural subject."""
    if element_count > MAX_ELEMENTS:
        raise SizeLimitError(
            f"{description} require {element_count:,} values, past the limit of {MAX_ELEMENTS:,}. "
            "Use a shorter time range, fewer sensors or a longer step."
        )

"""Hints for the summary: extremes that are common codes for a missing value, such as -1 or 999.9."""

import numpy as np

_DECIMAL_CODES = [99, 999, 9999, 99999, 999999, 99.9, 99.99, 999.9, 9999.9]
_LOGGER_CODES = [0, 1, 9, 200, 6999, 7999, 8888, 9998]
_INTEGER_LIMITS = [2**bits - offset for bits in (8, 15, 16, 31, 32) for offset in (0, 1)]
_CODES = np.array([*_DECIMAL_CODES, *_LOGGER_CODES, *_INTEGER_LIMITS], "f4")
_MIN_UNAMBIGUOUS_CODE = 999  # smaller codes are often valid readings
_MIN_READING_COUNT = 5


def find_fill_codes(readings: np.ndarray) -> list[np.float32]:
    """Return the minimum and the maximum of a series if they are codes apart from its other values."""
    readings = readings[~np.isnan(readings)]
    if len(readings) < _MIN_READING_COUNT:
        return []
    minimum = readings.min()
    maximum = readings.max()
    codes = [extreme for extreme in sorted({minimum, maximum}) if abs(extreme) in _CODES]
    interior = readings[(minimum < readings) & (readings < maximum)]
    if len(interior) < _MIN_READING_COUNT - 2:  # too few values to estimate a range
        return [code for code in codes if abs(code) >= _MIN_UNAMBIGUOUS_CODE]
    lower = float(interior.min())
    upper = float(interior.max())
    return [
        code
        for code in codes
        if code < 0 <= lower or max(lower - code, code - upper) > upper - lower > 0
    ]

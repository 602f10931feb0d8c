"""Vectorized extraction of regular expression groups."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def extract_groups(text: pd.Index, pattern: str) -> dict[str, pa.Array]:
    """Return the named groups of each string, empty where `pattern` does not match."""
    # Arrow's kernel is much faster than `Series.str.extract`.
    strings = pa.array(text, pa.large_string())
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    matches = pc.extract_regex(strings, pattern)
    return {
        field.name: group.fill_null("") for field, group in zip(matches.type, matches.flatten())
    }


def parse_integers(digits: pa.Array) -> np.ndarray:
    """Convert strings of digits to integers, and empty strings to -1."""
    return pc.if_else(pc.equal(digits, ""), "-1", digits).cast(pa.int64()).to_numpy()

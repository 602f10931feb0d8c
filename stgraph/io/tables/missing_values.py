"""The strings that mark a missing value."""

from collections.abc import Iterable

from stgraph.utils.identifiers import normalize_id

# These are passed to the CSV parser, so that a column that contains them is still parsed as floats.
COMMON_MISSING_MARKERS = ("", "NA", "N/A", "NaN", "nan", "null", "NULL", "-")
_WORD_MARKERS = ("n.a.", "n.a", "#n/a", "#na", "<na>", "-nan", "nat", "(null)", "nil", "missing")
_SYMBOL_MARKERS = ("--", "---", "–", "—", ".", "..", "...", "?", ":", "\\n")
NONE_MARKER = "none"  # missing in a numeric column, but a category in a text column
MISSING_MARKERS = frozenset(
    marker.lower()
    for marker in (*COMMON_MISSING_MARKERS, *_WORD_MARKERS, *_SYMBOL_MARKERS, NONE_MARKER)
)


def collect_missing_markers(missing_value: Iterable[float | str]) -> set[str]:
    """Return `MISSING_MARKERS` and the strings in `missing_value`, in lowercase."""
    custom_markers = [marker for marker in missing_value if isinstance(marker, str)]
    return {*MISSING_MARKERS, *(normalize_id(marker).lower() for marker in custom_markers)}

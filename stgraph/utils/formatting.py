"""Formatting of lists for error messages."""

from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 6) -> str:
    """Quote and join the first `max_count` names, as in `'a', 'b' and 3 more`."""
    return _join_truncated([repr(str(name)) for name in names], max_count)


def format_row_numbers(row_numbers: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` row numbers, as in `row 3` or `rows 3, 4 and 2 more`."""
    texts = [str(number) for number in row_numbers]
    noun = "rows" if len(texts) > 1 else "row"
    return f"{noun} {_join_truncated(texts, max_count)}"


def _join_truncated(texts: list[str], max_count: int) -> str:
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix

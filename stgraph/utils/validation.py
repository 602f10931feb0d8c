"""Validation and normalization of arguments."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

from stgraph.exceptions import InvalidArgumentError
from stgraph.utils.formatting import format_names

_MAX_LISTED_CHOICES = 30


def make_unknown_name_error(
    parameter: str, value: object, choices: Iterable[object]
) -> InvalidArgumentError:
    """Return the error for a `value` that is not in `choices`, with the closest match."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(str(value).lower(), names, n=1, cutoff=0.5)
    suggestion = f" Did you mean {names[matches[0]]!r}?" if matches else ""
    valid_names = format_names(names.values(), _MAX_LISTED_CHOICES) or "none"
    return InvalidArgumentError(
        f"Unknown {parameter} {value!r}.{suggestion} Valid values: {valid_names}."
    )


def check_choice(parameter: str, value: object, choices: Collection[Any]) -> None:
    """Raise `InvalidArgumentError` unless `value` is in `choices`."""
    if value not in choices:
        named_choices = (choice for choice in choices if choice is not None)
        raise make_unknown_name_error(parameter, value, named_choices)


def check_positive_int(parameter: str, value: Any) -> int:
    """Return `value` as an `int`, or raise `InvalidArgumentError` unless it is at least 1."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InvalidArgumentError(f"{parameter} must be an integer of at least 1, got {value!r}.")
    return int(value)


def to_list(value: Any) -> list[Any]:
    """Convert `None` to an empty list, a scalar to a list of one, and an iterable to a list."""
    if value is None:
        return []
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [value]
    return list(value)

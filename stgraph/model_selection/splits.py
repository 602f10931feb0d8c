"""Rolling-origin cross-validation splits."""

from typing import Any, NamedTuple

import numpy as np

from stgraph.data.signal import Signal
from stgraph.exceptions import InsufficientDataError
from stgraph.utils.validation import check_positive_int


class Fold(NamedTuple):
    """A model is fitted on the steps before `start`, and scored on those from there to `stop`.

    Attributes:
        fit_stop: Replaces `start` as the end of the fitted steps, to score a fit's validation span.
    """

    number: int
    start: int
    stop: int
    stride: int
    fit_stop: int | None = None


def make_rolling_folds(
    signal: Signal, test: Any, fold_count: int, max_horizon: int, stride: int
) -> list[Fold]:
    """Divide the origins of the test span into `fold_count` consecutive groups."""
    split = find_split(signal, "test", test, max_horizon)
    starts = np.arange(split, len(signal) - max_horizon + 1, check_positive_int("stride", stride))
    if check_positive_int("folds", fold_count) > len(starts):
        raise InsufficientDataError(
            f"test={test} has {len(starts)} origins, too few for folds={fold_count}."
        )
    return [
        Fold(number, int(group[0]), int(group[-1]) + max_horizon, stride)
        for number, group in enumerate(np.array_split(starts, fold_count), start=1)
    ]


def find_split(signal: Signal, parameter: str, value: Any, max_horizon: int) -> int:
    """Return the first scored step. `value` is a fraction or a count at the end, or a time."""
    if isinstance(value, float):
        split = int(len(signal) * (1 - value))
    else:
        split = signal.step_of(-value if isinstance(value, int | np.integer) else value)
    if not 0 < split <= len(signal) - max_horizon:
        raise InsufficientDataError(
            f"{parameter}={value} must leave steps to fit on, and {max_horizon} to score, of "
            f"{len(signal)}."
        )
    return split

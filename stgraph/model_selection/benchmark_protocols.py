"""The window splits of the traffic forecasting literature, and the scores published under them."""

import dataclasses
import importlib.resources
import numbers
from collections.abc import Sequence

import pandas as pd

from stgraph.exceptions import InsufficientDataError, InvalidArgumentError
from stgraph.model_selection.splits import Fold

PUBLISHED_SOURCE = "XDZhelheim/Torch-MTS, commit 2db4de3"


@dataclasses.dataclass(frozen=True)
class BenchmarkProtocol:
    """How the windows of a dataset are split, and which of them are scored.

    Attributes:
        fractions: The fractions of the windows for training and for validation. The rest is the test.
        window: The input steps of a window.
        steps: The steps ahead to forecast.
        stride: The steps between scored windows.
        shape: The steps and the sensors of the dataset for which scores are published.
        absent_step_count: The training steps without a row in the source. The split counts rows.
    """

    fractions: Sequence[float] = (0.7, 0.1)
    window: int = 12
    steps: tuple[int, ...] = tuple(range(1, 13))
    stride: int = 1
    shape: tuple[int, int] | None = None
    absent_step_count: int = 0

    def __post_init__(self) -> None:
        fractions = self.fractions
        is_pair = len(fractions) == 2 and all(isinstance(x, numbers.Real) for x in fractions)
        if not (is_pair and min(fractions) > 0 and sum(fractions) < 1):
            raise InvalidArgumentError(
                "fractions must be the positive fractions for training and for validation, with a "
                f"sum below 1, such as (0.7, 0.1), got {fractions!r}."
            )

    @property
    def reported_steps(self) -> tuple[int, ...]:
        """The steps at a quarter, at half and at the end of the horizon, such as 3, 6 and 12."""
        indices = {max(len(self.steps) // divisor - 1, 0) for divisor in (4, 2, 1)}
        return tuple(self.steps[index] for index in sorted(indices))

    def split_windows(self, step_count: int) -> dict[str, Fold]:
        """Return the folds `"validation"` and `"test"`. Both fit on the steps before the test's."""
        max_horizon = self.steps[-1]
        window_count = step_count - self.absent_step_count - self.window - max_horizon + 1
        training_count, validation_count = (round(window_count * x) for x in self.fractions)
        test_count = window_count - training_count - validation_count
        if min(training_count, validation_count) < max_horizon or test_count < 1:
            raise InsufficientDataError(
                f"The {step_count} steps hold {max(window_count, 0)} windows, too few for "
                f"fractions={self.fractions}: training and validation each need {max_horizon}."
            )
        test_start = step_count - max_horizon + 1 - test_count
        validation_start = test_start - validation_count
        validation_stop = test_start + max_horizon - 1
        return {
            "validation": Fold(1, validation_start, validation_stop, self.stride, test_start),
            "test": Fold(1, test_start, step_count, self.stride),
        }


PROTOCOLS = {
    "metr-la": BenchmarkProtocol((0.7, 0.1), shape=(34_272, 207)),
    "pems-bay": BenchmarkProtocol((0.7, 0.1), shape=(52_128, 325), absent_step_count=12),
    "pems03": BenchmarkProtocol((0.6, 0.2), shape=(26_208, 358)),
    "pems04": BenchmarkProtocol((0.6, 0.2), shape=(16_992, 307)),
    "pems07": BenchmarkProtocol((0.6, 0.2), shape=(28_224, 883)),
    "pems08": BenchmarkProtocol((0.6, 0.2), shape=(17_856, 170)),
}


def read_published_scores(dataset: str) -> pd.DataFrame:
    """Return the test scores of the published models under `PROTOCOLS[dataset]`, the best first."""
    with importlib.resources.files(__package__).joinpath("published.csv").open("rb") as file:
        table = pd.read_csv(file)
    table = table[table.dataset == dataset].sort_values("mae")
    index = pd.Index(table.model + " (published)", name="model")
    table = table.assign(source=f"{PUBLISHED_SOURCE}: " + table.log).set_axis(index)
    return table.drop(columns=["dataset", "model", "log"])

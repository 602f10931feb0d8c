"""The restriction of several models' scores to the same targets."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from stgraph.data.signal import Signal
from stgraph.forecasting.forecaster import Forecaster
from stgraph.forecasting.inference.forecast_batch import ForecastBatch
from stgraph.forecasting.inference.prediction import iter_forecasts
from stgraph.forecasting.inference.prediction_input import prepare_input, select_origins
from stgraph.model_selection.splits import Fold


@dataclasses.dataclass
class ExcludedTargets:
    """The observed targets that are not scored, because a model had no data to forecast them.

    They depend on the model: one with a short `lookback` may miss the first readings of a sensor.

    Attributes:
        masks: For each origin that has any, `[step, sensor of the signal, variable]`.
    """

    masks: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_union(cls, items: Iterable[Self]) -> Self:
        """Return the targets that any of `items` excludes."""
        union = cls()
        for item in items:
            for origin, mask in item.masks.items():
                union.add_mask(origin, mask)
        return union

    def __len__(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks.values())

    def add_mask(self, origin: int, mask: np.ndarray) -> None:
        """Also exclude the targets of `origin` at which `mask` is true."""
        self.masks[origin] = mask | self.masks.get(origin, False)


def iter_fold_forecasts(
    model: Forecaster, signal: Signal, fold: Fold, levels: list[float], excluded: ExcludedTargets
) -> Iterator[ForecastBatch]:
    """Yield the forecasts of `fold`, with NaN for the actual values of `excluded`.

    The targets that `model` does not support are first added to `excluded`.
    """
    data = prepare_input(model._model, signal[: fold.stop])
    columns = data.target_columns
    for batch in iter_forecasts(data, select_origins(data, fold.start, fold.stride), levels):
        unsupported_mask = ~batch.supported_mask & ~np.isnan(batch.actual)
        for index in np.flatnonzero(unsupported_mask.any((1, 2, 3))):
            mask = np.zeros((len(batch.labels.steps), *data.signal.values.shape[1:]), bool)
            mask[:, columns] = unsupported_mask[index]
            excluded.add_mask(int(batch.origins[index]), mask)
        for actual, origin in zip(batch.actual, batch.origins.tolist()):
            if origin in excluded.masks:
                actual[excluded.masks[origin][:, columns]] = np.nan
        yield batch

"""The relation between a fitted model and the signal that continues its fit."""

import dataclasses
import math
from typing import Self

from stgraph.data.signal import Signal
from stgraph.data.windows.window import Layout
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.model.data_record import DataRecord
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.time_bins import to_ticks

_MAX_LR_FACTOR = 0.5  # the parameters start near their optimum
# Of all steps. A default update takes this fraction of a fit's budget.
_FULL_LR_NEW_FRACTION = 1 / 8


@dataclasses.dataclass(frozen=True)
class WarmStart:
    """A model from which a fit starts. The fit keeps its window sizes and its interval network.

    Attributes:
        model: The earlier model.
        new_step_count: The steps of the signal after those that the model has learned.
        omitted_step_count: The learned steps that the signal lacks. It is 0 for a model without
            trained parameters, which is solved from the signal alone.
        signal_fraction: The signal's fraction of all steps that the new model will have learned.
    """

    model: ForecastModel
    new_step_count: int
    omitted_step_count: int
    signal_fraction: float

    @classmethod
    def from_model(cls, model: ForecastModel, signal: Signal) -> Self:
        """Compare the steps that `model` has learned with those of `signal`."""
        overlap_step_count = count_learned_steps(model, signal)
        omitted_step_count = 0
        if model.is_trainable:
            first_tick = to_ticks(signal.times[:1])[0]
            # The spans exclude long gaps, but their nominal length includes days off.
            omitted_step_count = min(
                get_data_record(model).count_steps_before(first_tick, signal.freq),
                max(model.learned_step_count - overlap_step_count, 0),
            )
        signal_fraction = len(signal) / (len(signal) + omitted_step_count)
        return cls(model, len(signal) - overlap_step_count, omitted_step_count, signal_fraction)

    def compute_lr_factor(self, options: FitOptions, layout: Layout) -> float:
        """Return the factor of the preset's learning rate.

        It is proportional to the new data, because frequent updates at the full rate would overfit
        the old data. New sensors and a long requested budget get the full rate.
        """
        step_count = self.model.learned_step_count + self.new_step_count
        factor = self.new_step_count / step_count / _FULL_LR_NEW_FRACTION
        if options.has_stopping_rule:
            requested_steps = options.max_steps or math.inf
            factor = max(factor, requested_steps / max(self.model.optimizer_step_count, 1))
        if layout.nodes > self.model.layout.nodes:
            factor = 1
        # A short signal must not undo what a long one has taught.
        return _MAX_LR_FACTOR * min(factor, 1) * self.signal_fraction**0.5


def get_data_record(model: ForecastModel) -> DataRecord:
    """Return the record of `model`, or if it has none, the span that its schema implies."""
    schema = model.schema
    return model.data_record or DataRecord.from_step_count(
        schema.times, schema.freq, model.learned_step_count
    )


def count_learned_steps(model: ForecastModel, signal: Signal) -> int:
    """Count the steps of `signal` up to the last reading that `model` has learned.

    If `signal` ends in a long gap of the learned data, the readings after the gap had wrong dates,
    and do not count.
    """
    ticks = to_ticks(signal.times)
    return int(ticks.searchsorted(get_data_record(model).find_span_end(ticks[-1]), "right"))


def extend_layout(layout: Layout, new_layout: Layout) -> Layout:
    """Give `layout` the nodes of `new_layout`, and the periods and years that only it has."""
    has_more_periods = set(layout.periods) < set(new_layout.periods)
    return dataclasses.replace(
        layout,
        nodes=new_layout.nodes,
        years=max(layout.years, new_layout.years),
        periods=new_layout.periods if has_more_periods else layout.periods,
    )

"""Baselines that need no training loop."""

from typing import Any

import torch
from torch import Tensor, nn

from stgraph.exceptions import InsufficientDataError
from stgraph.nn import Batch, History, Spec
from stgraph.utils.validation import check_positive_int


class Last(nn.Module):
    """Repeat the last reading.

    Args:
        spec: The sizes of the data.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> frame = pd.DataFrame({"a": np.arange(48.0)}, pd.date_range("2024-01-01", periods=48))
        >>> model = sg.Forecaster("last", horizon=2).fit(frame, validation=0, progress=False)
        >>> model.predict(frame).forecast.tolist()
        [47.0, 47.0]
    """

    def __init__(self, spec: Spec):
        super().__init__()
        self.spec = spec

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        return batch.x[:, -1:, :, : self.spec.out_channels].expand(-1, self.spec.horizon, -1, -1)


class Seasonal(nn.Module):
    """Repeat the last season.

    Args:
        spec: The sizes of the data.
        season: The length of the season in steps. By default, the natural period with the lowest
            error on the training data: a day or a week, or a year for weekly and monthly data.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> frame = pd.DataFrame({"a": np.arange(48.0)}, pd.date_range("2024-01-01", periods=48))
        >>> model = sg.Forecaster("seasonal", horizon=2, season=7)
        >>> model.fit(frame, validation=0, progress=False).predict(frame).forecast.tolist()
        [41.0, 42.0]
    """

    @staticmethod
    def choose_options(
        options: dict[str, Any], values: Tensor, periods: list[int], reach: int
    ) -> dict[str, Any]:
        """Choose `season` from `periods`, by the mean absolute error on the training `values`."""
        if options["season"] is not None:
            return options | {"season": check_positive_int("season", options["season"])}
        feasible_periods = [period for period in periods if period <= len(values)]
        if not feasible_periods:
            raise InsufficientDataError(
                f"A season of {periods[0]} steps is longer than the {len(values)} training "
                "steps. Pass a shorter season=."
            )

        def compute_error(period: int) -> float:
            return float((values[period:] - values[:-period]).abs().nanmean().nan_to_num(torch.inf))

        return options | {"season": min(feasible_periods, key=compute_error)}

    @staticmethod
    def steps_read(window: int, options: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and the maximum number of input steps."""
        return options["season"], options["season"]

    def __init__(self, spec: Spec, season: int | None = None):
        super().__init__()
        season = season or spec.window
        self.out_channels = spec.out_channels
        self.step_indices = [spec.window - season + (step - 1) % season for step in spec.ahead]

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        return batch.x[:, self.step_indices, :, : self.out_channels]


class HistoricalAverage(nn.Module):
    """Forecast the training mean for the time of the week.

    Where that has no reading, it falls back to the mean for the time of the day, then to that of
    the sensor, then to that of all sensors.

    Args:
        spec: The sizes of the data.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> frame = pd.DataFrame({"a": np.arange(49.0)}, pd.date_range("2024-01-01", periods=49))
        >>> model = sg.Forecaster("ha", horizon=2).fit(frame, validation=0, progress=False)
        >>> model.predict(frame).forecast.tolist()
        [21.0, 22.0]
    """

    table: Tensor

    def __init__(self, spec: Spec):
        super().__init__()
        self.window = spec.window
        shape = 7, spec.steps_per_day, spec.num_nodes, spec.out_channels
        self.register_buffer("table", torch.zeros(shape))

    def estimate(self, history: History) -> None:
        """Compute the means from `history`."""
        time_of_week = history.day_of_week * self.table.size(1) + history.time_of_day

        def sum_by_time(values: Tensor) -> Tensor:
            zeros = torch.zeros_like(self.table, dtype=torch.float64).flatten(0, 1)
            return zeros.index_add(0, time_of_week, values.double()).view_as(self.table)

        total = sum_by_time(history.values.nan_to_num())
        count = sum_by_time(history.values.isfinite())
        fallback = torch.zeros(())
        day_dim, time_dim, node_dim = range(3)
        for dims in (day_dim, time_dim, node_dim), (day_dim, time_dim), (day_dim,):
            pooled_count = count.sum(dims, keepdim=True)
            pooled_mean = total.sum(dims, keepdim=True) / pooled_count
            fallback = torch.where(pooled_count > 0, pooled_mean, fallback)
        self.table.copy_(torch.where(count > 0, total / count, fallback))

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        return self.table[batch.day_of_week[:, self.window :], batch.time_of_day[:, self.window :]]


class Linear(nn.Module):
    """Return zeros, so that the forecast is that of the pipeline: a regression on the window.

    Args:
        spec: The sizes of the data.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("linear", horizon=3).fit(signal, validation=0, progress=False)
        >>> len(model.predict(signal))
        12
    """

    def __init__(self, spec: Spec):
        super().__init__()
        self.output_shape = spec.horizon, spec.num_nodes, spec.out_channels

    def forward(self, batch: Batch) -> Tensor:
        """Return zeros, `[batch, horizon, node, target]`."""
        return batch.x.new_zeros(batch.x.size(0), *self.output_shape)

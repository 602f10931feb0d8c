"""The model that a fit produces, with the one forward path of training and inference."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.data.signal import Signal
from stgraph.data.windows.window import Layout, Window
from stgraph.data.windows.window_dataset import WindowDataset
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.model.data_record import DataRecord
from stgraph.forecasting.model.forecast_mask import ForecastMask
from stgraph.forecasting.model.graph_alignment import build_topology
from stgraph.forecasting.model.pipeline import ComposedChange, Pipeline
from stgraph.forecasting.model.schema import Schema
from stgraph.forecasting.model.strategies import Strategy
from stgraph.forecasting.uncertainty.interval_features import (
    IntervalFeatures,
    compute_interval_features,
)
from stgraph.forecasting.uncertainty.interval_model import IntervalModel
from stgraph.forecasting.uncertainty.residual_paths import (
    REFERENCE_LEVEL,
    ResidualPaths,
    list_bound_probabilities,
)
from stgraph.nn import Batch, Spec
from stgraph.nn.protocols import SupportsQuantiles
from stgraph.utils.identifiers import find_indices

_CPU_BATCH_ELEMENTS = 2**16  # windows × steps × nodes in one forward pass
_GPU_BATCH_FACTOR = 16
_MIN_BATCH_SIZE = 4  # each pass has a fixed cost
_MAX_BATCH_SIZE = 1024


class ForwardResult(NamedTuple):
    """The stages of a forward pass. Its tensors are `[batch, max_horizon, node, target]`.

    Attributes:
        window: The windows after the pipeline.
        change: The pipeline's map between data units and network units.
        output: The networks' output, in network units.
        unclipped_forecast: `output` in data units. The loss uses it, so that it has a gradient
            beyond the limits.
        forecast: `unclipped_forecast`, clipped to `lower_bound` and `config.bounds`.
    """

    window: Window
    change: ComposedChange
    output: Tensor
    unclipped_forecast: Tensor
    forecast: Tensor


class ForecastModel(nn.Module):
    """The pipeline, the strategy with its networks, and the interval model.

    Attributes:
        has_fixed_pipeline: Whether a subclass replaces the list of transforms, so that the model
            can neither take new sensors nor be a warm start.
        data_record: When the learned data had readings, and their recent means, for updates.
        target_indices: The index of each target sensor among the nodes.
        lower_bound: `[node, target]`, 0 for a series that was never negative, else minus infinity.
        residual_paths: Past residuals, for samples and totals.
        history: One row for each training epoch.
        learned_step_count: The time steps that the fit and all updates have covered.
        optimizer_step_count: The optimizer steps of the fit, which set an update's default budget.
    """

    has_fixed_pipeline = False
    data_record: DataRecord | None = None
    target_indices: Tensor
    lower_bound: Tensor

    def __init__(self, config: ModelConfig, schema: Schema, pipeline: Pipeline, spec: Spec):
        super().__init__()
        self.config = config
        self.schema = schema
        self.spec = spec
        self.pipeline = pipeline
        build_network = functools.partial(config.network_class, **config.network_options)
        self.strategy = Strategy(config.strategy, build_network, spec)
        self.interval_model = IntervalModel(self.layout)
        self.forecast_mask = ForecastMask(self.layout)
        target_indices = torch.from_numpy(find_indices(schema.targets, schema.nodes))
        self.register_buffer("target_indices", target_indices, persistent=False)
        self.register_buffer("lower_bound", torch.zeros(self.layout.shape))
        self.residual_paths: ResidualPaths | None = None
        self.history: list[dict[str, float]] = []
        self.learned_step_count = len(schema.times)
        self.optimizer_step_count = 0

    @property
    def layout(self) -> Layout:
        """The window sizes."""
        return self.pipeline.layout

    @property
    def device(self) -> torch.device:
        """The device of the parameters and buffers."""
        return self.target_indices.device

    @property
    def networks(self) -> list[nn.Module]:
        """The networks of the strategy."""
        return [submodel.network for submodel in self.strategy.submodels]

    @property
    def is_trainable(self) -> bool:
        """Whether it has parameters for gradient descent."""
        return any(parameter.requires_grad for parameter in self.parameters())

    @property
    def has_network_quantiles(self) -> bool:
        """Whether the bounds come from the network's `predict_quantiles`, without calibration."""
        is_declared = issubclass(self.config.network_class, SupportsQuantiles)
        return is_declared and self.config.strategy == "multi-output"

    @property
    def has_intervals(self) -> bool:
        """Whether `predict` accepts levels."""
        return self.has_network_quantiles or self.interval_model.is_calibrated

    @property
    def is_adaptive(self) -> bool:
        """Whether intervals follow recent errors, which lie beyond any `lookback`."""
        has_origins = self.residual_paths is not None and len(self.residual_paths.origins) > 0
        return has_origins and self.config.lookback is None and not self.has_network_quantiles

    def forward(
        self, window: Window, *, sample: bool = False, freeze_pipeline: bool = False
    ) -> ForwardResult:
        """Apply the pipeline, the networks and the inverse of the pipeline to `window`.

        Args:
            window: Windows from the dataset, in data units.
            sample: Draw from the networks' distributions.
            freeze_pipeline: Compute no gradients for the transforms' parameters.
        """
        transformed_window, change = self.transform_window(window, freeze_pipeline)
        output = self.strategy(transformed_window, sample=sample)
        unclipped_forecast = change.invert(output)
        forecast = self._clip_values(unclipped_forecast, window)
        return ForwardResult(transformed_window, change, output, unclipped_forecast, forecast)

    def transform_window(self, window: Window, freeze: bool) -> tuple[Window, ComposedChange]:
        """Apply the pipeline; with `freeze`, without gradients."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not freeze):
            return self.pipeline(window)

    @torch.no_grad()
    def predict(
        self,
        window: Any,
        levels: Sequence[float] = (),
        *,
        sample: bool = False,
        width_factors: Tensor | None = None,
    ) -> Tensor:
        """Return `[batch, step, target sensor, variable, column]` on the CPU.

        The columns are the forecast, and then the lower and the upper bound of each level.
        `width_factors`, `[batch, 1, target sensor, variable]`, scale the calibrated intervals.
        """
        if levels and self.has_network_quantiles:
            columns = self._predict_network_quantiles(window, list(levels))
        else:
            result = self(window, sample=sample)
            columns = [result.forecast]
            if levels:
                features = self.compute_interval_features(window, result)
                if width_factors is not None:
                    scale = features.scale.clone()
                    scale[:, :, self.target_indices] *= width_factors.to(scale.device)
                    features = features._replace(scale=scale)
                columns += self.interval_model(result.forecast, features, levels)
        values = self._clip_values(torch.stack(columns), window)
        values = values.masked_fill(self.forecast_mask(window), torch.nan).movedim(0, 4)
        return self.select_targets(values).cpu()

    def predict_reference_interval(self, window: Any) -> Tensor:
        """Predict with the bounds that scale `residual_paths`; without intervals, of zero width."""
        if self.has_intervals:
            return self.predict(window, [REFERENCE_LEVEL])
        return self.predict(window).expand(-1, -1, -1, -1, 3)

    def compute_interval_features(self, window: Window, result: ForwardResult) -> IntervalFeatures:
        """Return the interval model's input for `result`, which is `self(window)`."""
        mean_error = self.interval_model.mean_error
        return compute_interval_features(
            window, result.window, result.output, result.forecast, mean_error, self.layout
        )

    def get_target_limits(self, forecast: Tensor) -> tuple[Tensor, Tensor]:
        """Return the minimum and the maximum of a sample around one reference interval."""
        lower_bound = self.lower_bound[self.target_indices].cpu()
        return self._get_limits(lower_bound, negative_mask=forecast[..., 1] < 0)

    def select_targets(self, values: Tensor) -> Tensor:
        """Select the requested steps and target sensors of `[batch, max_horizon, node, ...]`."""
        return values.index_select(1, self.strategy.steps - 1).index_select(2, self.target_indices)

    def make_dataset(self, signal: Signal, columns: np.ndarray, origins: range) -> Any:
        """Return a dataset of the steps that `origins` read. Its indices count from its `start`."""
        span = range(max(origins[0] + 1 - self.layout.context, 0), origins[-1] + 1)
        topology = build_topology(self.schema, signal, span)
        dataset = WindowDataset(signal, columns, self.layout, span, topology, self.config.lookback)
        return dataset.to(self.device)

    def make_batch(self, window: Any) -> Batch:
        """Return the first network's input for windows from `make_dataset`."""
        return self.strategy.submodels[0].make_batch(self.pipeline(window)[0])

    def with_targets(self, targets: list[str]) -> Self:
        """Return a view that shares the parameters and forecasts only the nodes `targets`."""
        view = copy.copy(self)
        view.schema = dataclasses.replace(self.schema, targets=targets)
        indices = torch.from_numpy(find_indices(targets, self.schema.nodes)).to(self.device)
        view._buffers = self._buffers | {"target_indices": indices}
        view.residual_paths = self.select_residual_paths(targets)
        return view

    def select_residual_paths(self, sensors: list[str]) -> ResidualPaths | None:
        """Return the stored residual paths for `sensors`, which may include unseen ones."""
        if self.residual_paths is None:
            return None
        return self.residual_paths.select_sensors(self.schema.targets, sensors)

    def _predict_network_quantiles(self, window: Window, levels: list[float]) -> list[Tensor]:
        """The median is the forecast, and a quantile that crosses it is clipped to it."""
        transformed_window, change = self.pipeline(window)
        submodel = self.strategy.submodels[0]
        batch = submodel.make_batch(transformed_window)
        quantiles = submodel.network.predict_quantiles(batch, list_bound_probabilities(levels))
        median, *bounds = map(change.invert, self.strategy.pad_to_horizon(quantiles).unbind(4))
        columns = [median]
        for lower, upper in zip(bounds[::2], bounds[1::2]):
            columns += [lower.minimum(median), upper.maximum(median)]
        return columns

    def _clip_values(self, values: Tensor, window: Window) -> Tensor:
        negative_mask = (window.readings < 0).any(1, keepdim=True)
        return values.clamp(*self._get_limits(self.lower_bound, negative_mask))

    def _get_limits(self, lower_bound: Tensor, negative_mask: Tensor) -> tuple[Tensor, Tensor]:
        """`config.bounds` replaces `lower_bound`, which does not hold for series that turn negative."""
        minimum, maximum = self.config.bounds
        lower = lower_bound.masked_fill(negative_mask, -torch.inf)
        if minimum is not None:
            lower = torch.full_like(lower, minimum)
        return lower, torch.full_like(lower, torch.inf if maximum is None else maximum)


def split_origins(origins: Tensor, layout: Layout) -> Sequence[Tensor]:
    """Split `origins` into batches that suit a forward pass without gradients."""
    if not len(origins):
        return ()
    budget = _CPU_BATCH_ELEMENTS * (_GPU_BATCH_FACTOR if origins.is_cuda else 1)
    window_elements = layout.nodes * max(layout.window, layout.reach, layout.context // 2, 8)
    min_batch_size = min(_MIN_BATCH_SIZE, 8 * budget // window_elements)
    batch_size = max(1, budget // window_elements, min_batch_size)
    return origins.split(min(batch_size, _MAX_BATCH_SIZE))

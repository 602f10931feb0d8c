"""Stage 4 of a fit: the training loss and the validation error, around `ForecastModel.forward`."""

import torch
from torch import Tensor, nn

from stgraph.data.windows.memmap_dataset import AnyWindowDataset
from stgraph.data.windows.window import Window
from stgraph.exceptions import UnsupportedOperationError
from stgraph.forecasting.config.training_config import UNSAVED_LOSS, TrainingConfig
from stgraph.forecasting.fitting.augmentation import (
    NodeSampler,
    make_history_dropout,
    make_node_sampler,
)
from stgraph.forecasting.fitting.planning import FitPlan
from stgraph.forecasting.model.forecast_model import ForecastModel, split_origins
from stgraph.forecasting.model.pipeline import ComposedChange
from stgraph.nn import masked_mean
from stgraph.nn.losses import ELEMENTWISE_LOSSES
from stgraph.utils.distributed import all_reduce_sum, get_local_shard
from stgraph.utils.type_aliases import LossFunction

_BASELINE_LOSS_WEIGHT = 0.25  # of the error of the pipeline without the network


class Objective(nn.Module):
    """The training loss as a function of origins, so that a CUDA graph includes cutting windows.

    Attributes:
        scored_mask: `[node, 1]`, the nodes whose errors count.
        error_scale: `[node, target]`, the divisor of their errors.
        node_sampler: Provides the transforms' own windows, if they do not train on the network's.
    """

    scored_mask: Tensor
    error_scale: Tensor

    def __init__(
        self,
        model: ForecastModel,
        dataset: AnyWindowDataset,
        config: TrainingConfig,
        scored_mask: Tensor,
        error_scale: Tensor,
    ):
        super().__init__()
        self.model = model
        self.dataset = dataset
        self.config = config
        self.has_custom_loss = model.config.has_custom_loss
        self.is_root_loss = config.loss == "rmse" and not self.has_custom_loss
        self.has_trainable_pipeline = any(
            parameter.requires_grad for parameter in model.pipeline.parameters()
        )
        self.node_sampler: NodeSampler | None = None
        self.register_buffer("scored_mask", scored_mask, persistent=False)
        self.register_buffer("error_scale", error_scale, persistent=False)

    def loss(self, origins: Tensor) -> Tensor:
        """Return the loss at `origins`, which may be on any device."""
        return self(self._move_to_module(origins))

    def forecast(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the forecast and the readings, `[batch, step, node, target]` with NaN for gaps."""
        origins = self._move_to_module(origins)
        forecast = self.model(self.dataset.get_windows(origins)).forecast
        y, observed_mask = self.dataset.get_targets(origins)
        step_indices = self.model.strategy.steps - 1
        return forecast[:, step_indices], y.masked_fill(~observed_mask, torch.nan)[:, step_indices]

    def set_node_sampler(self, batch_size: int, origins: Tensor) -> None:
        """Train the transforms on sampled nodes at `origins`, where that is possible and useful."""
        is_possible = self.model.pipeline.supports_node_subsets and self.scored_mask.all()
        if self.has_trainable_pipeline and is_possible:
            self.node_sampler = make_node_sampler(batch_size, origins, self.dataset.layout)

    def forward(self, origins: Tensor) -> Tensor:
        """Return the mean loss over the observed targets, or with `is_root_loss` its square root."""
        loss = self._compute_additive_loss(origins)
        return (loss + 1e-12).sqrt() if self.is_root_loss else loss

    @torch.no_grad()
    def compute_validation_error(self, origins: Tensor) -> float:
        """Return the loss of the target sensors in data units, or the network's own loss."""
        sums = torch.zeros(2, dtype=torch.float64, device=origins.device)
        for batch in split_origins(get_local_shard(origins), self.model.layout):
            y, mask = map(self.model.select_targets, self.dataset.get_targets(batch))
            sums += torch.stack([self._sum_validation_loss(batch, y, mask), mask.sum()])
        loss_sum, target_count = all_reduce_sum(sums)
        is_squared = self.config.loss in ("mse", "rmse") and not self.has_custom_loss
        return float(loss_sum / target_count) ** (0.5 if is_squared else 1)

    def _compute_additive_loss(self, origins: Tensor) -> Tensor:
        should_train_pipeline = self.has_trainable_pipeline and self.training
        node_sampler = self.node_sampler if should_train_pipeline else None
        y, observed_mask = self.dataset.get_targets(origins)
        mask = observed_mask & self.scored_mask
        window = self._get_windows(self.dataset, origins)
        loss, change = self._compute_network_loss(window, y, mask, node_sampler is not None)
        if not should_train_pipeline:
            return loss
        if node_sampler is not None:
            return loss + self._compute_sampled_loss(*node_sampler.sample_windows(len(origins)))
        # These networks' losses do not train the pipeline over the whole horizon.
        is_only_loss = self.has_custom_loss or self.model.strategy.name == "recursive"
        weight = 1.0 if is_only_loss else _BASELINE_LOSS_WEIGHT
        return loss + weight * self._compute_mean_loss(change.invert(torch.zeros_like(y)), y, mask)

    def _sum_validation_loss(self, origins: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        if self.has_custom_loss:
            return self(origins).double() * mask.sum()
        model = self.model
        forecast = model.select_targets(model(self.dataset.get_windows(origins)).forecast)
        if callable(self.config.loss):
            return _apply_loss_function(self.config.loss, forecast, y, mask).double() * mask.sum()
        # Several variables have different units.
        unit = self.error_scale.amax(0) if len(model.layout.variables) > 1 else 1.0
        error = ((forecast - y) / unit).double().where(mask, 0)
        return ELEMENTWISE_LOSSES[self.config.loss](error).sum()

    def _compute_network_loss(
        self, window: Window, y: Tensor, mask: Tensor, freeze_pipeline: bool
    ) -> tuple[Tensor, ComposedChange]:
        strategy = self.model.strategy
        if self.has_custom_loss:
            window, change = self.model.transform_window(window, freeze_pipeline)
            return strategy.compute_custom_loss(window, change, y, mask), change
        result = self.model(window, freeze_pipeline=freeze_pipeline)
        arguments = (
            values.index_select(1, strategy.trained_steps - 1)
            for values in (result.unclipped_forecast, y, mask)
        )
        return self._compute_mean_loss(*arguments), result.change

    def _compute_sampled_loss(self, origins: Tensor, nodes: slice) -> Tensor:
        """Return the loss of the pipeline without the network, on a subset of the nodes."""
        dataset = self.dataset.select_nodes(nodes)
        _, change = self.model.pipeline(self._get_windows(dataset, origins), nodes)
        y, mask = dataset.get_targets(origins)
        return self._compute_mean_loss(change.invert(torch.zeros_like(y)), y, mask, nodes=nodes)

    def _compute_mean_loss(
        self, forecast: Tensor, y: Tensor, mask: Tensor, *, nodes: slice = slice(None)
    ) -> Tensor:
        if callable(self.config.loss):
            return _apply_loss_function(self.config.loss, forecast, y, mask)
        error = (forecast - y) / self.error_scale[nodes]
        return masked_mean(ELEMENTWISE_LOSSES[self.config.loss](error), mask)

    def _get_windows(self, dataset: AnyWindowDataset, origins: Tensor) -> Window:
        if self.config.use_history_dropout and self.training:
            return dataset.get_windows(origins, make_history_dropout(dataset, origins))
        return dataset.get_windows(origins)

    def _move_to_module(self, origins: Tensor) -> Tensor:
        """Move the dataset and `origins` to the device to which the user has moved this module."""
        device = self.error_scale.device
        if self.dataset.device != device:
            self.dataset = self.dataset.to(device)
            self.node_sampler = None
        return origins.to(device)


def build_objective(plan: FitPlan, model: ForecastModel, error_scale: Tensor) -> Objective:
    """Return the loss of `model`, with the dataset on the model's device."""
    if plan.training.loss == UNSAVED_LOSS:
        raise UnsupportedOperationError(
            "This model's loss was a function, which its file does not hold. To fit again, make a "
            "new Forecaster with loss=."
        )
    # An autoregressive strategy must forecast every node that it reads.
    scored_mask = plan.target_mask | model.strategy.is_autoregressive
    dataset = plan.dataset.to(plan.device)
    return Objective(model, dataset, plan.training, scored_mask, error_scale).to(plan.device)


def _apply_loss_function(loss: LossFunction, forecast: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return loss(forecast[mask], y[mask]).mean() if mask.any() else 0 * forecast.sum()

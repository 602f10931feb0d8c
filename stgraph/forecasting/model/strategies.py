"""Multi-step forecasting strategies, which work with any network."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.data.windows.window import Window
from stgraph.exceptions import NetworkContractError
from stgraph.forecasting.model.batches import make_batch
from stgraph.nn import Batch, Spec
from stgraph.nn.protocols import SupportsDataLoss
from stgraph.transforms import Change


class SubModel(nn.Module):
    """One network of a strategy, with the steps ahead that it predicts.

    Attributes:
        use_bfloat16: Whether it trains in bfloat16. Inference is always in float32.
    """

    steps: Tensor

    def __init__(self, build_network: Callable[[Spec], nn.Module], spec: Spec):
        super().__init__()
        self.spec = spec
        self.use_bfloat16 = False
        self.network: Any = build_network(spec)
        self.register_buffer("steps", torch.tensor(spec.ahead), persistent=False)

    def make_batch(self, window: Window) -> Batch:
        """Return the network's input for transformed windows."""
        return make_batch(window, self.spec.window, self.steps)

    def forward(self, batch: Batch) -> Tensor:
        """Call the network, and check the shape of its output."""
        with self._use_precision():
            output = self.network(batch)
        spec = self.spec
        expected_shape = [batch.x.size(0), spec.horizon, spec.num_nodes, spec.out_channels]
        actual_shape = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if actual_shape != expected_shape:
            raise NetworkContractError(
                f"{type(self.network).__name__} must return a tensor of shape "
                f"[batch, horizon, node, target] = {expected_shape}, but returned {actual_shape}."
            )
        return output.to(batch.x.dtype)

    def compute_custom_loss(
        self, batch: Batch, change: Change, y: Tensor, mask: Tensor, step_indices: Tensor
    ) -> Tensor:
        """Call the network's own loss on the steps `step_indices` of `y`, which is in data units."""

        def select_steps(values: Tensor) -> Tensor:
            return values.index_select(1, step_indices)

        def to_data_units(output: Tensor) -> Tensor:
            padded = torch.zeros_like(y).index_copy(1, step_indices, output.to(y.dtype))
            return select_steps(change.invert(padded))

        is_in_data_units = issubclass(type(self.network), SupportsDataLoss)
        targets = y if is_in_data_units else change.apply(y).detach()
        arguments = batch, select_steps(targets.where(mask, 0)), select_steps(mask)
        with self._use_precision():
            if is_in_data_units:
                return self.network.compute_data_loss(*arguments, to_data_units).float()
            return self.network.loss(*arguments).float()

    def _use_precision(self) -> contextlib.AbstractContextManager[Any]:
        if not (self.training and self.use_bfloat16):
            return contextlib.nullcontext()
        return torch.autocast("cuda", torch.bfloat16, cache_enabled=False)


class Strategy(nn.Module):
    """The networks of a model, and how they cover the horizon, in the pipeline's units.

    - `multi-output`: one network predicts all steps.
    - `direct`: one network per step, each reading the window.
    - `recursive`: one network predicts the next step, and the window advances by that prediction.
    - `hybrid`: as `recursive`, with one network per step, trained on the earlier predictions.

    Attributes:
        steps: The requested steps ahead.
        trained_steps: The steps ahead for which training needs targets.
    """

    steps: Tensor
    trained_steps: Tensor

    def __init__(self, name: str, build_network: Callable[[Spec], nn.Module], spec: Spec):
        super().__init__()
        steps = spec.ahead
        self.name = name
        self.max_horizon = steps[-1]
        self.is_autoregressive = name in ("recursive", "hybrid")
        step_groups = [steps] if name == "multi-output" else [(step,) for step in steps]
        if self.is_autoregressive:
            step_groups = [(1,)] * (self.max_horizon if name == "hybrid" else 1)
        self.submodels: Any = nn.ModuleList(
            SubModel(build_network, dataclasses.replace(spec, horizon=len(group), steps=group))
            for group in step_groups
        )
        trained_steps = range(1, len(step_groups) + 1) if self.is_autoregressive else steps
        self.register_buffer("steps", torch.tensor(steps), persistent=False)
        self.register_buffer("trained_steps", torch.tensor(trained_steps), persistent=False)

    @property
    def call_sequence(self) -> list[SubModel]:
        """The submodels that one complete forecast calls, in order."""
        return list(self.submodels) * (self.max_horizon if self.name == "recursive" else 1)

    def forward(self, window: Window, *, sample: bool = False) -> Tensor:
        """Return `[batch, max_horizon, node, target]`, with zeros at steps that nothing predicts.

        In training, each network is called once. With `sample`, each draws from its distribution.
        """
        outputs = []
        for submodel in self.submodels if self.training else self.call_sequence:
            batch = submodel.make_batch(window)
            outputs.append(submodel.network.sample(batch) if sample else submodel(batch))
            if self.is_autoregressive:
                window = window.advanced(outputs[-1].detach())
        return self.pad_to_horizon(torch.cat(outputs, dim=1))

    def pad_to_horizon(self, output: Tensor) -> Tensor:
        """Scatter the values at `trained_steps` into zeros for all steps up to `max_horizon`."""
        if output.size(1) == self.max_horizon:
            return output
        padded = output.new_zeros(len(output), self.max_horizon, *output.shape[2:])
        return padded.index_copy(1, self.trained_steps - 1, output)

    def compute_custom_loss(
        self, window: Window, change: Change, y: Tensor, mask: Tensor
    ) -> Tensor:
        """Average the networks' own losses over the observed targets at `trained_steps`.

        `y` is in data units, and it and `mask` cover all steps up to `max_horizon`.
        """
        loss_sum = y.new_zeros(())
        step_groups = (self.trained_steps - 1).chunk(len(self.submodels))
        for submodel, step_indices in zip(self.submodels, step_groups):
            # The transforms are trained by a separate loss.
            batch = Batch(*(field.detach() for field in submodel.make_batch(window)))
            loss = submodel.compute_custom_loss(batch, change, y, mask, step_indices)
            loss_sum = loss_sum + loss * mask.index_select(1, step_indices).sum()
            if self.is_autoregressive and submodel is not self.submodels[-1]:
                with torch.no_grad():
                    window = window.advanced(submodel(batch))
        return loss_sum / mask.index_select(1, self.trained_steps - 1).sum().clamp_min(1)

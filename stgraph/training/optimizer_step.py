"""The parameter update: gradient clipping, the optimizer, its scheduler and the moving average."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from stgraph.training.soap import Soap

_PER_STEP_SCHEDULERS = lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR  # others step per epoch


class OptimizerStep:
    """Updates parameters from their gradients, and keeps their exponential moving average.

    Args:
        parameters: The trainable parameters.
        optimizer: Their optimizer.
        lr: The tensor from which `optimizer` reads its learning rate, so that `set_rates` controls
            it. `None` if a user's optimizer or scheduler controls it.
        max_gradient_norm: The norm to which gradients are clipped, or `None`.
        scheduler: A user's scheduler.
    """

    def __init__(
        self,
        parameters: list[Any],
        optimizer: torch.optim.Optimizer,
        lr: Tensor | None,
        max_gradient_norm: float | None,
        scheduler: lr_scheduler.LRScheduler | None = None,
    ):
        self.parameters = parameters
        self.optimizer = optimizer
        self.lr = lr
        self.max_gradient_norm = max_gradient_norm
        self.scheduler = scheduler
        self.averages = [parameter.detach().clone() for parameter in parameters]
        self.ema_weight = torch.zeros((), device=parameters[0].device)

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can replay the update. A user's code must run at every step."""
        return self.lr is not None

    def set_rates(self, lr: float, ema_weight: float) -> None:
        """Set the learning rate, and the weight of the new parameters in the moving average."""
        if self.lr is not None:
            self.lr.fill_(lr)
        self.ema_weight.fill_(ema_weight)

    def __call__(self) -> None:
        """Update the parameters and their average."""
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm, foreach=True)
        self.optimizer.step()
        if isinstance(self.scheduler, _PER_STEP_SCHEDULERS) and not self._is_cycle_finished():
            self.scheduler.step()
        # torch.optim.swa_utils reads its decay on the host, which a CUDA graph cannot capture.
        with torch.no_grad():
            differences = torch._foreach_sub(self.parameters, self.averages)
            torch._foreach_mul_(differences, self.ema_weight)
            torch._foreach_add_(self.averages, differences)

    def finish_replay(self) -> None:
        """Run the part of the update that a CUDA graph omits."""
        if self.is_capturable and isinstance(self.optimizer, Soap):
            self.optimizer.update_eigenbases()

    def _is_cycle_finished(self) -> bool:
        """The refit phase can take more steps than a `OneCycleLR` allows."""
        return isinstance(self.scheduler, lr_scheduler.OneCycleLR) and (
            self.scheduler.last_epoch >= self.scheduler.total_steps - 1
        )

    def finish_epoch(self, error: float) -> None:
        """Advance a per-epoch scheduler. `ReduceLROnPlateau` reads `error`."""
        if isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(error)
        elif self.scheduler is not None and not isinstance(self.scheduler, _PER_STEP_SCHEDULERS):
            self.scheduler.step()

    def swap_averages(self) -> None:
        """Exchange the parameters with their averages."""
        for parameter, average in zip(self.parameters, self.averages):
            parameter_copy = parameter.detach().clone()
            parameter.data.copy_(average)
            average.copy_(parameter_copy)

    def reset_averages(self) -> None:
        """Set the averages to the parameters."""
        for parameter, average in zip(self.parameters, self.averages):
            average.copy_(parameter.detach())

    def reset_state(self, lr_divisor: float) -> None:
        """Zero the optimizer's state in place, as a CUDA graph requires, and reset the averages.

        A learning rate that `set_rates` does not control is divided by `lr_divisor`.
        """
        for state in self.optimizer.state.values():
            for value in state.values():
                if isinstance(value, Tensor):
                    value.zero_()
        if self.lr is None:
            for group in self.optimizer.param_groups:
                group["lr"] /= lr_divisor
        self.reset_averages()

    def state_dict(self) -> dict[str, Any]:
        """Return the averages and the states of the optimizer and the scheduler."""
        return {
            "averages": self.averages,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict() if self.scheduler else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        for average, saved_average in zip(self.averages, state["averages"]):
            average.copy_(saved_average)
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
        if self.lr is not None:
            for group in self.optimizer.param_groups:
                group["lr"] = self.lr

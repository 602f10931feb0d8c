"""SOAP: Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (ICLR 2025)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_SECOND_MOMENT_DECAY = 0.95  # of a matrix's squared gradients and gradient covariances
_MATRIX_LR_FACTOR = 2.0  # preconditioned matrices tolerate larger steps than other parameters
_MAX_PRECONDITIONED_SIZE = 256  # a longer side of a matrix keeps the identity basis
_MIN_DAMPING = 0.015
# The interval between eigenbasis updates is this fraction of the step count, within bounds.
_UPDATE_INTERVAL_FRACTION = 1 / 8
_MIN_UPDATE_INTERVAL = 2
_MAX_UPDATE_INTERVAL = 20
_SIDES = "left", "right"


class Soap(torch.optim.Optimizer):
    """Adam in the eigenbasis of each matrix's gradient covariances.

    Groups without `precondition=True` use AdamW. The eigenbases are updated periodically by one
    step of power iteration.

    Args:
        groups: Parameter groups, each with `weight_decay`.
        lr: The learning rate.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float | Tensor):
        defaults = {"lr": lr, "betas": (0.9, 0.999), "precondition": False, "fused": True}
        super().__init__(groups, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients."""
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                parameters = [param for param in group["params"] if param.grad is not None]
                if parameters and group["precondition"]:
                    self._step_soap(parameters, group)
                elif parameters:
                    self._step_adamw(parameters, group)
        if not (torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()):
            self.update_eigenbases()
        return loss

    @torch.no_grad()
    def update_eigenbases(self) -> None:
        """Count a step, and update the eigenbases if that is due.

        A CUDA graph cannot capture this, so call it after each replay.
        """
        for group in self.param_groups:
            step_count = group["step_count"] = group.get("step_count", 0) + 1
            next_update = group.get("next_update", _MIN_UPDATE_INTERVAL)
            if not group["precondition"] or step_count < next_update:
                continue
            interval = max(_UPDATE_INTERVAL_FRACTION * step_count, _MIN_UPDATE_INTERVAL)
            group["next_update"] = step_count + min(interval, _MAX_UPDATE_INTERVAL)
            for state in (self.state[parameter] for parameter in group["params"]):
                for side in state.keys() & _SIDES:
                    _update_eigenbasis(state[side], state[f"{side}_covariance"], step_count)

    def _get_state(self, parameters: list[Any], name: str) -> list[Tensor]:
        """Return each parameter's state tensor `name`, which starts at zero."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                shape = () if name == "step" else parameter.shape
                self.state[parameter][name] = parameter.new_zeros(shape)
        return [self.state[parameter][name] for parameter in parameters]

    def _step_adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            exp_avgs=self._get_state(parameters, "exp_avg"),
            exp_avg_sqs=self._get_state(parameters, "exp_avg_sq"),
            max_exp_avg_sqs=[],
            state_steps=self._get_state(parameters, "step"),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _step_soap(self, parameters: list[Any], group: dict[str, Any]) -> None:
        lr = group["lr"]
        momentum = group["betas"][0]
        step_counts = self._get_state(parameters, "step")
        torch._foreach_add_(step_counts, 1)
        gradients = [parameter.grad for parameter in parameters]
        torch._foreach_lerp_(self._get_state(parameters, "exp_avg"), gradients, 1 - momentum)
        steps = torch.stack(step_counts)
        second_moment_correction = (1 - _SECOND_MOMENT_DECAY**steps).sqrt()
        step_sizes = _MATRIX_LR_FACTOR * lr * second_moment_correction / (1 - momentum**steps)
        torch._foreach_mul_(parameters, 1 - lr * group["weight_decay"])
        dampings = _compute_damping(steps) ** 2
        for parameter, step_size, damping in zip(parameters, step_sizes, dampings):
            update = _compute_update(self.state[parameter], parameter.grad.flatten(1), damping)
            parameter.addcmul_(update.reshape_as(parameter), step_size, value=-1)


def _compute_damping(step_count: Any) -> Any:
    """Return the relative magnitude below which a direction is noise; larger in early steps."""
    return _MIN_DAMPING + 1 / step_count


def _compute_update(state: dict[str, Tensor], grad: Tensor, damping: Tensor) -> Tensor:
    """Compute Adam's update in the eigenbasis, and rotate it back."""
    decay = _SECOND_MOMENT_DECAY
    for side, factor in zip(_SIDES, (grad, grad.T)):
        if side not in state and len(factor) <= _MAX_PRECONDITIONED_SIZE:
            state[side] = torch.eye(len(factor), dtype=grad.dtype, device=grad.device)
            state[f"{side}_covariance"] = (1 - decay) * factor @ factor.T
            # With the identity basis, the first update would be too large.
            _update_eigenbasis(state[side], state[f"{side}_covariance"])
        if side in state:
            state[f"{side}_covariance"].addmm_(factor, factor.T, beta=decay, alpha=1 - decay)

    def rotate_matrix(x: Tensor, inverse: bool = False) -> Tensor:
        if "left" in state:
            x = (state["left"] if inverse else state["left"].T) @ x
        if "right" in state:
            x = x @ (state["right"].T if inverse else state["right"])
        return x

    if "exp_avg_sq" not in state:
        state["exp_avg_sq"] = torch.zeros_like(grad)
    second_moment = state["exp_avg_sq"].lerp_(rotate_matrix(grad).square_(), 1 - decay)
    scale = torch.addcmul(second_moment, second_moment.mean().add_(1e-20), damping).rsqrt_()
    return rotate_matrix(scale.mul_(rotate_matrix(state["exp_avg"].view(grad.shape))), inverse=True)


def _update_eigenbasis(basis: Tensor, covariance: Tensor, step_count: int = 1) -> None:
    """Apply one power iteration in place.

    Unlike in the paper, the vectors are not sorted, because a near tie would amplify rounding.
    """
    if not basis.any():  # the optimizer's state was reset
        basis.fill_diagonal_(1)
    normalized_covariance = covariance / (covariance.diagonal().mean() + 1e-30)
    product = normalized_covariance @ basis + _compute_damping(step_count) * basis
    basis.copy_(torch.linalg.qr(product).Q)

"""The optimization loop, which training, refitting and interval calibration share."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.training.training_step import TrainingStep

_LOSS_CHECK_INTERVAL = 20  # steps; each check waits for a GPU, which also keeps timers accurate


class StepArguments(NamedTuple):
    """The arguments of one `TrainingStep`. An `ema_weight` of 1 disables averaging."""

    indices: Tensor
    lr: float
    ema_weight: float = 1.0


@torch.enable_grad()
def run_steps(step: TrainingStep, arguments: Iterable[StepArguments]) -> float:
    """Take a step for each item of `arguments`, and return the mean loss.

    The loop ends early if the loss is not finite. An item is requested only after the previous
    step, so a generator can apply a schedule and a time limit.
    """
    step.objective.train()
    step.loss_sum.zero_()
    step_count = 0
    for step_arguments in arguments:
        step(*step_arguments)
        step_count += 1
        if step_count % _LOSS_CHECK_INTERVAL == 0 and not math.isfinite(step.read_loss_sum()):
            break
    return step.read_loss_sum() / max(step_count, 1)


def copy_state(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of `module.state_dict()` that later steps do not change."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}

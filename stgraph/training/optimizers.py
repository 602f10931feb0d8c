"""Construction of the optimizers that presets name."""

from typing import Any

import torch
from torch import Tensor, nn

from stgraph.training.soap import Soap

_LINEAR_MODULES = nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase
_SGD_MOMENTUM = 0.9


def build_optimizer(
    name: str, module: nn.Module, lr: float | Tensor, weight_decay: float
) -> torch.optim.Optimizer:
    """Build `"soap"`, `"adam"` or `"sgd"` for the trainable parameters of `module`.

    SOAP preconditions the matrices of linear modules and applies AdamW to the other parameters.
    Biases have no weight decay. A tensor `lr` can be changed after a CUDA graph has captured it.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    matrices = _find_matrices(module) if name == "soap" else set()
    others = [parameter for parameter in parameters if parameter not in matrices]
    groups: list[dict[str, Any]] = [
        {"params": [other for other in others if other.dim() > 1], "weight_decay": weight_decay},
        {"params": [other for other in others if other.dim() <= 1], "weight_decay": 0.0},
    ]
    if name == "sgd":
        return torch.optim.SGD(groups, lr, momentum=_SGD_MOMENTUM, fused=True)
    if name == "adam":
        return torch.optim.Adam(groups, lr, fused=True, capturable=parameters[0].is_cuda)
    ordered_matrices = [parameter for parameter in parameters if parameter in matrices]
    groups.append({"params": ordered_matrices, "weight_decay": weight_decay, "precondition": True})
    return Soap(groups, lr)


def _find_matrices(module: nn.Module) -> set[Tensor]:
    return {
        parameter
        for submodule in module.modules()
        if isinstance(submodule, _LINEAR_MODULES)
        for parameter in submodule.parameters()
        if parameter.dim() > 1 and min(parameter.flatten(1).shape) > 1
    }

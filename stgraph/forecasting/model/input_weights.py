"""Insertion of input channels into the weights of any trained network."""

import copy

import torch
from torch import Tensor, nn

from stgraph.forecasting.model.state_transfer import AxisGrowth
from stgraph.nn import Batch

_NOISE_SCALE = 0.1  # lets gradients pass through layers that are initialized to 0


def grow_input_weights(network: nn.Module, wider_network: nn.Module, batch: Batch) -> None:
    """Insert zeros into the parameters of `network`, to give them the shapes of `wider_network`.

    A network may flatten channels and steps in any order, so the positions are measured: on a batch
    in which only the new channels are 0, exactly their weights have no gradient. A parameter for
    which that fails keeps its shape.

    Args:
        network: The trained network, which is modified.
        wider_network: The same architecture with more input channels, the old ones in their order.
        batch: An input of `wider_network` that is 0 in the new channels, and random elsewhere.
    """
    old_parameters = dict(network.named_parameters())
    probe = copy.deepcopy(wider_network).eval().requires_grad_()
    for parameter in probe.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=_NOISE_SCALE)
    pending = {
        name: parameter
        for name, parameter in probe.named_parameters()
        if name in old_parameters and old_parameters[name].shape != parameter.shape
    }

    def grow_parameters(names: list[str]) -> bool:
        """Measure `names` with the other pending parameters at 0. Return whether any has grown."""
        zeros = {name: torch.zeros_like(pending[name]) for name in pending.keys() - set(names)}
        with torch.enable_grad():
            output = torch.func.functional_call(probe, zeros, (batch,))
            loss = (output * torch.randn_like(output)).sum()
            inputs = [pending[name] for name in names]
            gradients = torch.autograd.grad(loss, inputs, allow_unused=True)
        pending_count = len(pending)
        for name, gradient in zip(names, gradients):
            old = old_parameters[name]
            if (result := _find_growth(old.shape, pending[name].shape, gradient)) is not None:
                axis, growth = result
                old.data = growth.grow_tensor(old.data, axis)
                # Closing the new channels here isolates those of the layers before and after it.
                parameter = pending.pop(name)
                old_entries = parameter.data.index_select(axis, torch.tensor(growth.indices))
                parameter.data = growth.grow_tensor(old_entries, axis)
        return len(pending) < pending_count

    while pending:
        attempts = [list(pending), *([name] for name in pending)]
        if not any(map(grow_parameters, attempts)):
            return


def _find_growth(
    old_shape: torch.Size, new_shape: torch.Size, gradient: Tensor | None
) -> tuple[int, AxisGrowth] | None:
    """Return the axis on which as many entries have a gradient as there were before."""
    for axis, (old_size, new_size) in enumerate(zip(old_shape, new_shape)):
        if old_size >= new_size:
            continue
        indices = list(range(old_size))  # for a parameter that does not affect the output
        if gradient is not None:
            has_gradient = gradient.movedim(axis, 0).reshape(new_size, -1).ne(0).any(1)
            indices = has_gradient.nonzero()[:, 0].tolist()
        if len(indices) == old_size:
            return axis, AxisGrowth(indices, new_size, 0.0)
    return None

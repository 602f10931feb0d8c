"""Inputs and probes that the tests of the networks share."""

import dataclasses

import torch

import stgraph as sg
from tests.helpers import make_batch

SPEC = sg.Spec(num_nodes=4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=4)
GRID_SPEC = dataclasses.replace(SPEC, cells=torch.cartesian_prod(torch.arange(2), torch.arange(2)))
SEQUENCES = torch.randn(3, 12, 2, generator=torch.Generator().manual_seed(0))
EMPTY_KNOWN = torch.zeros(3, 4, 0)
PATH_EDGES = [[0, 1], [1, 2]]  # 0 -> 1 -> 2, and node 3 is isolated


def compute_dependency_mask(network, window=12):
    """Return which inputs each output depends on, `[output node, input step, input node]`."""
    jacobian = torch.autograd.functional.jacobian(
        lambda x: network.eval()(make_batch(x, 4, edges=PATH_EDGES)).sum((0, 1, 3)),
        torch.randn(1, window, 4, 2),
    )
    return jacobian.abs().sum((1, 4)) > 0

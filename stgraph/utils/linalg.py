"""Batched linear algebra on the CPU, through NumPy.

After `torch.set_num_threads` has been called, torch's LU solver fails on batches of large matrices.
"""

import numpy as np
import torch
from torch import Tensor


def solve_systems(matrices: Tensor, right_sides: Tensor) -> Tensor:
    """Solve `matrices @ x = right_sides` for each matrix of the batch."""
    return torch.from_numpy(np.linalg.solve(matrices.numpy(), right_sides.numpy()))


def invert_matrices(matrices: Tensor) -> Tensor:
    """Invert each matrix of the batch."""
    return torch.from_numpy(np.linalg.inv(matrices.numpy()))

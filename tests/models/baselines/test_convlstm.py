import dataclasses

import torch

import stgraph as sg
from tests.models.helpers import SPEC, compute_dependency_mask


def test_receptive_field_grows_one_cell_per_step():
    cells = torch.tensor([[0, column] for column in range(4)])
    network = sg.models.ConvLSTM(dataclasses.replace(SPEC, window=2, cells=cells))
    assert compute_dependency_mask(network, window=2)[0].tolist() == [[1, 1, 1, 0], [1, 1, 0, 0]]

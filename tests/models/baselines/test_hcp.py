import torch

from tests.helpers import fit_forecaster


def test_reconciliation_moves_cells_toward_aggregates(traffic):
    network = fit_forecaster("hcp", traffic, clusters=2).network
    cells = torch.rand(1, 3, 6, 1)
    levels = network.levels(cells)
    torch.testing.assert_close(network.reconciled(levels), cells)
    levels[:, :, :3] *= 2
    assert (network.reconciled(levels).sum(2) > cells.sum(2)).all()

import torch

from stgraph.imputation.kriging import krige_gaps


def test_kriging_beats_forward_fill_on_random_walk():
    walk = torch.randn(3000, 4).cumsum(0)
    masked = walk.clone()
    masked[5::10] = torch.nan
    error = (krige_gaps(masked, 60) - walk)[5::10].square().mean()
    assert error < 0.7 * (walk[4::10] - walk[5::10]).square().mean()

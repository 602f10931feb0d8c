import torch

import stgraph as sg
from tests.helpers import make_batch
from tests.models.helpers import SPEC, compute_dependency_mask


def test_diffusion_follows_edges_in_both_directions():
    dependency_mask = compute_dependency_mask(sg.models.DCRNN(SPEC, hidden=4)).any(1)
    assert dependency_mask[:3, :3].all()
    assert not dependency_mask[3, :3].any()


def test_teacher_forcing_decays_with_training():
    network = sg.models.DCRNN(SPEC, hidden=4, decay=1e9).eval()
    batch = make_batch(torch.randn(2, 12, 4, 2), 4)
    y = torch.randn(2, 4, 4, 1)
    forced_forecast = network(batch, y, y.isfinite())
    forecast = network(batch)
    assert torch.equal(forced_forecast[:, 0], forecast[:, 0])
    assert not torch.equal(forced_forecast[:, 1], forecast[:, 1])
    network.trained_window_count += 10**14
    assert torch.equal(network(batch, y, y.isfinite()), forecast)

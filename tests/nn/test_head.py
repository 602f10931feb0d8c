import torch
from torch.autograd.functional import jacobian

from stgraph.nn import ForecastHead, SequenceHead, Spec

SPEC = Spec(num_nodes=4, in_channels=3, known_channels=2, out_channels=2, window=6, horizon=3)


def test_forecast_head_treats_nodes_independently():
    derivatives = jacobian(ForecastHead(SPEC, 8, hidden=16), torch.rand(1, 1, 4, 8))
    dependence = derivatives.abs().sum((0, 1, 3, 4, 5, 7)) > 0
    assert torch.equal(dependence, torch.eye(4, dtype=torch.bool))


def test_sequence_head_applies_known_covariates_to_their_own_step():
    head = SequenceHead(SPEC, 8)
    state = torch.randn(1, 8)
    derivatives = jacobian(lambda known: head(state, known), torch.randn(1, 3, 2))
    dependence = derivatives.abs().sum((0, 2, 3, 5)) > 0
    assert torch.equal(dependence, torch.eye(3, dtype=torch.bool))

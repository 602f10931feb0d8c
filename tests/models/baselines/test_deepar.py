import pytest
import torch

import stgraph as sg
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_loss_and_samples_follow_student_t_distribution():
    module = sg.models.DeepAR.wraps(SPEC)
    torch.nn.init.zeros_(module.output.weight[1:])
    scale = torch.nn.functional.softplus(module.output.bias[1]) + 1e-3
    forecast = module(SEQUENCES, EMPTY_KNOWN)
    loss = module.loss(SEQUENCES, EMPTY_KNOWN, forecast, forecast.isfinite())
    distribution = torch.distributions.StudentT(3.0, 0.0, scale)
    torch.testing.assert_close(loss, -distribution.log_prob(torch.tensor(0.0)))

    samples = module.sample(SEQUENCES[:1].expand(4000, -1, -1), torch.zeros(4000, 4, 0))[:, 0]
    median_deviation = (samples - forecast[0, 0]).abs().median().item()
    assert median_deviation == pytest.approx(0.765 * scale.item(), rel=0.1)

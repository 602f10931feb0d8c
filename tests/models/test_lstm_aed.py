import torch

import stgraph as sg
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_attention_differs_by_step_and_depends_on_encoder_only():
    module = sg.models.LSTMAED.wraps(SPEC)
    weights = module.attention(SEQUENCES, EMPTY_KNOWN)
    torch.testing.assert_close(weights.sum(2), torch.ones(3, 4))
    assert not torch.allclose(weights[:, 0], weights[:, 1])
    module.decoder.reset_parameters()
    assert torch.equal(module.attention(SEQUENCES, EMPTY_KNOWN), weights)

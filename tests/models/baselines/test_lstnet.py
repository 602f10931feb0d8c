import torch

import stgraph as sg
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_highway_is_linear_in_targets():
    module = sg.models.LSTNet.wraps(SPEC, skip=4).eval()
    torch.nn.init.zeros_(module.head.steps.weight)
    difference = module(SEQUENCES, EMPTY_KNOWN) - module(0 * SEQUENCES, EMPTY_KNOWN)
    torch.testing.assert_close(difference, module.highway.weight @ SEQUENCES[..., :1])


def test_skip_gru_reads_steps_one_period_apart():
    module = sg.models.LSTNet.wraps(SPEC, skip=4).eval()
    skip_inputs = []
    module.skip_gru.register_forward_pre_hook(lambda _, inputs: skip_inputs.append(inputs[0]))
    module(SEQUENCES, EMPTY_KNOWN)
    torch.testing.assert_close(skip_inputs[0][1], module.conv(SEQUENCES.mT).mT[0, 1::4])

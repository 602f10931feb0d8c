import torch

import stgraph as sg
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_head_reads_final_states_of_both_directions():
    module = sg.models.BiLSTM.wraps(SPEC)
    states, _ = module.lstm(SEQUENCES)
    final_states = torch.cat([states[:, -1, :32], states[:, 0, 32:]], 1)
    expected = module.head(final_states, EMPTY_KNOWN)
    torch.testing.assert_close(module(SEQUENCES, EMPTY_KNOWN), expected)

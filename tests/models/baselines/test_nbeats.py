import torch

import stgraph as sg
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_nbeats_is_doubly_residual():
    module = sg.models.NBeats.wraps(SPEC, blocks=2)
    x = SEQUENCES.flip(1).mT.contiguous()
    backcast, first_forecast = module.blocks[0](x, EMPTY_KNOWN)
    _, second_forecast = module.blocks[1](x - backcast, EMPTY_KNOWN)
    expected = (first_forecast + second_forecast).mT
    torch.testing.assert_close(module(SEQUENCES, EMPTY_KNOWN), expected)


def test_nhits_pools_input_and_interpolates_output():
    module = sg.models.NHiTS.wraps(SPEC, pooling=[2], coarseness=[2])
    forecast = module(SEQUENCES, EMPTY_KNOWN)
    swapped_pairs = SEQUENCES.unflatten(1, (6, 2)).flip(2).flatten(1, 2)
    torch.testing.assert_close(module(swapped_pairs, EMPTY_KNOWN), forecast)
    torch.testing.assert_close(forecast[:, 1], 0.75 * forecast[:, 0] + 0.25 * forecast[:, 3])

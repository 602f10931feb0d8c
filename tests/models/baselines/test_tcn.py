import torch

import stgraph as sg
from stgraph.training.optimizers import build_optimizer
from tests.models.helpers import EMPTY_KNOWN, SEQUENCES, SPEC


def test_strided_blocks_equal_dilated_convolutions():
    module = sg.models.TCN.wraps(SPEC).eval()
    h = module.input(SEQUENCES[:, :, None])[:, :, 0].mT
    for level, block in enumerate(module.blocks):
        update = torch.nn.functional.pad(h, (2 * 2**level, 0))
        for conv in block[::3]:
            update = torch.conv1d(update, conv.weight, conv.bias, dilation=2**level).relu()
        h = (h + update).relu()
    torch.testing.assert_close(module(SEQUENCES, EMPTY_KNOWN), module.head(h[..., -1], EMPTY_KNOWN))


def test_soap_preconditions_normalized_kernels():
    module = sg.models.TCN.wraps(SPEC)
    groups = build_optimizer("soap", module, lr=1e-3, weight_decay=0.0).param_groups
    (matrices,) = (group["params"] for group in groups if group.get("precondition"))
    assert any(matrix is module.blocks[0][0].direction for matrix in matrices)

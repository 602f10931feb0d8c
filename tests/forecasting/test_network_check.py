import pytest
import torch

import stgraph as sg
from tests.helpers import MyNet


class FaultyNetwork(MyNet):
    def __init__(self, spec, fault=""):
        super().__init__(spec)
        self.fault = fault

    def forward(self, batch):
        output = super().forward(batch)
        outputs = {
            "mixes": output - output.mean(0),
            "shape": output[..., 0],
            "random": output + torch.rand(()),
        }
        return outputs[self.fault]


def test_valid_network_passes():
    assert sg.check_network(MyNet, hidden=8) is None


@pytest.mark.parametrize("fault", ["mixes", "shape", "random"])
def test_faulty_network_is_rejected(fault):
    with pytest.raises(sg.exceptions.NetworkContractError, match=fault):
        sg.check_network(FaultyNetwork, fault=fault)

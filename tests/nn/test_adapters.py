import pickle

import pytest
import torch

import stgraph as sg
from stgraph.exceptions import DataError
from stgraph.nn import Joint, OnGrid, PerSensor
from tests.helpers import make_batch

SPEC = sg.Spec(3, 4, 0, 2, 5, 1, shared_channels=1, cells=torch.tensor([[0, 1], [1, 0], [1, 1]]))


class LastValue(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.out_channels = spec.out_channels

    def forward(self, x):
        self.input_shape = x.shape
        return x[:, -1:, : self.out_channels]


@pytest.mark.parametrize(
    ("adapter", "input_shape"),
    [(PerSensor, (6, 5, 4)), (Joint, (2, 5, 10)), (OnGrid, (2, 5, 4, 2, 2))],
)
def test_restore_inverts_flatten(adapter, input_shape):
    network = adapter.of(LastValue)(SPEC)
    x = torch.randn(2, 5, 3, 4)
    assert torch.equal(network(make_batch(x)), x[:, -1:, :, :2])
    assert network.module.input_shape == input_shape


def test_on_grid_requires_grid():
    with pytest.raises(DataError, match="needs a grid"):
        OnGrid.of(LastValue)(sg.Spec(3, 4, 0, 2, 5, 1))


class SubclassOfBuiltIn(sg.models.GRU):
    pass


@pytest.mark.parametrize("network_class", [sg.models.GRU, SubclassOfBuiltIn])
def test_importable_class_is_pickled_by_reference(network_class):
    assert pickle.loads(pickle.dumps(network_class)) is network_class


@pytest.mark.parametrize("adapter", [PerSensor, Joint, OnGrid])
def test_anonymous_class_is_rebuilt_by_pickle(adapter):
    network = adapter.of(LastValue)(SPEC)
    restored = pickle.loads(pickle.dumps(network))
    batch = make_batch(torch.randn(2, 5, 3, 4))
    assert isinstance(restored, adapter)
    assert torch.equal(restored(batch), network(batch))

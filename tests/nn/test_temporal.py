import pytest
import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import GatedInception, LagPool, TemporalConv, latest


def test_inception_is_causal_and_shortens_time():
    layer = GatedInception(3, 8, dilation=2)
    x = torch.randn(2, 20, 4, 3)
    out = layer(x)
    assert out.shape == (2, 8, 4, 8)
    assert layer.receptive_field == 13
    x[:, 17:] += 1
    assert torch.equal(layer(x)[:, :5], out[:, :5])
    assert not torch.equal(layer(x)[:, 5], out[:, 5])


def test_inception_equals_separate_convolutions():
    layer = GatedInception(16, 10, (1, 3, 4))
    x = torch.randn(2, 9, 4, 16)
    branches = [
        (conv(x).tanh() * gate(x).sigmoid())[:, -6:]
        for conv, gate in zip(layer.filters, layer.gates)
    ]
    torch.testing.assert_close(layer(x), torch.cat(branches, 3))


def test_inception_folds_preceding_linear_map():
    projection = TemporalConv(2, 16)
    layer = GatedInception(16, 8)
    x = torch.randn(2, 9, 4, 2)
    torch.testing.assert_close(layer(x, after=projection), layer(projection(x)))


def test_inception_rejects_short_window():
    with pytest.raises(InvalidArgumentError, match="at least 7 time steps, got 5"):
        GatedInception(3, 8)(torch.zeros(1, 5, 2, 3))


def test_inception_rejects_wrong_channel_count():
    with pytest.raises(InvalidArgumentError, match=r"node, 3\], got \[1, 9, 2, 4\]"):
        GatedInception(3, 8)(torch.zeros(1, 9, 2, 4))


def test_lag_pool_averages_older_steps():
    x = torch.arange(8.0).view(1, 8, 1, 1)
    assert LagPool(8, keep=2, blocks=2)(x).flatten().tolist() == pytest.approx([1, 4, 6, 7])


def test_latest_counts_stride_from_last_step():
    x = torch.arange(8.0).view(1, 8, 1, 1)
    assert latest(x, 3, stride=2).flatten().tolist() == [3, 5, 7]


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_unmerged_inception_equals_merged_with_all_options(stride):
    projection = TemporalConv(2, 16)
    layer = GatedInception(16, 8, (2, 3), dilation=2, stride=stride, dropout=0.3)
    x = torch.randn(2, 10, 4, 2)
    context = torch.randn(2, 1, 4, 16)
    torch.manual_seed(1)
    expected = layer(x, projection, context)
    calls = []
    layer.gates[0].register_forward_pre_hook(lambda module, inputs: calls.append(module))
    torch.manual_seed(1)
    torch.testing.assert_close(layer(x, projection, context), expected)
    assert calls


class RectifiedConv(TemporalConv):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize(
    "make_projection", [RectifiedConv, torch.nn.Linear, lambda *sizes: TemporalConv(*sizes, 2)]
)
def test_inception_calls_preceding_layer_that_cannot_be_folded(make_projection):
    projection = make_projection(2, 16)
    layer = GatedInception(16, 8)
    x = torch.randn(2, 9, 4, 2)
    torch.testing.assert_close(layer(x, after=projection), layer(projection(x)))

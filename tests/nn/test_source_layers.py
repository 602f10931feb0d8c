import pytest
import torch

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from tests.helpers import assert_matches_reference


def make_source_index(node_count, source_count):
    """Random sources. Some rows repeat one."""
    return torch.randint(node_count, (node_count, source_count))


def iter_distinct_edges(source_index):
    for target, sources in enumerate(source_index.tolist()):
        for position, source in enumerate(sources):
            if sources.index(source) == position:
                yield target, position, source


@pytest.mark.parametrize("shape", [(3, 2, 5, 8), (5, 8), (2, 207, 8)])
def test_source_mix_matches_dense_formula(shape):
    node_count = shape[-2]
    source_index = make_source_index(node_count, 4)
    layer = sg.nn.SourceMix(8, source_index, heads=2)
    targets, positions, sources = torch.tensor(list(iter_distinct_edges(source_index))).T

    def apply_layer(x, offset):
        return torch.func.functional_call(layer.to(x.dtype), {"weight_offset": offset}, x)

    def apply_reference(x, offset):
        outputs = []
        for head, source_count in enumerate([2, 4]):
            matrix = x.new_zeros(node_count, node_count)
            matrix[targets, sources] = (positions < source_count).to(x.dtype)
            matrix = matrix / matrix.sum(1, keepdim=True)
            matrix = matrix.index_put((targets, sources), offset[targets, head, positions], True)
            outputs.append(matrix @ x[..., 4 * head : 4 * head + 4])
        return torch.cat(outputs, -1)

    inputs = torch.randn(shape), torch.randn(node_count, 2, 4)
    assert_matches_reference(apply_layer, apply_reference, *inputs)


@pytest.mark.parametrize("ahead", [(1, 2, 3), (2, 7)])
def test_lag_conv_matches_sum_over_edges_and_lags(ahead):
    source_index = make_source_index(5, 3)
    layer = sg.nn.LagConv(2, source_index, max_lag=4, ahead=ahead)

    def apply_layer(x, weight):
        return torch.func.functional_call(layer.to(x.dtype), {"weight": weight}, x)

    def apply_reference(x, weight):
        out = x.new_zeros(len(x), len(ahead), 5, 2)
        for target, position, source in iter_distinct_edges(source_index):
            for index, step in enumerate(ahead):
                for lag in range(step, 5):
                    term = weight[target, :, position, lag - 1] * x[:, step - lag - 1, source]
                    out[:, index, target] += term
        return out

    inputs = torch.randn(3, 6, 5, 2), torch.randn(5, 2, 3, 4)
    assert_matches_reference(apply_layer, apply_reference, *inputs)


def test_lag_conv_learns_travel_time_of_each_edge():
    delays = torch.randint(1, 9, (207,))
    source_index = torch.arange(207).roll(1)[:, None]
    layer = sg.nn.LagConv(1, source_index, max_lag=8, ahead=[1])
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    for _ in range(30):
        x = torch.randn(32, 8, 207, 1)
        optimizer.zero_grad()
        (layer(x)[:, 0] - x[:, -delays, source_index[:, 0]]).square().mean().backward()
        optimizer.step()
    assert torch.equal(layer.weight.flatten(1).argmax(1) + 1, delays)


def test_invalid_sizes_are_named():
    source_index = make_source_index(5, 3)
    with pytest.raises(InvalidArgumentError, match="channels=6 must be a multiple of heads=4"):
        sg.nn.SourceMix(6, source_index)
    with pytest.raises(InvalidArgumentError, match="max_lag=4"):
        sg.nn.LagConv(1, source_index, max_lag=4, ahead=[1])(torch.zeros(2, 3, 5, 1))

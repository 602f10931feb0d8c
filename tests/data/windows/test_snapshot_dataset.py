import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stgraph as sg
from tests.helpers import make_wide_frame

VALUES = arrays(
    "f4",
    st.tuples(st.integers(6, 20), st.integers(1, 4)),
    elements=st.floats(-1e6, 1e6, width=32) | st.just(np.nan),
)


@given(VALUES, st.integers(1, 3), st.integers(1, 3))
def test_snapshots_are_sliding_windows(values, window, horizon):
    dataset = sg.read(make_wide_frame(values)).windows(window, horizon)
    expected_count = len(values) - window - horizon + 1
    assert dataset.snapshot_count == expected_count
    assert len(list(dataset)) == expected_count
    for start, snapshot in enumerate(dataset):
        expected_x = values[start : start + window].T
        expected_y = values[start + window : start + window + horizon].T
        observed_mask = ~np.isnan(expected_x)
        assert snapshot.x.isfinite().all()
        assert snapshot.y.isfinite().all()
        actual_x = snapshot.x[:, 0].numpy()
        np.testing.assert_array_equal(actual_x[observed_mask], expected_x[observed_mask])
        np.testing.assert_array_equal(snapshot.y.where(snapshot.mask, torch.nan), expected_y)


def test_slice_offsets_indices(traffic):
    dataset = traffic.windows(4, 2)
    assert torch.equal(dataset[10:][0].x, dataset[10].x)


def test_tensors_can_be_batched_by_torch_data_loader(traffic):
    loader = torch.utils.data.DataLoader(traffic.windows(4, 2).tensors(), batch_size=5)
    x, y, mask = next(iter(loader))
    assert x.shape == (5, 6, 1, 4)
    assert y.shape == (5, 6, 2)
    assert mask.shape == (5, 6, 2)

"""Helpers that run transforms without a `Forecaster`, and simulated data for the estimators."""

import numpy as np
import torch

import stgraph as sg
from stgraph.data import calendar
from stgraph.data.signal import as_signal
from stgraph.data.windows.periods import choose_periods
from stgraph.data.windows.window_dataset import UNLIMITED_LOOKBACK, WindowDataset

CONTEXT = 28


def make_dataset(signal, reach, train_step_count):
    """Return the windows of `signal`, with the layout that a fit on its first steps would have."""
    layout = sg.transforms.Layout(
        nodes=len(signal.sensors),
        variables=tuple(signal.variables),
        window=6,
        context=CONTEXT,
        recent=CONTEXT,
        reach=reach,
        slots=calendar.count_slots(signal.freq),
        years=(signal.times[train_step_count - 1] - signal.times[0]).days // 365,
        periods=choose_periods(signal.freq, reach, train_step_count, UNLIMITED_LOOKBACK),
    )
    return WindowDataset(signal, np.arange(layout.nodes), layout, range(len(signal)))


def apply_transforms(transforms, window, y=None):
    """Return `window` and the targets `y` as they are after `transforms`."""
    for transform in transforms:
        window, change = transform(window)
        y = None if y is None else change.apply(y)
    return window, y


def transform_last_window(transforms, frame, reach, train_step_count):
    """Fit `transforms` on the first steps of `frame`, and apply them to its last window."""
    dataset = make_dataset(as_signal(frame, {}), reach, train_step_count)
    rows = dataset.get_prefix(train_step_count)
    for transform in transforms:
        transform.setup(dataset.layout)
        rows = transform.fit(rows)
    return apply_transforms(transforms, dataset.get_windows(torch.tensor([len(frame) - 1])))[0]

"""Helpers that tests in several files share."""

import dataclasses
import types

import numpy as np
import pandas as pd
import torch

import stgraph as sg


def make_wide_frame(values, freq="h", start="2024-01-01", tz=None):
    """Return a wide frame with the sensors a, b, c and so on."""
    values = np.asarray(values, float).reshape(len(values), -1)
    times = pd.date_range(start, periods=len(values), freq=freq, tz=tz, unit="us")
    return pd.DataFrame(values, times, [chr(ord("a") + index) for index in range(values.shape[1])])


def fit_forecaster(model, signal, steps=3, fit=None, **options):
    """Fit a small Forecaster for `steps` optimizer steps. `fit` holds further options of `fit`."""
    forecaster = sg.Forecaster(model, **{"window": 6, "horizon": 3} | options)
    return forecaster.fit(signal, **{"max_steps": steps, "progress": False} | (fit or {}))


def make_transforms_without_dropout():
    """Return the default transforms, without randomness in training."""
    return [
        type(transform)(dropout=0.0) if "dropout" in transform.options else transform
        for transform in sg.Forecaster().transforms
    ]


def replace_values(signal, index, value):
    values = signal.values.copy()
    values[index] = value
    return dataclasses.replace(signal, values=values)


def use_fake_clock(monkeypatch, get_seconds):
    """Make every time limit read `get_seconds()`."""
    monkeypatch.setattr("stgraph.utils.timer.time", types.SimpleNamespace(monotonic=get_seconds))
    monkeypatch.setattr("stgraph.utils.timer.get_compile_seconds", lambda: 0)


def assert_signals_equal(actual, expected):
    assert actual.sensors == expected.sensors
    assert actual.variables == expected.variables
    pd.testing.assert_index_equal(actual.times, expected.times)
    np.testing.assert_allclose(actual.values, expected.values, rtol=1e-6)


def assert_forecasts_close(actual, expected, tolerance=1e-4):
    """Compare two forecast tables, except for the columns that only a backtest has."""
    tables = [
        table.drop(columns=["origin", "actual", "in_sample"], errors="ignore").reset_index(
            drop=True
        )
        for table in (actual, expected)
    ]
    pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=tolerance)


def to_dense_adjacency(edge_index, weight, node_count):
    """Return `[target, source]`."""
    adjacency = weight.new_zeros(node_count, node_count)
    return adjacency.index_put((edge_index[1], edge_index[0]), weight, accumulate=True)


def assert_matches_reference(function, reference, *inputs, tolerance=2e-5):
    """Compare outputs and gradients, in float32 and float64, with `reference` in float64."""

    def compute_results(callable_, dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
        output = callable_(*leaves)
        grad_output = torch.linspace(-1, 2, output.numel(), dtype=dtype).view(output.shape).sin()
        gradients = torch.autograd.grad(output, leaves, grad_output)
        return [tensor.double() for tensor in (output, *gradients)]

    for dtype, dtype_tolerance in (torch.float32, tolerance), (torch.float64, 1e-10):
        torch.testing.assert_close(
            compute_results(function, dtype),
            compute_results(reference, torch.float64),
            rtol=dtype_tolerance,
            atol=dtype_tolerance,
        )


def make_batch(x, horizon=1, known=0, edges=((), ()), weight=None):
    batch_size, window, node_count, _ = x.shape
    calendar = torch.zeros(batch_size, window + horizon).long()
    edge_index = torch.as_tensor(edges).long()
    weight = torch.ones(edge_index.size(1)) if weight is None else weight
    known_inputs = x.new_zeros(batch_size, horizon, node_count, known)
    return sg.Batch(x, known_inputs, calendar, calendar, calendar, edge_index, weight)


class MyNet(torch.nn.Module):
    """A small user-defined network."""

    def __init__(self, spec: sg.Spec, hidden: int = 32):
        super().__init__()
        self.time = sg.nn.GatedInception(spec.in_channels, hidden, kernel_sizes=(spec.window,))
        self.space = sg.nn.GraphAttention(hidden, hidden // 4, heads=4)
        self.head = torch.nn.Linear(hidden, spec.horizon * spec.out_channels)
        self.horizon = spec.horizon

    def forward(self, batch: sg.Batch) -> torch.Tensor:
        h = self.space(self.time(batch.x), batch.edge_index)[:, -1]
        return self.head(h).unflatten(-1, (self.horizon, -1)).transpose(1, 2)


def simulate_city():
    """Simulate 10 weeks of 8 hourly sensors of different sizes, with a common stochastic level."""
    rng = np.random.default_rng(0)
    hours = np.arange(70 * 24)
    profile = 1.2 + np.sin(2 * np.pi * (hours[:, None] - np.arange(8)) / 24)
    profile = profile * np.where(hours // 24 % 7 < 5, 1, 0.6)[:, None]
    level = np.zeros(len(hours))
    for hour in hours[1:]:
        level[hour] = 0.95 * level[hour - 1] + 0.03 * rng.normal()
    noise = 0.04 * rng.normal(size=profile.shape)
    return make_wide_frame(profile * np.exp(level[:, None] + noise) * np.geomspace(20, 2000, 8))

"""The contract of `Transform`, checked for every transform that `sg.transforms` exports.

Each is tested at two positions: as early in a pipeline as it can be, and after transforms that have
set `unit` and `usual`.
"""

import copy
import functools
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import stgraph as sg
from stgraph.data.windows.changes import Elementwise
from stgraph.exceptions import InvalidArgumentError
from stgraph.transforms import (
    FillGaps,
    LinearBaseline,
    LocalScale,
    Persistence,
    Profile,
    Transform,
    Window,
    ZScore,
)
from stgraph.transforms.base import Example
from stgraph.utils import tensor_file
from tests.transforms.helpers import CONTEXT, apply_transforms, make_dataset

TRANSFORM_CLASSES = [
    value
    for value in (getattr(sg.transforms, name) for name in sg.transforms.__all__)
    if isinstance(value, type) and issubclass(value, Transform) and value is not Transform
]
REACH = 5
TRAIN_STEP_COUNT = 1400
OUTLIER = 60.0
# The windows contain steps before the first, Christmas, an outlier, and an outage, in this order.
ORIGINS = torch.tensor([10, 1452, 1475, 1540])
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True}


class Asinh(Transform):
    r"""A nonlinear transform, of which the package has none.

    $$ x' = \operatorname{asinh} x $$

    >>> Asinh().options
    {}
    """

    node_axes: ClassVar = {}

    def forward(self, window):
        return window.apply_elementwise(torch.asinh, torch.sinh)


class Case(NamedTuple):
    """A fitted transform, with windows and targets as it receives them."""

    transform: Transform
    window: Window
    y: torch.Tensor


@functools.cache
def simulate_dataset():
    """Simulate four years of two daily variables, with a known covariate and a yearly holiday.

    The nodes are a, b, b, a. The last two therefore have the same mean over nodes as all four, which
    a transform may read.
    """
    rng = np.random.default_rng(0)
    times = pd.date_range("2020-01-01", periods=1560)
    market = (np.arange(len(times) + REACH) % 11 == 0) * 1.0
    level = 10 + 2 * (times.day_of_week > 4) + 3 * market[: len(times)]
    level = level * np.where(times.strftime("%m-%d") == "12-25", 0.4, 1)
    values = level[:, None, None] * np.array([[1, 0.8], [1.3, 0.5]])
    values = values + 0.3 * rng.normal(size=values.shape)
    values[rng.random(values.shape) < 0.03] = np.nan
    values[TRAIN_STEP_COUNT:] += 2  # a level shift beyond the training range
    values[1464:1467, 0, 0] = 10, OUTLIER, 10
    values[1500:1541, 1] = np.nan
    index = pd.MultiIndex.from_product([times, list("abcd")], names=["time", "sensor"])
    table = pd.DataFrame(values[:, [0, 1, 1, 0]].reshape(-1, 2), index, ["flow", "speed"])
    covariates = pd.DataFrame({"market": market}, pd.date_range(times[0], periods=len(market)))
    signal = sg.read(table.reset_index(), sensor="sensor", covariates=covariates, known="market")
    return make_dataset(signal, REACH, TRAIN_STEP_COUNT)


def get_example(origins, transforms):
    dataset = simulate_dataset()
    y, observed_mask = dataset.get_targets(origins)
    y = y.where(observed_mask, torch.nan)
    return Example(*apply_transforms(transforms, dataset.get_windows(origins), y))


@torch.no_grad()
def fit_case(transform_classes):
    """Fit a pipeline in the order of a real fit, and return the case of its last transform."""
    dataset = simulate_dataset()
    transforms = [transform_class() for transform_class in transform_classes]
    rows = dataset.get_prefix(TRAIN_STEP_COUNT)
    for transform in transforms:
        transform.setup(dataset.layout)
        transform.eval()
        rows = transform.fit(rows)
    *upstream, transform = transforms
    train_example = get_example(torch.arange(CONTEXT, TRAIN_STEP_COUNT - REACH, 7), upstream)
    transform.initialize(lambda count: iter([train_example]))
    transform.finish()
    for parameter in transform.parameters():  # a layer that starts at zero would hide its inputs
        parameter.add_(0.02 * torch.randn_like(parameter))
    return Case(transform, *get_example(ORIGINS, upstream))


@functools.cache
def make_case(transform_class, position):
    torch.manual_seed(0)
    if position == "late":
        upstream = [value for value in (ZScore, Profile, FillGaps) if value is not transform_class]
        return fit_case([*upstream, transform_class])
    try:
        case = fit_case([transform_class])
        case.transform(case.window)
    except InvalidArgumentError:
        case = fit_case([Profile, FillGaps, transform_class])
    return case


@pytest.fixture(
    params=[*TRANSFORM_CLASSES, Asinh], ids=lambda transform_class: transform_class.__name__
)
def transform_class(request):
    return request.param


@pytest.fixture(params=["early", "late"])
def case(request, transform_class):
    return copy.deepcopy(make_case(transform_class, request.param))


def map_tensors(function, value):
    """Apply `function` to each tensor in a window or in nested tuples."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Window):
        return Window(**{name: map_tensors(function, field) for name, field in vars(value).items()})
    if isinstance(value, tuple):
        fields = [map_tensors(function, field) for field in value]
        return value._make(fields) if hasattr(value, "_fields") else tuple(fields)
    return value


def collect_tensors(value):
    tensors = []
    map_tensors(tensors.append, value)
    return tensors


def select_batch(value, index):
    """Select windows. `unit` has no batch dimension if it is `[node, target]`."""
    return map_tensors(
        lambda tensor: tensor[index] if tensor.dim() > 2 or is_integral(tensor) else tensor, value
    )


def is_integral(tensor):
    return not tensor.is_floating_point()


def select_nodes(value, nodes):
    """Select nodes. Calendar fields, `alike` and shared channels have none."""
    node_count = simulate_dataset().layout.nodes

    def slice_tensor(tensor):
        if tensor.dim() < 4:
            return tensor if is_integral(tensor) else tensor[nodes]
        # The node dimension is followed by targets or channels, and in `alternatives` by estimates.
        dim = 3 if tensor.dim() == 5 and tensor.size(2) == CONTEXT + REACH else 2
        return tensor[(slice(None),) * dim + (nodes,)] if tensor.size(dim) == node_count else tensor

    return map_tensors(slice_tensor, value)


def run_transform(transform, window, y):
    """Return the transformed windows, the transformed targets and the inverse of zero."""
    window, change = transform(window)
    return window, change.apply(y), change.invert(torch.zeros_like(y))


def assert_outputs_close(actual, expected, **tolerance):
    assert_close(collect_tensors(actual), collect_tensors(expected), **TOLERANCE | tolerance)


def compute_levels(window, output):
    """Return `unit * (usual + readings)`, followed in time by `unit * (usual + baseline + output)`."""
    future = output if window.baseline is None else output + window.baseline
    deviation = torch.cat([window.observed, future], dim=1)
    return window.unit * (deviation if window.usual is None else deviation + window.usual)


def test_discovery_includes_every_default_transform():
    assert {type(transform) for transform in sg.Forecaster().transforms} <= set(TRANSFORM_CLASSES)


def test_docstring_has_equation_and_example(transform_class):
    docstring = transform_class.__doc__ or ""
    assert "$$" in docstring
    assert ">>>" in docstring


def test_options_rebuild_transform(transform_class):
    def make_other_value(value):
        if isinstance(value, bool):
            return not value
        return value[:1] if isinstance(value, tuple) else 2 * value

    options = {name: make_other_value(value) for name, value in transform_class().options.items()}
    transform = transform_class(**options)
    assert transform.options == options
    assert eval(repr(transform), {transform_class.__name__: transform_class}).options == options


def test_invert_undoes_apply(case):
    _, change = case.transform(case.window)
    transformed = change.apply(case.y)
    # `Affine` clips targets at its limit, as after an outage, where the local scale is almost 0.
    is_clipped = transformed.abs() == getattr(change, "limit", torch.inf)
    assert not is_clipped[:-1].any()
    assert_close(change.invert(transformed)[~is_clipped], case.y[~is_clipped], **TOLERANCE)


@pytest.mark.parametrize("training", [False, True])
def test_forward_does_not_mutate_window(case, training):
    expected = copy.deepcopy(case.window)
    case.transform.train(training)(case.window)
    assert_outputs_close(case.window, expected, rtol=0, atol=0)


def test_fit_does_not_mutate_rows(transform_class):
    dataset = simulate_dataset()
    rows = dataset.get_prefix(TRAIN_STEP_COUNT)
    expected = copy.deepcopy(rows)
    transform = transform_class()
    transform.setup(dataset.layout)
    transform.fit(rows)
    assert_outputs_close(rows, expected, rtol=0, atol=0)


def test_batch_equals_loop_over_windows(case):
    batched = run_transform(*case)
    for index in range(len(ORIGINS)):
        batch = slice(index, index + 1)
        actual = run_transform(case.transform, *select_batch((case.window, case.y), batch))
        assert_outputs_close(actual, select_batch(batched, batch))


def test_state_dict_restores_transform(case):
    restored = type(case.transform)(**case.transform.options)
    restored.setup(simulate_dataset().layout)
    tensor_file.restore_state(restored, case.transform.state_dict())
    actual = run_transform(restored.eval(), case.window, case.y)
    assert_outputs_close(actual, run_transform(*case), rtol=0, atol=0)


def test_for_nodes_equals_slice(case):
    if case.transform.node_axes is None:
        pytest.skip("node_axes is not declared")
    nodes = slice(2, None)
    view = case.transform.for_nodes(nodes)
    actual = run_transform(view, *select_nodes((case.window, case.y), nodes))
    assert_outputs_close(actual, select_nodes(run_transform(*case), nodes))


def test_join_undoes_for_nodes(case):
    expected = copy.deepcopy(case.transform.state_dict())
    views = [case.transform.for_nodes(nodes) for nodes in (slice(1), slice(1, None))]
    case.transform.join(views)
    assert_close(case.transform.state_dict(), expected, **TOLERANCE)


def test_declarations_name_buffers(case):
    node_axes = case.transform.node_axes or {}
    assert case.transform.for_unseen.keys() <= node_axes.keys()
    for name, axis in node_axes.items():
        buffer = getattr(case.transform, name)
        assert buffer is None or buffer.size(axis) == simulate_dataset().layout.nodes


def test_forward_preserves_decomposition_invariant(case):
    """Levels before and after the transform differ by an offset that is constant over a window."""
    # The invariant holds for readings without the effects of covariates and dates, or outliers.
    window = case.window.replace(
        inputs=map_tensors(torch.zeros_like, case.window.inputs),
        known=map_tensors(torch.zeros_like, case.window.known),
        calendar=case.window.calendar._replace(date=case.window.calendar.date % 31),
    )
    window = window.mark_missing(simulate_dataset().get_windows(ORIGINS).readings == OUTLIER)
    transformed, change = case.transform(window)
    zeros = torch.zeros_like(case.y)
    levels = compute_levels(window, change.invert(zeros))
    if isinstance(change, Elementwise):
        levels = window.unit * change.function(levels / window.unit)
    offset = levels - compute_levels(transformed, zeros)
    expected = offset[:, -1:].expand_as(offset)
    assert offset[:, :CONTEXT].isfinite().equal(~window.missing)
    assert_close(offset.where(offset.isfinite(), expected), expected, rtol=0, atol=1e-3)


def test_gaps_produce_no_new_nan(case):
    assert case.window.missing.all(1).any()
    window, y, forecast = run_transform(*case)
    assert not (window.readings.isnan() & ~case.window.readings.isnan()).any()
    assert y.isnan().equal(case.y.isnan())
    components = window.usual, window.baseline, window.alternatives, window.unit, window.doubt
    for tensor in collect_tensors((forecast, *components)):
        assert tensor.isfinite().all()


@pytest.mark.parametrize(
    "transform_classes",
    [
        (Profile, Profile),
        (Profile, FillGaps, LinearBaseline, LinearBaseline),
        (Profile, FillGaps, LinearBaseline, Persistence),
    ],
)
def test_second_component_is_added_to_first(transform_classes):
    test_forward_preserves_decomposition_invariant(fit_case(transform_classes))


def test_local_scale_of_window_without_readings_is_that_of_training_data():
    transform, window, _ = fit_case([LocalScale])
    scale = transform(window.replace(spread=None))[0].unit[:, 0, 1, 0]
    assert window.missing[-1, :, 1].all()
    assert 0.5 < scale[-1] / scale[-2] < 2

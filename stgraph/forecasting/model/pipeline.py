"""The ordered list of transforms between the readings and the network."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from torch import Tensor, nn

from stgraph.data.windows.window import Layout, Window
from stgraph.transforms.base import Change, Example, ExampleSampler, Transform


class ComposedChange(NamedTuple):
    """The composition of the transforms' changes, in their order."""

    changes: list[Change]

    def apply(self, y: Tensor) -> Tensor:
        """Map from data units to network units."""
        for change in self.changes:
            y = change.apply(y)
        return y

    def invert(self, y: Tensor) -> Tensor:
        """Map from network units to data units."""
        for change in reversed(self.changes):
            y = change.invert(y)
        return y


class Pipeline(nn.ModuleList):
    """Applies new, unfitted copies of `transforms` in order."""

    def __init__(self, transforms: Iterable[Transform], layout: Layout):
        super().__init__(type(transform)(**transform.options) for transform in transforms)
        self.layout = layout
        for transform in self.transforms:
            transform.setup(layout)

    @property
    def transforms(self) -> list[Transform]:
        """The transforms, as a list."""
        return cast(list[Transform], list(self))

    @property
    def supports_node_subsets(self) -> bool:
        """Whether every transform can run on a subset of the nodes."""
        return all(transform.node_axes is not None for transform in self.transforms)

    def forward(self, window: Window, nodes: slice | None = None) -> tuple[Window, ComposedChange]:
        """Transform `window`, which holds all nodes or only `nodes`."""
        if nodes is None:
            return _apply_transforms(self, window)
        return _apply_transforms((item.for_nodes(nodes) for item in self.transforms), window)

    def fit(self, history: Window) -> Window:
        """Fit each transform to `history` as the earlier ones leave it, and return the result."""
        for transform in self.transforms:
            history = transform.fit(history)
        return history

    def fit_node_blocks(self, blocks: Iterable[tuple[slice, Window]]) -> None:
        """After `fit` on the latest steps, refit on all steps, one block of nodes at a time."""
        transforms = list(
            itertools.takewhile(lambda transform: transform.node_axes is not None, self.transforms)
        )
        while transforms and not transforms[-1].fits_by_node:
            transforms.pop()
        if not transforms:
            return
        all_views: list[list[Transform]] = [[] for _ in transforms]
        for nodes, history in blocks:
            for transform, views in zip(transforms, all_views):
                view = transform.for_nodes(nodes)
                history = view.fit(history) if view.fits_by_node else view(history)[0]
                view.finish()
                views.append(view)
        for transform, views in zip(transforms, all_views):
            transform.join(views)

    def initialize(self, sample_examples: ExampleSampler, skip_trained: bool = False) -> None:
        """Let each transform solve for its parameters, from examples in data units."""
        for index, transform in enumerate(self.transforms):
            if not (skip_trained and list(transform.parameters())):
                transform.initialize(functools.partial(self._iter_examples, sample_examples, index))

    def finish(self) -> None:
        """Release the state that only fitting needs."""
        for transform in self.transforms:
            transform.finish()

    def blend_statistics(self, other: "Pipeline", weight: Tensor) -> None:
        """Interpolate each buffer toward that of `other`, with a `[node]` `weight`."""
        for transform, other_transform in zip(self.transforms, other.transforms):
            for name, buffer in transform.named_buffers(recurse=False):
                target = getattr(other_transform, name)
                if target is not None and target.shape == buffer.shape and buffer.numel():
                    node_axis = (transform.node_axes or {}).get(name)
                    setattr(transform, name, _interpolate_buffer(buffer, target, weight, node_axis))

    def copy_statistics(self, other: "Pipeline") -> None:
        """Replace all buffers by those of `other`, and keep the parameters."""
        for module, other_module in zip(self.modules(), other.modules()):
            for name, buffer in other_module.named_buffers(recurse=False):
                setattr(module, name, buffer)

    def _iter_examples(
        self, sample_examples: ExampleSampler, transform_count: int, series_count: int
    ) -> Iterator[Example]:
        """Yield examples after the first `transform_count` transforms."""
        for example in sample_examples(series_count):
            window, change = _apply_transforms(self.transforms[:transform_count], example.window)
            yield Example(window, change.apply(example.y))


def _interpolate_buffer(
    start: Tensor, end: Tensor, weight: Tensor, node_axis: int | None
) -> Tensor:
    """Where only one side is finite, use it. A buffer without a node axis uses the mean weight."""
    if not start.is_floating_point():
        return start
    trailing_shape = [1] * (start.dim() - (node_axis or 0) - 1)
    weight = weight.mean() if node_axis is None else weight.view(-1, *trailing_shape)
    return start.where(start.isfinite(), end).lerp(end.where(end.isfinite(), start), weight)


def _apply_transforms(
    transforms: Iterable[nn.Module], window: Window
) -> tuple[Window, ComposedChange]:
    changes = []
    for transform in transforms:
        window, change = transform(window)
        changes.append(change)
    return window, ComposedChange(changes)

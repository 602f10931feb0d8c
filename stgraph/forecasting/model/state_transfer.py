"""Transfer of a fitted model's state to a model with additional nodes or periods."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.data.windows.window import Layout
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.pipeline import Pipeline
from stgraph.utils.tensor_file import restore_state


class AxisGrowth(NamedTuple):
    """An axis that has grown to `size`, on which old entry `i` is now entry `indices[i]`.

    Attributes:
        fill_value: The value of the new entries; by default, the mean of the old ones.
    """

    indices: Sequence[int]
    size: int
    fill_value: float | None = None

    def find_axes(self, old_shape: torch.Size, new_shape: torch.Size) -> list[int]:
        """Return the axes whose sizes have changed in this way."""
        size_pairs = enumerate(zip(old_shape, new_shape))
        return [
            axis for axis, (old, new) in size_pairs if len(self.indices) == old < new == self.size
        ]

    def grow_tensor(self, tensor: Tensor, axis: int) -> Tensor:
        """Return `tensor` with the new entries along `axis`."""
        entry = tensor.double().mean(axis, keepdim=True)
        if self.fill_value is not None:
            entry = torch.full_like(entry, self.fill_value)
        grown = entry.to(tensor.dtype).repeat_interleave(self.size, dim=axis)
        return grown.index_copy(axis, torch.tensor(self.indices, device=tensor.device), tensor)


def transfer_pipeline(source: Pipeline, target: Pipeline) -> None:
    """Copy the state of `source` into `target`, whose first nodes are those of `source`."""
    node_growth = _get_node_growth(source.layout, target.layout)
    period_growth = _get_period_growth(source.layout, target.layout)
    for old, new in zip(source.transforms, target.transforms):
        growths = [period_growth] if old.reads_earlier else []
        _transfer_state(old, new, node_growth, old.node_axes or {}, old.for_unseen, growths)


def transfer_model(source: ForecastModel, target: ForecastModel) -> bool:
    """Copy everything except the pipeline, and return whether all network tensors fitted."""
    node_growth = _get_node_growth(source.layout, target.layout)
    # The mean is minus infinity if any fitted series can be negative.
    target.lower_bound = pad_axis(source.lower_bound.cpu(), 0, target.layout.nodes)
    target.residual_paths = source.select_residual_paths(target.schema.targets)
    _transfer_state(
        source.interval_model,
        target.interval_model,
        node_growth,
        node_axes={"mean_error": 0},
        fill_values={"mean_error": 0},
    )
    _transfer_state(
        source.forecast_mask,
        target.forecast_mask,
        node_growth,
        node_axes={"unobserved_mask": 0, "closed_mask": 2},
        fill_values={"unobserved_mask": True, "closed_mask": False},
    )
    return _transfer_state(source.strategy, target.strategy, node_growth, {}, {})


def restore_trained_entries(source: Pipeline, target: Pipeline) -> None:
    """Copy the trained transforms of `source` again, but keep the entries of the new periods."""
    growth = _get_period_growth(source.layout, target.layout)
    for old, new in zip(source.transforms, target.transforms):
        if not list(old.parameters()):
            continue
        state = new.state_dict()
        for name, tensor in old.state_dict().items():
            if tensor.shape == state[name].shape:
                state[name].copy_(tensor)
            elif len(axes := growth.find_axes(tensor.shape, state[name].shape)) == 1:
                state[name].index_copy_(axes[0], torch.tensor(growth.indices), tensor.cpu())


def restore_nodes(source: ForecastModel, target: ForecastModel, node_mask: Tensor) -> None:
    """Give the masked nodes of `source` their state again, where `target` has solved for it.

    The node axes are those that differ in a model with one more node.
    """
    node_count = target.layout.nodes
    layout = dataclasses.replace(target.layout, nodes=node_count + 1)
    pipeline = Pipeline(target.pipeline.transforms, layout)
    probes: dict[str, nn.Module] = {"pipeline": pipeline}
    if not target.is_trainable:
        spec = dataclasses.replace(target.spec, num_nodes=node_count + 1)
        probes["strategy"] = ForecastModel(target.config, target.schema, pipeline, spec).strategy
    old_state = dict(source.named_buffers())
    state = dict(target.named_buffers())
    for prefix, module in probes.items():
        for name, probe_tensor in module.named_buffers(prefix):
            tensor = state[name]
            axes = [
                axis
                for axis, (size, probe_size) in enumerate(zip(tensor.shape, probe_tensor.shape))
                if size and size * (node_count + 1) == probe_size * node_count
            ]
            if len(axes) == 1:
                entry_mask = node_mask.repeat_interleave(tensor.size(axes[0]) // node_count)
                index = (slice(None),) * axes[0] + (entry_mask.nonzero()[:, 0],)
                if old_state[name][index].shape == tensor[index].shape:
                    tensor[index] = old_state[name][index].to(tensor.device)


def pad_axis(tensor: Tensor, axis: int, size: int) -> Tensor:
    """Pad `axis` to `size`, with the mean along that axis."""
    return AxisGrowth(range(tensor.size(axis)), size).grow_tensor(tensor, axis)


def _get_node_growth(source: Layout, target: Layout) -> AxisGrowth:
    return AxisGrowth(range(source.nodes), target.nodes)


def _get_period_growth(source: Layout, target: Layout) -> AxisGrowth:
    """The first entry of the axis is the profile."""
    indices = [0, *(1 + target.periods.index(period) for period in source.periods)]
    return AxisGrowth(indices, 1 + len(target.periods))


def _transfer_state(
    source: nn.Module,
    target: nn.Module,
    node_growth: AxisGrowth,
    node_axes: Mapping[str, int],
    fill_values: Mapping[str, float | None],
    growths: Sequence[AxisGrowth] = (),
) -> bool:
    """Extend the axes that have grown. A tensor that differs otherwise is not copied."""
    state = target.state_dict()
    is_complete = True
    for name, source_tensor in source.state_dict().items():
        tensor = source_tensor.to("cpu", copy=True)
        target_shape = state.get(name, tensor).shape
        tensor_node_growth = node_growth._replace(fill_value=fill_values.get(name))
        if name in node_axes and tensor.numel():
            tensor = tensor_node_growth.grow_tensor(tensor, node_axes[name])
        for growth in growths:
            for axis in growth.find_axes(tensor.shape, target_shape):
                tensor = growth.grow_tensor(tensor, axis)
        axes = node_growth.find_axes(tensor.shape, target_shape)
        if axes == [0] and tensor.dtype == torch.long:
            # A mean of indices has no meaning, so the new nodes keep the constructor's.
            if tensor.shape[1:] == target_shape[1:]:
                tensor = torch.cat([tensor, state[name][len(tensor) :].cpu()])
            axes = []
        for axis in axes:
            tensor = tensor_node_growth.grow_tensor(tensor, axis)
        if name in state and (tensor.shape == target_shape or not state[name].numel()):
            state[name] = tensor
        else:
            is_complete = False
    restore_state(target, state)
    return is_complete

"""A wrapper that applies any PyG layer over batch and time."""

import inspect
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.fused_pyg_convs import bind_fused_conv, is_edge_list
from stgraph.nn.ops.backend import is_tracing
from stgraph.nn.ops.edges import align_edge_weight

# A PyG convolution that has no other submodules treats disconnected graphs independently.
_LOCAL_SUBMODULE_CLASSES = (
    nn.Dropout,
    nn.Identity,
    nn.LayerNorm,
    nn.Linear,
    nn.ModuleList,
    nn.ReLU,
    nn.Sequential,
    pyg.Linear,
    pyg.MaxAggregation,
    pyg.MeanAggregation,
    pyg.MLP,
    pyg.SumAggregation,
)
_SINGLE_GRAPH_ARGUMENTS = "batch", "return_attention_weights"


class PerSnapshot(nn.Module):
    """Apply a PyG layer to every snapshot, with the result of a loop over the snapshots.

    The wrapper takes the arguments of `conv`. A tensor with one entry per edge or node, such as
    `edge_weight` or `edge_attr`, is passed once for all snapshots, or with the leading axes of `x`.
    If `conv` returns a tuple, each of its tensors gets those leading axes.

    A layer that only passes messages along edges runs once, on a graph of disjoint copies, and
    `GCNConv` and `ChebConv` on a static graph use fused kernels. A layer that reads all nodes, such as
    `GPSConv`, a graph norm or a batch norm in training mode, runs in a loop, which is slower. For a
    layer of your own, the first eager call compares both forms on two random snapshots and keeps the
    outcome; until then, compiled code loops.

    Args:
        conv: A layer whose `forward` takes the node features first. If it takes edges, the parameter
            is named `edge_index`.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`, or a sparse adjacency matrix, which runs in a loop
        - output: `[..., node, out_channels]`

    Examples:
        >>> from torch_geometric.nn import SAGEConv
        >>> layer = sg.nn.PerSnapshot(SAGEConv(3, 8))
        >>> layer(torch.randn(16, 12, 4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
        torch.Size([16, 12, 4, 8])
    """

    def __init__(self, conv: nn.Module):
        super().__init__()
        _check_not_cached(conv)
        self.conv = conv

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        self.conv.reset_parameters()  # type: ignore[operator]

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Apply `conv` to each snapshot of `x`, with the remaining arguments of its `forward`."""
        return apply_per_snapshot(self.conv, x, *args, **kwargs)


def apply_per_snapshot(conv: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Return `PerSnapshot(conv)(x, *args, **kwargs)`."""
    _check_not_cached(conv)
    if not isinstance(x, Tensor):
        raise InvalidArgumentError(
            f"x must be one tensor of shape [..., node, channel], got a {type(x).__name__}. "
            "Bipartite graphs are not supported."
        )
    if len(args) + len(kwargs) <= 2 and args and kwargs.keys() <= {"edge_weight"}:
        edge_weight = args[1] if len(args) == 2 else kwargs.get("edge_weight")
        if (fused_conv := bind_fused_conv(conv, x, args[0], edge_weight)) is not None:
            return fused_conv(x)
    call = _SnapshotCall(conv, x, args, kwargs)
    snapshots = x.reshape(x.shape[:-2].numel(), *x.shape[-2:])
    out = call.run_on_copies(snapshots) if _can_run_on_copies(call) else call.run_in_loop(snapshots)
    return tree_map_only(
        Tensor, lambda tensor: tensor.reshape(x.shape[:-2] + tensor.shape[1:]), out
    )


def _check_not_cached(conv: nn.Module) -> None:
    if getattr(conv, "cached", False):
        raise InvalidArgumentError(
            "conv has cached=True, but the graph of copies changes with the batch size. "
            "Create it with cached=False."
        )


class _SnapshotCall:
    """The arguments of one call. Snapshots are `[snapshot, node, channel]`, and so are the results."""

    def __init__(self, conv: nn.Module, x: Tensor, args: tuple, kwargs: dict[str, Any]):
        self.conv = conv
        self.x = x
        self.bound = inspect.signature(conv.forward).bind(x, *args, **kwargs)
        self.edge_index: Any = self.bound.arguments.get("edge_index")
        self.tensors = {
            name: self._expand_to_snapshots(name, value)
            for name, value in list(self.bound.arguments.items())[1:]
            if name != "edge_index" and isinstance(value, Tensor) and value.dim() > 0
            if value.layout == torch.strided
        }

    def run_in_loop(self, snapshots: Tensor) -> Any:
        slices = {name: tensor.unbind(0) for name, tensor in self.tensors.items()}
        outputs = [
            self._call_conv(x, self.edge_index, {name: slices[name][index] for name in slices})
            for index, x in enumerate(snapshots.unbind(0))
        ]
        return tree_map(_stack_outputs, *outputs)

    def run_on_copies(self, snapshots: Tensor) -> Any:
        snapshot_count, num_nodes, _ = snapshots.shape
        node_offsets = num_nodes * torch.arange(snapshot_count, device=snapshots.device)
        edge_index = (self.edge_index[:, None] + node_offsets[:, None]).flatten(1)
        tensors = {
            name: (tensor if tensor.size(0) == snapshot_count else tensor[:snapshot_count])
            for name, tensor in self.tensors.items()
        }
        tensors = {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}
        out = self._call_conv(snapshots.flatten(0, 1), edge_index, tensors)
        return tree_map_only(
            Tensor, lambda tensor: tensor.unflatten(0, (snapshot_count, num_nodes)), out
        )

    def _call_conv(self, x: Tensor, edge_index: Any, tensors: dict[str, Tensor]) -> Any:
        arguments = self.bound.arguments | tensors
        if "edge_index" in arguments:
            arguments["edge_index"] = edge_index
        bound = inspect.BoundArguments(self.bound.signature, arguments)  # type: ignore[arg-type]
        return self.conv(x, *bound.args[1:], **bound.kwargs)

    def _expand_to_snapshots(self, name: str, value: Tensor) -> Tensor:
        """Return `[snapshot, item]` for scalars per item, and `[snapshot, item, feature]` otherwise."""
        leading_shape = self.x.shape[:-2]
        if self._holds_scalars(name, value):
            value = align_edge_weight(self.x, self.edge_index, value)
            item_shape = value.shape[-1:]
        else:
            item_shape = value.shape[-2:]
        return value.expand(leading_shape + item_shape).reshape(leading_shape.numel(), *item_shape)

    def _holds_scalars(self, name: str, value: Tensor) -> bool:
        if value.dim() == 1 or name == "edge_weight":
            return True
        if not (name.startswith("edge_") and is_edge_list(self.edge_index)):
            return False
        edge_count = self.edge_index.size(1)
        holds_features = value.size(-2) == edge_count and value.dim() in (2, self.x.dim())
        return value.size(-1) == edge_count and not holds_features


def _stack_outputs(*outputs: Any) -> Any:
    return torch.stack(outputs) if isinstance(outputs[0], Tensor) else outputs[0]


def _can_run_on_copies(call: _SnapshotCall) -> bool:
    """Return whether a graph of disjoint copies gives the result of a loop."""
    conv: Any = call.conv
    if (
        not is_edge_list(call.edge_index)
        or call.x.shape[:-2].numel() == 1
        or any(call.bound.arguments.get(name) is not None for name in _SINGLE_GRAPH_ARGUMENTS)
        or any(_reads_all_nodes(module) for module in conv.modules())
    ):
        return False
    _, *submodules = conv.modules()
    is_pyg_conv = type(conv).__module__.startswith("torch_geometric.nn.conv.")
    if is_pyg_conv and all(type(module) in _LOCAL_SUBMODULE_CLASSES for module in submodules):
        return True
    if not hasattr(conv, "_is_equal_on_copies") and not is_tracing() and call.x.numel():
        conv._is_equal_on_copies = _compare_copies_with_loop(call)
    return getattr(conv, "_is_equal_on_copies", False)


def _reads_all_nodes(module: nn.Module) -> bool:
    """In PyG, such a layer has the parameter `batch`, which tells the graphs of a batch apart."""
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return module.training or not module.track_running_stats
    if type(module) is pyg.ChebConv:
        return module.normalization != "sym"  # otherwise lambda_max is the same for all graphs
    code = getattr(type(module).forward, "__code__", None)
    has_batch_parameter = code is not None and "batch" in code.co_varnames[: code.co_argcount]
    return has_batch_parameter and type(module) is not pyg.MLP  # its norms are submodules


@torch.no_grad()
def _compare_copies_with_loop(call: _SnapshotCall) -> bool:
    """Run both forms on two random snapshots, in evaluation mode so that dropout is off."""
    snapshots = torch.rand(2, *call.x.shape[-2:], generator=torch.Generator().manual_seed(0))
    snapshots = (snapshots * torch.tensor([1.0, 3.0])[:, None, None]).to(call.x)
    modes = {module: module.training for module in call.conv.modules()}
    call.conv.eval()
    try:
        with torch.autocast(call.x.device.type, enabled=False):
            expected = tree_leaves(call.run_in_loop(snapshots))
            actual = tree_leaves(call.run_on_copies(snapshots))
    except (RuntimeError, IndexError):  # such as for a parameter with one row per node
        return False
    finally:
        for module, mode in modes.items():
            module.training = mode
    return all(map(_are_close, actual, expected))


def _are_close(actual: Any, expected: Any) -> bool:
    if not isinstance(expected, Tensor):
        return True
    return actual.shape == expected.shape and torch.allclose(actual, expected, 1e-4, 1e-5)

"""Recurrent cells whose linear maps are graph convolutions, and a loop that runs them over time."""

import torch
from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.edges import align_edge_weight
from stgraph.nn.ops.layout import check_channels
from stgraph.nn.shared_graph import LayerFactory, SharedGraph
from stgraph.nn.submodules import is_unmodified
from stgraph.utils.validation import check_positive_int


class _GraphCell(nn.Module):
    """The state is kept node-major in memory, as the graph layers keep it, so a step copies nothing."""

    def __init__(self, in_channels: int, hidden_channels: int):
        super().__init__()
        self.in_channels = check_positive_int("in_channels", in_channels)
        self.hidden_channels = check_positive_int("hidden_channels", hidden_channels)

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        for conv in self.children():
            conv.reset_parameters()  # type: ignore[operator]

    def extra_repr(self) -> str:
        """Return the sizes, for `repr`."""
        return f"{self.in_channels}, {self.hidden_channels}"

    def _make_zero_state(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.size(-2), *x.shape[:-2], self.hidden_channels).movedim(0, -2)

    def _apply_conv(
        self, conv: nn.Module, x: Tensor, h: Tensor, graph: SharedGraph, gate_count: int
    ) -> Tensor:
        """Return `conv(x ‖ h)`."""
        check_channels(x, self.in_channels)
        if h.shape != (*x.shape[:-1], self.hidden_channels):
            raise InvalidArgumentError(
                f"Expected h of shape {[*x.shape[:-1], self.hidden_channels]}, got {list(h.shape)}."
            )
        features = torch.cat([x.movedim(-2, 0), h.movedim(-2, 0)], dim=-1).movedim(0, -2)
        out = graph.apply_layer(conv, features)
        out_channels = gate_count * self.hidden_channels
        if out.size(-1) != out_channels:
            raise InvalidArgumentError(
                f"make_conv({features.size(-1)}, {out_channels}) returned a layer with "
                f"{out.size(-1)} output channels. Divide out_channels by the number of heads."
            )
        return out


def _to_shared_graph(edge_index: Tensor | SharedGraph, edge_weight: Tensor | None) -> SharedGraph:
    return (
        edge_index if isinstance(edge_index, SharedGraph) else SharedGraph(edge_index, edge_weight)
    )


class GraphGRUCell(_GraphCell):
    r"""A GRU cell whose linear maps are any graph convolution.

    $$
    [r \Vert z] = \sigma(G(x \Vert h)), \qquad
    h' = z \odot h + (1 - z) \odot \tanh(C(x \Vert r \odot h))
    $$

    With `ChebConv` this is GConvGRU (Seo et al., 2018), with `GCNConv` it is T-GCN (Zhao et al., 2020),
    and with `DiffusionConv` it is the cell of DCRNN (Li et al., 2018).

    Args:
        make_conv: Called as `make_conv(in_channels, out_channels)` to create $G$ and $C$. A PyG layer
            is applied as by `PerSnapshot`; any other module must accept `[..., node, channel]`. The
            weights are passed if its `forward` has a parameter `edge_weight`, or as `edge_attr` if it
            has `edge_dim=1`.
        in_channels: The size of each input sample.
        hidden_channels: The size of the state.

    Attributes:
        gates: $G$, whose output channels are the reset gate, then the update gate.
        candidate: $C$.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`
        - edge_weight: `[edge]` or `[..., edge]`, optional
        - h: `[..., node, hidden_channels]`, zeros by default
        - output: `[..., node, hidden_channels]`

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> cell = sg.nn.GraphGRUCell(GCNConv, 3, 8)
        >>> x = torch.randn(16, 4, 3)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> h = cell(x, edge_index)
        >>> cell(x, edge_index, h=h).shape
        torch.Size([16, 4, 8])
    """

    def __init__(self, make_conv: LayerFactory, in_channels: int, hidden_channels: int):
        super().__init__(in_channels, hidden_channels)
        self.gates = make_conv(in_channels + hidden_channels, 2 * hidden_channels)
        self.candidate = make_conv(in_channels + hidden_channels, hidden_channels)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | SharedGraph,
        edge_weight: Tensor | None = None,
        h: Tensor | None = None,
    ) -> Tensor:
        """Return the state after the input `x`, given the previous state `h`."""
        graph = _to_shared_graph(edge_index, edge_weight)
        h = self._make_zero_state(x) if h is None else h
        gates = self._apply_conv(self.gates, x, h, graph, gate_count=2)
        reset_gate, update_gate = _chunk_gates(gates.sigmoid(), 2)
        candidate = self._apply_conv(self.candidate, x, reset_gate * h, graph, gate_count=1).tanh()
        return candidate + update_gate * (h - candidate)


class GraphLSTMCell(_GraphCell):
    r"""An LSTM cell whose linear map is any graph convolution.

    $$
    [i \Vert f \Vert g \Vert o] = G(x \Vert h), \qquad
    c' = \sigma(f) \odot c + \sigma(i) \odot \tanh(g), \qquad
    h' = \sigma(o) \odot \tanh(c')
    $$

    The gates are in the order of `torch.nn.LSTMCell`. Unlike GConvLSTM (Seo et al., 2018), the cell has
    no peephole connections.

    Args:
        make_conv: Called as `make_conv(in_channels, out_channels)` to create $G$. See `GraphGRUCell`.
        in_channels: The size of each input sample.
        hidden_channels: The size of the hidden state and of the cell state.

    Attributes:
        gates: $G$.

    Shapes:
        - x: `[..., node, in_channels]`
        - edge_index: `[2, edge]`
        - edge_weight: `[edge]` or `[..., edge]`, optional
        - h: the pair $(h, c)$, each `[..., node, hidden_channels]`, zeros by default
        - output: the pair $(h', c')$

    Examples:
        >>> cell = sg.nn.GraphLSTMCell(sg.nn.DiffusionConv, 3, 8)
        >>> h, c = cell(torch.randn(16, 4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]]))
        >>> h.shape
        torch.Size([16, 4, 8])
    """

    def __init__(self, make_conv: LayerFactory, in_channels: int, hidden_channels: int):
        super().__init__(in_channels, hidden_channels)
        self.gates = make_conv(in_channels + hidden_channels, 4 * hidden_channels)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | SharedGraph,
        edge_weight: Tensor | None = None,
        h: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden state and the cell state after the input `x`, given the previous pair."""
        if isinstance(h, Tensor):
            raise InvalidArgumentError(
                "h must be the pair (hidden state, cell state), got a tensor."
            )
        graph = _to_shared_graph(edge_index, edge_weight)
        hidden_state, cell_state = (self._make_zero_state(x),) * 2 if h is None else h
        gates = self._apply_conv(self.gates, x, hidden_state, graph, gate_count=4)
        input_gate, forget_gate, candidate, output_gate = _chunk_gates(gates, 4)
        cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell_state.tanh(), cell_state


def _chunk_gates(gates: Tensor, count: int) -> list[Tensor]:
    """Split the channels, such that the backward pass concatenates the gradients node-major."""
    return [gate.movedim(0, -2) for gate in gates.movedim(-2, 0).chunk(count, dim=-1)]


class GraphRNN(nn.Module):
    """Run a recurrent cell over the time axis, from a state of zeros, and return all hidden states.

    Args:
        cell: A `GraphGRUCell`, a `GraphLSTMCell`, or a module that is called as
            `cell(x, edge_index, edge_weight, h)` and returns its state. Of a tuple, the first entry is
            the output.

    Shapes:
        - x: `[batch, time, node, in_channels]`
        - edge_index: `[2, edge]`
        - edge_weight: `[edge]` or `[batch, time, edge]`, optional
        - output: `[batch, time, node, hidden_channels]`

    Examples:
        >>> rnn = sg.nn.GraphRNN(sg.nn.GraphGRUCell(sg.nn.DiffusionConv, 3, 8))
        >>> rnn(torch.randn(16, 12, 4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
        torch.Size([16, 12, 4, 8])
    """

    def __init__(self, cell: nn.Module):
        super().__init__()
        self.cell = cell

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        self.cell.reset_parameters()  # type: ignore[operator]

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Return the hidden state after each step of `x`."""
        if x.dim() != 4:
            raise InvalidArgumentError(
                f"Expected x of shape [batch, time, node, channel], got {list(x.shape)}."
            )
        state = None
        outputs = []
        for snapshot, graph in zip(split_steps(x), self._list_graphs(x, edge_index, edge_weight)):
            state = self.cell(snapshot, *graph, state)
            outputs.append(state if isinstance(state, Tensor) else state[0])
        return stack_steps(outputs)

    def _list_graphs(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None
    ) -> list[tuple]:
        """Return the cell's `edge_index` and `edge_weight` for each step."""
        if edge_weight is not None and edge_weight.dim() > 1:
            edge_weight = align_edge_weight(x, edge_index, edge_weight).expand(*x.shape[:2], -1)
            return [(edge_index, step_weight) for step_weight in edge_weight.unbind(1)]
        if is_unmodified(self.cell, GraphGRUCell) or is_unmodified(self.cell, GraphLSTMCell):
            return [(SharedGraph(edge_index, edge_weight), None)] * x.size(1)
        return [(edge_index, edge_weight)] * x.size(1)


def split_steps(x: Tensor) -> list[Tensor]:
    """Split `[batch, time, node, channel]` into steps, which are node-major in memory."""
    return [step.transpose(0, 1) for step in x.permute(1, 2, 0, 3).contiguous().unbind(0)]


def stack_steps(steps: list[Tensor]) -> Tensor:
    """Invert `split_steps`."""
    return torch.stack([step.transpose(0, 1) for step in steps]).permute(2, 0, 1, 3)

"""Layers that operate along time, on each node independently."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.convolution import convolve_time
from stgraph.nn.ops.dropout import dropout
from stgraph.nn.ops.layout import from_time_major, to_time_major
from stgraph.nn.submodules import is_unmodified


class TemporalConv(nn.Conv1d):
    r"""Apply a causal, unpadded convolution along time.

    $$
    x'_t = b + \sum_{k=0}^{K-1} W_k \, x_{t - (K - 1 - k) d}
    $$

    With `kernel_size=1` it is a linear map of the channels.

    Args:
        in_channels: The size of each input sample.
        out_channels: The size of each output sample.
        kernel_size: The number of taps $K$.
        dilation: The number of steps $d$ between taps.

    Shapes:
        - x: `[batch, time, node, in_channels]`
        - output: `[batch, time - (kernel_size - 1) * dilation, node, out_channels]`

    Examples:
        >>> layer = sg.nn.TemporalConv(3, 8, kernel_size=3, dilation=2)
        >>> layer(torch.randn(16, 12, 4, 3)).shape
        torch.Size([16, 8, 4, 8])
    """

    bias: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, dilation: int = 1
    ):
        super().__init__(in_channels, out_channels, kernel_size, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x` along its time axis."""
        h = to_time_major(x, self.in_channels)
        return from_time_major(convolve_time(h, self.weight, self.bias, self.dilation[0]), x)


class GatedInception(nn.Module):
    r"""Apply gated causal convolutions of several kernel sizes, and concatenate their outputs.

    From Wu et al., "Connecting the Dots" (KDD 2020):

    $$
    X' = \big\Vert_{k} \tanh(F_k * X) \odot \sigma(G_k * X),
    $$

    where the filter $F_k$ and the gate $G_k$ have the kernel size $k$, and all kernels end at the same
    step. One kernel size gives the plain gated TCN.

    Args:
        in_channels: The size of each input sample.
        out_channels: The size of each output sample, divided evenly among the kernel sizes.
        kernel_sizes: The number of taps of each convolution.
        dilation: The number of steps between taps.
        stride: The number of steps between outputs, counted back from the last step.
        dropout: The dropout probability of the output.

    Shapes:
        - x: `[batch, time, node, in_channels]`
        - output: `[batch, (time - receptive_field) // stride + 1, node, out_channels]`, where
          `receptive_field = (max(kernel_sizes) - 1) * dilation + 1`

    Examples:
        >>> layer = sg.nn.GatedInception(3, 8, kernel_sizes=(2, 3, 6, 7))
        >>> layer(torch.randn(16, 12, 4, 3)).shape
        torch.Size([16, 6, 4, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_sizes: Sequence[int] = (2, 3, 6, 7),
        dilation: int = 1,
        *,
        stride: int = 1,
        dropout: float = 0.0,
    ):
        super().__init__()
        branch_count = len(kernel_sizes)
        if not 0 < branch_count <= out_channels or min(kernel_sizes) < 1:
            raise InvalidArgumentError(
                f"kernel_sizes must contain 1 to out_channels={out_channels} positive integers, "
                f"got {kernel_sizes}."
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_sizes = tuple(kernel_sizes)
        self.dilation = dilation
        self.stride = stride
        self.dropout = dropout
        self.receptive_field = (max(kernel_sizes) - 1) * dilation + 1
        self.filters = self._make_branches()
        self.gates = self._make_branches()

    def _make_branches(self) -> nn.ModuleList:
        branch_count = len(self.kernel_sizes)
        return nn.ModuleList(
            TemporalConv(
                self.in_channels,
                (self.out_channels + index) // branch_count,
                kernel_size,
                self.dilation,
            )
            for index, kernel_size in enumerate(self.kernel_sizes)
        )

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        for conv in self._get_convolutions():
            conv.reset_parameters()

    def _get_convolutions(self) -> list[Any]:
        return [*self.filters, *self.gates]

    def forward(
        self, x: Tensor, after: nn.Module | None = None, plus: Tensor | None = None
    ) -> Tensor:
        """Apply the layer to `after(x) + plus`.

        Args:
            x: The node features.
            after: A preceding layer. A `TemporalConv` with `kernel_size=1` is folded into the weights,
                so that the cost depends only on the number of channels of `x`.
            plus: `[batch, 1, node, in_channels]`, added to the input at every step.

        Returns:
            The new node features.
        """
        can_merge = self._can_merge_convolutions()
        if after is not None and not (can_merge and _is_foldable(after)):
            x = after(x)
            after = None
        if can_merge:
            return self._forward_merged(x, after, plus)
        x = x if plus is None else x + plus
        filtered = self._apply_branches(self.filters, x)
        gate = self._apply_branches(self.gates, x)
        return from_time_major(self._apply_gate(filtered, gate), x)

    def _apply_gate(self, filtered: Tensor, gate: Tensor) -> Tensor:
        return dropout(filtered.tanh() * gate.sigmoid(), self.dropout, self.training)

    def _apply_branches(self, branches: nn.ModuleList, x: Tensor) -> Tensor:
        """Call each convolution, and return the steps that all of them have, time-major."""
        outputs = [conv(x) for conv in branches]
        step_count = min(out.size(1) for out in outputs)
        out = torch.cat([out[:, -step_count:] for out in outputs], dim=-1)
        return to_time_major(
            out[:, (step_count - 1) % self.stride :: self.stride], self.out_channels
        )

    def _can_merge_convolutions(self) -> bool:
        return all(
            is_unmodified(conv, TemporalConv)
            and conv.kernel_size[0] == kernel_size
            and conv.dilation[0] == self.dilation
            for conv, kernel_size in zip(self._get_convolutions(), 2 * self.kernel_sizes)
        )

    def _forward_merged(self, x: Tensor, after: Any, plus: Tensor | None) -> Tensor:
        weight, bias = self._merge_convolutions()
        constant_weight = weight.sum(2)  # the response to an input that is constant in time
        if after is not None:
            bias = bias + constant_weight @ after.bias
            weight = after.weight.squeeze(2).T @ weight
        h = convolve_time(
            to_time_major(x, weight.size(1)), weight, bias, self.dilation, self.stride
        )
        if plus is not None:
            h = h + nn.functional.linear(to_time_major(plus, self.in_channels), constant_weight)
        return from_time_major(self._apply_gate(*h.chunk(2, dim=-1)), x)

    def _merge_convolutions(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of one convolution that computes all filters and gates."""
        convs = self._get_convolutions()
        max_size = max(self.kernel_sizes)
        weights = [
            nn.functional.pad(conv.weight, (max_size - conv.kernel_size[0], 0)) for conv in convs
        ]
        return torch.cat(weights), torch.cat([conv.bias for conv in convs])

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"kernel_sizes={self.kernel_sizes}, dilation={self.dilation})"
        )


def _is_foldable(module: Any) -> bool:
    return is_unmodified(module, TemporalConv) and module.kernel_size[0] == 1


class LagPool(nn.Module):
    """Shorten a long window: keep the latest steps, and average the older ones in equal blocks.

    Args:
        window: The number of input steps.
        keep: The number of latest steps that are kept unchanged.
        blocks: The number of blocks of older steps.

    Attributes:
        length: The number of output steps, `min(window, keep + blocks)`.

    Shapes:
        - x: `[batch, window, node, channel]`
        - output: `[batch, length, node, channel]`

    Examples:
        >>> x = torch.arange(6.0).view(1, 6, 1, 1)
        >>> sg.nn.LagPool(6, keep=2, blocks=2)(x).flatten()
        tensor([0.5000, 2.5000, 4.0000, 5.0000])
    """

    matrix: Tensor

    def __init__(self, window: int, keep: int = 12, blocks: int = 12):
        super().__init__()
        self.window = window
        self.length = min(window, keep + blocks)
        output_step = step = torch.arange(window)
        if window > self.length:
            pooled_count = window - keep
            is_pooled = step < pooled_count
            output_step = torch.where(
                is_pooled, step * blocks // pooled_count, step - pooled_count + blocks
            )
        indicator = nn.functional.one_hot(output_step).T.float()
        self.register_buffer("matrix", indicator / indicator.sum(1, keepdim=True), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Pool `x` along its time axis."""
        if self.length == self.window:
            return x
        return (self.matrix @ x.flatten(2)).unflatten(2, x.shape[2:])


def pad_window(x: Tensor, length: int) -> Tensor:
    """Prepend zeros along time until `x` has at least `length` steps.

    Args:
        x: `[batch, time, node, channel]`.
        length: The minimum number of steps.

    Returns:
        `[batch, max(time, length), node, channel]`.

    Examples:
        >>> sg.nn.pad_window(torch.ones(1, 2, 1, 1), 4).flatten()
        tensor([0., 0., 1., 1.])
    """
    return nn.functional.pad(x, (0, 0, 0, 0, length - x.size(1), 0)) if x.size(1) < length else x


def latest(x: Tensor, steps: int = 1, stride: int = 1) -> Tensor:
    """Select the last steps of `x`.

    Unlike that of a plain slice, the gradient keeps the time-major memory layout of the layers.

    Args:
        x: `[batch, time, node, channel]`.
        steps: The number of steps to select.
        stride: The distance between the selected steps.

    Returns:
        `[batch, steps, node, channel]`.

    Examples:
        >>> sg.nn.latest(torch.arange(8).view(1, 8, 1, 1), 3, stride=2).flatten()
        tensor([3, 5, 7])
    """
    if steps == x.size(1):
        return x
    span = (steps - 1) * stride + 1
    return from_time_major(x.permute(1, 2, 0, 3)[-span::stride], x)

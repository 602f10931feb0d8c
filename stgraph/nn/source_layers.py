"""Layers with parameters on each edge, for a fixed number of sources per node."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.ops.layout import check_channels, from_time_major, to_node_major


class SourceMix(nn.Module):
    r"""Sum the features of each node's sources, with a signed weight for each edge and head.

    $$
    x'_{i,h} = \sum_{j=1}^{k} w_{ijh} \, x_{s(i,j),h},
    $$

    where $s(i,j)$ is source $j$ of node $i$, and head $h$ is a block of `channels / heads` channels.
    Head $h$ starts as the mean of the first $\lceil k h / \mathrm{heads} \rceil$ sources, so list the
    most relevant first. Unlike attention, it can learn differences between neighbors.

    Args:
        channels: The size of each input and output sample.
        source_index: `[node, k]`, the sources of each node, such as `Spec.leads`. It is part of
            `state_dict`. A repeated source is ignored, so pad a row with repeats.
        heads: The number of heads.

    Shapes:
        - x: `[..., node, channels]`
        - output: `[..., node, channels]`

    Examples:
        >>> source_index = torch.tensor([[1, 2], [2, 0], [0, 1]])
        >>> sg.nn.SourceMix(8, source_index, heads=2)(torch.randn(16, 3, 8)).shape
        torch.Size([16, 3, 8])
    """

    source_index: Tensor
    head_mask: Tensor

    def __init__(self, channels: int, source_index: Tensor, heads: int = 4):
        super().__init__()
        if channels % heads:
            raise InvalidArgumentError(f"channels={channels} must be a multiple of heads={heads}.")
        self.channels = channels
        self.heads = heads
        node_count, source_count = source_index.shape
        self.register_buffer("source_index", source_index.clone())
        limits = torch.arange(1, heads + 1)[:, None] * source_count / heads
        head_mask = (torch.arange(source_count) < limits).float()
        self.register_buffer("head_mask", head_mask, persistent=False)
        # Weight decay then pulls toward the initial means, and not toward no messages.
        self.weight_offset = nn.Parameter(torch.zeros(node_count, heads, source_count))

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        nn.init.zeros_(self.weight_offset)

    def forward(self, x: Tensor) -> Tensor:
        """Mix the node features `x`."""
        h = to_node_major(x, self.channels).unflatten(3, (self.heads, -1))
        rows = h.permute(0, 3, 1, 2, 4).flatten(2).flatten(0, 1)  # [node × head, feature]
        head_index = torch.arange(self.heads, device=x.device)[:, None]
        row_index = (self.source_index[:, None] * self.heads + head_index).flatten(0, 1)
        out = self._compute_weight().flatten(0, 1)[:, None] @ nn.functional.embedding(
            row_index, rows
        )
        out = out.view(h.size(0), self.heads, *h.shape[1:3], -1).permute(2, 0, 3, 1, 4)
        return from_time_major(out.flatten(3), x)

    def _compute_weight(self) -> Tensor:
        """Return `[node, head, source]`."""
        source_mask = _find_first_occurrences(self.source_index)[:, None]
        initial_weight = nn.functional.normalize(self.head_mask * source_mask, p=1, dim=2)
        return initial_weight + self.weight_offset * source_mask


class LagConv(nn.Module):
    r"""Forecast each node from its sources' past, by a filter over lags on each edge.

    $$
    \hat{x}_{i,T+h} = \sum_{j=1}^{k} \sum_{l=h}^{L} w_{ijl} \, x_{s(i,j),T+h-l},
    $$

    where $s(i,j)$ is source $j$ of node $i$, and $T$ is the last input step. An edge with a travel
    time of $d$ steps needs only $w_{ijd}$, and then informs the first $d$ steps of the horizon. Each
    channel has its own filters, which start at zero.

    Args:
        channels: The size of each input and output sample.
        source_index: `[node, k]`, the sources of each node, such as `Spec.leads`. It is part of
            `state_dict`. A repeated source is ignored, so pad a row with repeats.
        max_lag: The filter length $L$.
        ahead: The lead times $h$ of the output steps, such as `Spec.ahead`.

    Shapes:
        - x: `[batch, time, node, channels]`, with at least `max_lag` steps
        - output: `[batch, len(ahead), node, channels]`

    Examples:
        >>> source_index = torch.tensor([[1, 2], [2, 0], [0, 1]])
        >>> layer = sg.nn.LagConv(1, source_index, max_lag=12, ahead=range(1, 7))
        >>> layer(torch.randn(16, 12, 3, 1)).shape
        torch.Size([16, 6, 3, 1])
    """

    source_index: Tensor
    step_mask: Tensor

    def __init__(self, channels: int, source_index: Tensor, max_lag: int, ahead: Sequence[int]):
        super().__init__()
        self.channels = channels
        self.max_lag = max_lag
        node_count, source_count = source_index.shape
        self.register_buffer("source_index", source_index.clone())
        # An input step and a lag contribute to the output step at their sum.
        steps = torch.arange(1 - max_lag, 1)[:, None] + torch.arange(1, max_lag + 1)
        step_mask = steps.flatten()[:, None] == torch.tensor(list(ahead))
        self.register_buffer("step_mask", step_mask.float(), persistent=False)
        self.weight = nn.Parameter(torch.zeros(node_count, channels, source_count, max_lag))

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the filters to the last `max_lag` steps of `x`."""
        check_channels(x, self.channels)
        if x.dim() != 4 or x.size(1) < self.max_lag:
            raise InvalidArgumentError(
                f"Expected x of shape [batch, time, node, channel] with at least "
                f"max_lag={self.max_lag} steps, got {list(x.shape)}."
            )
        series = (
            x[:, -self.max_lag :].permute(2, 3, 0, 1).flatten(2)
        )  # [node, channel, batch × time]
        sources = series[self.source_index].permute(0, 2, 3, 1)
        weight = self.weight * _find_first_occurrences(self.source_index)[:, None, :, None]
        products = sources @ weight  # [node, channel, batch × time, lag]
        products = products.reshape(*series.shape[:2], x.size(0), len(self.step_mask))
        return (products @ self.step_mask).permute(2, 3, 0, 1)


def _find_first_occurrences(source_index: Tensor) -> Tensor:
    """Return the mask of the entries that do not repeat an earlier one of their row."""
    positions = torch.arange(source_index.size(1), device=source_index.device)
    is_equal = source_index[:, :, None] == source_index[:, None]
    return ~(is_equal & (positions < positions[:, None])).any(2)

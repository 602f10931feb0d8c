"""Layers that give each node context: its identity, the time, and the state of all other nodes."""

import math

import torch
from torch import Tensor, nn

from stgraph.nn.contract import Batch, Spec
from stgraph.nn.ops.layout import from_time_major, to_time_major
from stgraph.nn.temporal import LagPool, TemporalConv

_LOGIT_SCALE = 4  # lets small optimizer steps make a hub selective


class ContextEmbedding(nn.Module):
    r"""Embed the node, the time and the weekday of the origin, and the known covariates.

    After Shao et al., "Spatial-Temporal Identity" (CIKM 2022):

    $$
    c_i = E_i + \phi(\tau)^\top T + D_w + f(k_i),
    $$

    where $\phi(\tau)$ are the first Fourier harmonics of the time of day, so that adjacent steps share
    what they learn; $w$ is the weekday, with a holiday counted as `spec.rest_day`; and $f$ is a linear
    map of the known covariates $k_i$ over the horizon. $E$, $T$ and $D$ are initialized to zero, so a
    node or a weekday that does not occur in training adds nothing.

    Args:
        spec: The sizes of the data.
        channels: The size of the embedding.
        harmonics: The number of harmonics of the time of day.

    Shapes:
        - batch: a `Batch`
        - output: `[batch, 1, node, channels]`

    Examples:
        >>> spec = sg.Spec(4, 2, 0, out_channels=1, window=12, horizon=3, steps_per_day=24)
        >>> calendar = torch.zeros(16, 12 + 3, dtype=torch.long)
        >>> x, known = torch.randn(16, 12, 4, 2), torch.empty(16, 3, 4, 0)
        >>> no_edges = torch.empty(2, 0, dtype=torch.long), torch.empty(0)
        >>> batch = sg.Batch(x, known, calendar, calendar, calendar, *no_edges)
        >>> sg.nn.ContextEmbedding(spec, 8)(batch).shape
        torch.Size([16, 1, 4, 8])
    """

    fourier_features: Tensor

    def __init__(self, spec: Spec, channels: int, harmonics: int = 12):
        super().__init__()
        self.origin_step = spec.window - 1
        self.rest_day = spec.rest_day
        phase = torch.arange(spec.steps_per_day)[:, None] * torch.arange(1, harmonics + 1)
        angle = phase * (2 * math.pi / spec.steps_per_day)
        fourier_features = torch.cat([angle.sin(), angle.cos()], 1)
        self.register_buffer("fourier_features", fourier_features, persistent=False)
        self.node = nn.Parameter(torch.zeros(spec.num_nodes, 1, channels))
        self.time = nn.Parameter(torch.zeros(2 * harmonics, channels))
        self.day = nn.Parameter(torch.zeros(7, channels))
        self.pool = LagPool(spec.horizon)
        self.known = None
        if spec.known_channels:
            self.known = TemporalConv(spec.known_channels, channels, self.pool.length)

    def forward(self, batch: Batch) -> Tensor:
        """Compute the embedding of each node in each window of `batch`."""
        is_holiday = batch.holiday[:, self.origin_step] > 0
        weekday = batch.day_of_week[:, self.origin_step].masked_fill(is_holiday, self.rest_day)
        time_embedding = self.fourier_features[batch.time_of_day[:, self.origin_step]] @ self.time
        calendar_embedding = time_embedding + nn.functional.embedding(weekday, self.day)
        out = (self.node + calendar_embedding).transpose(0, 1)[:, None]
        if self.known is not None:
            out = out + self.known(self.pool(batch.known.flip(1)))
        return out


class GlobalMix(nn.Module):
    r"""Mix all nodes through a few learned hubs, at a cost that is linear in the number of nodes.

    $$
    X' = U \left( \operatorname{softmax}(P) \, X \, \Theta + b \right)
    $$

    Each hub is a weighted mean of the nodes, with the logits $P$. Each node receives its own linear
    combination $U$ of the hubs.

    Args:
        channels: The size of each input and output sample.
        num_nodes: The number of nodes.
        hubs: The number of hubs.

    Shapes:
        - x: `[..., num_nodes, channels]`
        - output: `[..., num_nodes, channels]`

    Examples:
        >>> sg.nn.GlobalMix(8, num_nodes=100, hubs=4)(torch.randn(16, 100, 8)).shape
        torch.Size([16, 100, 8])
    """

    def __init__(self, channels: int, num_nodes: int, hubs: int = 16):
        super().__init__()
        self.channels = channels
        self.pool_logits = nn.Parameter(torch.randn(hubs, num_nodes) * 0.1)
        self.unpool_weight = nn.Parameter(torch.randn(num_nodes, hubs) * 0.05)
        self.transform = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """Mix the node features `x`."""
        h = to_time_major(x, self.channels)
        step_count = h.size(0)
        pool_weight = (_LOGIT_SCALE * self.pool_logits).softmax(1)
        hubs = pool_weight.expand(step_count, -1, -1) @ h.flatten(2)
        hubs = self.transform(hubs.unflatten(2, (-1, self.channels))).flatten(2)
        out = self.unpool_weight.expand(step_count, -1, -1) @ hubs
        return from_time_major(out.view(h.shape), x)

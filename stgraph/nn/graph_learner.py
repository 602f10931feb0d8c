"""A sparse, directed graph that is learned from node embeddings."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from stgraph.nn.ops.backend import is_tracing

MAX_DENSE_NODES = 1024  # up to this size, all pairs are ranked at every call
_MAX_REFRESH_INTERVAL = 100  # training calls between two rankings of a larger graph
_MAX_BLOCK_ELEMENTS = 2**22  # scores in memory at once
_INITIAL_EMBEDDING_STD = 0.02


def _disable_autocast(x: Tensor) -> torch.autocast:
    """In bfloat16, too many scores would tie."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


class TopKGraphLearner(nn.Module):
    r"""Learn a sparse, directed graph from node embeddings.

    From Wu et al., "Connecting the Dots" (KDD 2020):

    $$
    M_n = \tanh(a \, \theta_n(E_n)), \qquad
    A = \operatorname{ReLU} \left( \tanh \left( a \, (M_1 M_2^\top - M_2 M_1^\top) \right) \right).
    $$

    Each node keeps its `k` strongest sources. They are ranked before the outer $\tanh$, so that no
    noise is needed to break ties. The embeddings start small: at the authors' unit variance, the
    outer $\tanh$ of the strongest edges is saturated, and they receive no gradient.

    Above 1,024 nodes no tensor of size $N \times N$ is stored, and eager training reuses a ranking
    for $\lceil (N / 1024)^2 \rceil$ calls, at most 100; with a `prior`, always for 100. In evaluation
    mode, and under `torch.compile`, `torch.export` and `torch.func`, the ranking is always current.

    Args:
        num_nodes: The number of nodes $N$.
        k: The number of sources of each node, at most `num_nodes`.
        embedding_dim: The size of the node embeddings.
        saturation: The factor $a$.
        prior: `[node, any]`, initial sources of each node. Each has a learned bias on its score.
            It is part of `state_dict`.

    Shapes:
        - output: `edge_index` of shape `[2, num_nodes * k]`, and `edge_weight` of shape
          `[num_nodes * k]`. A weight can be 0.

    Examples:
        >>> edge_index, edge_weight = sg.nn.TopKGraphLearner(10, k=3)()
        >>> edge_index.shape, edge_weight.shape
        (torch.Size([2, 30]), torch.Size([30]))
    """

    source_index: Tensor
    prior: Tensor | None

    def __init__(
        self,
        num_nodes: int,
        k: int = 20,
        embedding_dim: int = 40,
        saturation: float = 3.0,
        *,
        prior: Tensor | None = None,
    ):
        super().__init__()
        self.num_nodes = num_nodes
        self.k = min(k, num_nodes)
        self.saturation = saturation
        self.embedding1 = nn.Parameter(torch.empty(num_nodes, embedding_dim))
        self.embedding2 = nn.Parameter(torch.empty(num_nodes, embedding_dim))
        self.theta1 = nn.Linear(embedding_dim, embedding_dim)
        self.theta2 = nn.Linear(embedding_dim, embedding_dim)
        self.prior_bias = nn.Parameter(torch.empty(prior.shape)) if prior is not None else None
        self.register_buffer("prior", None if prior is None else prior.clone())
        source_index = torch.zeros(num_nodes, self.k, dtype=torch.long)
        self.register_buffer("source_index", source_index, persistent=False)
        self._call_count = 0
        self._ranked_inputs: list[Tensor] = []
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        for embedding, theta in (self.embedding1, self.theta1), (self.embedding2, self.theta2):
            nn.init.normal_(embedding, std=_INITIAL_EMBEDDING_STD)
            theta.reset_parameters()
            nn.init.zeros_(theta.bias)
        if self.prior_bias is not None:
            self.prior_bias.data[:] = 0.5 / torch.arange(1, self.prior_bias.size(1) + 1).sqrt()
        self._call_count = 0

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. The next training call ranks a large graph again."""
        self._call_count = 0
        return super().train(mode)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return `edge_index` and `edge_weight` of the current graph."""
        left, right = self._compute_factors()
        if self.num_nodes <= MAX_DENSE_NODES:
            score, source = self._score_rows(left, right, slice(None)).topk(self.k)
        else:
            source = self._get_sources(left, right)
            score = self._score_edges(left, right, source)
        target = torch.arange(self.num_nodes, device=left.device)[:, None].expand_as(source)
        edge_weight = (self.saturation * score).tanh().relu().masked_fill(source == target, 0)
        return torch.stack([source.flatten(), target.flatten()]), edge_weight.flatten()

    @torch.no_grad()
    def refresh(self) -> None:
        """Rank all pairs of a large graph now, in blocks of rows."""
        left, right = self._compute_factors()
        self.source_index.copy_(self._rank_in_blocks(left, right))
        self._ranked_inputs = [tensor.clone() for tensor in self._list_ranking_inputs(left)]

    def count_call(self) -> None:
        """Count a training call, and rank a large graph again if that is due.

        `forward` calls this. A training loop that replays a CUDA graph must call it instead.
        """
        if self.num_nodes > MAX_DENSE_NODES and self._call_count % self._refresh_interval == 0:
            self.refresh()
        self._call_count += 1

    @property
    def _refresh_interval(self) -> int:
        if self.prior is not None:
            return _MAX_REFRESH_INTERVAL
        # Without a prior, only a new ranking finds edges. Its cost per call is that of a dense graph.
        return min(math.ceil((self.num_nodes / MAX_DENSE_NODES) ** 2), _MAX_REFRESH_INTERVAL)

    def _get_sources(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the sources in a large graph. Traced code can neither count calls nor cache."""
        if is_tracing():
            return self._rank_in_blocks(left.detach(), right.detach())
        if self.training:
            self.count_call()
        elif not self._is_ranking_current(left):
            self.refresh()
        return self.source_index.clone()

    def _rank_in_blocks(self, left: Tensor, right: Tensor) -> Tensor:
        block_size = max(1, _MAX_BLOCK_ELEMENTS // self.num_nodes)
        blocks = [
            self._score_rows(left, right, slice(start, start + block_size)).topk(self.k).indices
            for start in range(0, self.num_nodes, block_size)
        ]
        return torch.cat(blocks)

    def _list_ranking_inputs(self, left: Tensor) -> list[Tensor]:
        return [tensor for tensor in (left, self.prior, self.prior_bias) if tensor is not None]

    def _is_ranking_current(self, left: Tensor) -> bool:
        pairs = zip(self._ranked_inputs, self._list_ranking_inputs(left))
        return bool(self._ranked_inputs) and all(
            torch.equal(old.to(new), new) for old, new in pairs
        )

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._call_count = 0  # the ranking belongs to the previous parameters

    def _compute_factors(self) -> tuple[Tensor, Tensor]:
        """Return two matrices such that the scores are `left @ right.T`."""
        with _disable_autocast(self.embedding1):
            first = (self.saturation * self.theta1(self.embedding1)).tanh()
            second = (self.saturation * self.theta2(self.embedding2)).tanh()
        left = torch.cat([first, -second], dim=1)
        right = torch.cat([second, first], dim=1)
        # A mean in place of the sum keeps the embeddings from dominating the bias of the prior.
        return (left if self.prior_bias is None else left / left.size(1)), right

    def _score_rows(self, left: Tensor, right: Tensor, rows: slice) -> Tensor:
        with _disable_autocast(left):
            scores = left[rows] @ right.T
        if self.prior is not None and self.prior_bias is not None:
            scores = scores.scatter_add(1, self.prior[rows], self.prior_bias[rows])
        return scores

    def _score_edges(self, left: Tensor, right: Tensor, source: Tensor) -> Tensor:
        scores = (nn.functional.embedding(source, right) * left[:, None]).sum(2)
        if self.prior is not None and self.prior_bias is not None:
            is_in_prior = source[..., None] == self.prior[:, None]
            scores = scores + self.prior_bias[:, None].where(is_in_prior, 0).sum(2)
        return scores

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_nodes}, k={self.k})"

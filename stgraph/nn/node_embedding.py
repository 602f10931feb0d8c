"""A learned vector for each node."""

import torch
from torch import Tensor, nn


class NodeEmbedding(nn.Module):
    r"""Hold a learned vector for each node, with which shared layers can tell the nodes apart.

    The entries are initialized from $\mathcal{U}(-1 / \sqrt{c}, 1 / \sqrt{c})$ for $c$ channels.

    Args:
        num_nodes: The number of nodes.
        channels: The size of each vector.

    Attributes:
        weight: The vectors, `[num_nodes, channels]`.

    Shapes:
        - n_id: `[node]`, optional
        - output: `[node, channels]`, which broadcasts against `[..., node, channels]`

    Examples:
        >>> embedding = sg.nn.NodeEmbedding(4, 8)
        >>> (torch.randn(16, 12, 4, 8) + embedding()).shape
        torch.Size([16, 12, 4, 8])
        >>> embedding(n_id=torch.tensor([3, 0])).shape
        torch.Size([2, 8])
    """

    def __init__(self, num_nodes: int, channels: int):
        super().__init__()
        self.num_nodes = num_nodes
        self.channels = channels
        self.weight = nn.Parameter(torch.empty(num_nodes, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all learnable parameters."""
        bound = self.channels**-0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, n_id: Tensor | None = None) -> Tensor:
        """Return the vectors of the nodes with the indices `n_id`, by default of all nodes."""
        return self.weight if n_id is None else nn.functional.embedding(n_id, self.weight)

    def extra_repr(self) -> str:
        """Return the sizes, for `repr`."""
        return f"{self.num_nodes}, {self.channels}"

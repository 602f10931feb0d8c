"""STID: a perceptron with spatial and temporal identity embeddings."""

import torch
from torch import Tensor, nn

from stgraph.nn import Batch, Spec


class STID(nn.Module):
    """Apply a residual perceptron to embeddings of the window, the node, the time and the weekday.

    From Shao et al., "Spatial-Temporal Identity" (CIKM 2022).

    Args:
        spec: The sizes of the data.
        embedding_dim: The size of each of the four embeddings.
        layers: The number of residual layers.
        dropout: The dropout probability in each layer.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("stid", horizon=3, embedding_dim=8)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    takes_unseen_sensors = True

    def __init__(self, spec: Spec, embedding_dim: int = 32, layers: int = 3, dropout: float = 0.15):
        super().__init__()
        self.spec = spec
        input_size = spec.window * spec.in_channels + spec.horizon * spec.known_channels
        self.series = nn.Linear(input_size, embedding_dim)
        self.node = _make_embedding(spec.num_nodes, embedding_dim)
        self.time = _make_embedding(spec.steps_per_day, embedding_dim)
        self.day = _make_embedding(7, embedding_dim)
        hidden = 4 * embedding_dim
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, hidden)
            )
            for _ in range(layers)
        )
        self.output = nn.Linear(hidden, spec.horizon * spec.out_channels)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        series = torch.cat([x.transpose(1, 2).flatten(2) for x in (batch.x, batch.known)], dim=2)
        origin = slice(self.spec.window - 1, self.spec.window)
        time = nn.functional.embedding(batch.time_of_day[:, origin], self.time)
        day = nn.functional.embedding(batch.day_of_week[:, origin], self.day)
        h = torch.cat(torch.broadcast_tensors(self.series(series), self.node, time, day), dim=2)
        for layer in self.layers:
            h = h + layer(h)
        return self.output(h).unflatten(2, (self.spec.horizon, -1)).transpose(1, 2)


def _make_embedding(num_embeddings: int, embedding_dim: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(num_embeddings, embedding_dim)))

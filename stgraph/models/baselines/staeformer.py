"""STAEformer: transformers along time and across nodes, on adaptive embeddings."""

import torch
from torch import Tensor, nn

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn import Batch, SequenceHead, Spec


class STAEformer(nn.Module):
    """Embed each reading, and apply a transformer along time and another across the nodes.

    From Liu et al., "Spatio-Temporal Adaptive Embedding" (CIKM 2023). The attention across the
    nodes is a dense N × N matrix at each step. The signal's graph is not used.

    Args:
        spec: The sizes of the data.
        embedding_dim: The size of the embeddings of the reading, the time of day and the weekday.
        adaptive_dim: The size of the learned embedding of each node at each step of the window.
        feed_forward: The hidden size of each layer's feed-forward network.
        heads: The number of attention heads.
        layers: The number of layers of each transformer.
        dropout: The dropout probability before each residual sum.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("staeformer", horizon=3, heads=1)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    def __init__(
        self,
        spec: Spec,
        embedding_dim: int = 24,
        adaptive_dim: int = 80,
        feed_forward: int = 256,
        heads: int = 4,
        layers: int = 3,
        dropout: float = 0.1,
    ):
        super().__init__()
        channels = 3 * embedding_dim + adaptive_dim
        if channels % heads:
            raise InvalidArgumentError(
                f"3 * embedding_dim + adaptive_dim = {channels} must be a multiple of heads={heads}."
            )
        self.window = spec.window
        self.reading = nn.Linear(spec.in_channels, embedding_dim)
        self.time = nn.Embedding(spec.steps_per_day, embedding_dim)
        self.day = nn.Embedding(7, embedding_dim)
        self.adaptive = nn.Parameter(torch.empty(spec.window, spec.num_nodes, adaptive_dim))
        nn.init.xavier_uniform_(self.adaptive)
        self.temporal_encoder = _build_encoder(channels, feed_forward, heads, layers, dropout)
        self.spatial_encoder = _build_encoder(channels, feed_forward, heads, layers, dropout)
        self.head = SequenceHead(spec, spec.window * channels)

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        batch_size, step_count, num_nodes, _ = batch.x.shape
        h = self.temporal_encoder(_flatten_nodes(self._embed_readings(batch)))
        h = h.unflatten(0, (batch_size, num_nodes)).transpose(1, 2)
        h = self.spatial_encoder(h.flatten(0, 1)).unflatten(0, (batch_size, step_count))
        forecast = self.head(_flatten_nodes(h).flatten(1), _flatten_nodes(batch.known))
        return forecast.unflatten(0, (batch_size, num_nodes)).transpose(1, 2)

    def _embed_readings(self, batch: Batch) -> Tensor:
        embeddings = [
            self.reading(batch.x),
            self.time(batch.time_of_day[:, : self.window, None]),
            self.day(batch.day_of_week[:, : self.window, None]),
            self.adaptive,
        ]
        leading_shape = batch.x.shape[:3]
        return torch.cat([embedding.expand(*leading_shape, -1) for embedding in embeddings], dim=3)


def _flatten_nodes(x: Tensor) -> Tensor:
    """Map `[batch, time, node, channel]` to `[batch * node, time, channel]`."""
    return x.transpose(1, 2).flatten(0, 1)


def _build_encoder(
    channels: int, feed_forward: int, heads: int, layer_count: int, dropout: float
) -> nn.Sequential:
    encoder = nn.Sequential()
    for _ in range(layer_count):
        # There is no dropout inside the attention or the feed-forward network.
        layer = nn.TransformerEncoderLayer(channels, heads, feed_forward, 0.0, batch_first=True)
        layer.dropout1.p = dropout
        layer.dropout2.p = dropout
        encoder.append(layer)
    return encoder

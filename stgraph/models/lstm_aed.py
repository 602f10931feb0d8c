"""LSTM AE-D: an encoder-decoder with attention, for day-ahead flow curves."""

import torch
from torch import Tensor, nn

from stgraph.nn import Spec


class LSTMAED(nn.Module):
    r"""Decode the horizon from attention-weighted means of an LSTM encoder's outputs.

    From Cao, Mao and Shi. The attention weights depend on the encoder's outputs $h_t$ only. The
    decoder's input at step $s$ of the horizon is

    $$
    c_s = \sum_t \alpha_{st} h_t, \qquad
    \alpha_{st} = \mathrm{softmax}_t\big(w_s^\top \tanh(W h_t + b) + b_s\big).
    $$

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of the encoder and the decoder.
        dropout: The dropout probability of the context vectors $c_s$.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.LSTMAED.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 64, dropout: float = 0.0):
        super().__init__()
        self.encoder = nn.LSTM(spec.in_channels, hidden, batch_first=True)
        self.score = nn.Sequential(
            nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, spec.horizon)
        )
        self.dropout = nn.Dropout(dropout)
        self.decoder = nn.LSTM(hidden + spec.known_channels, hidden, batch_first=True)
        self.output = nn.Linear(hidden, spec.out_channels)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        encoded, final_state = self.encoder(x)
        context = self.dropout(self._compute_attention(encoded) @ encoded)
        decoded, _ = self.decoder(torch.cat([context, known], dim=2), final_state)
        return self.output(decoded)

    def attention(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the weight of each input step for each output step, `[batch, horizon, window]`."""
        encoded, _ = self.encoder(x)
        return self._compute_attention(encoded)

    def _compute_attention(self, encoded: Tensor) -> Tensor:
        return self.score(encoded).transpose(1, 2).softmax(2)

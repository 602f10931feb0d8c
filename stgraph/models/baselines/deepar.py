"""DeepAR: a probabilistic autoregressive LSTM."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import StudentT

from stgraph.nn import Spec, masked_mean

_MIN_SCALE = 1e-3  # keeps the likelihood of a constant series finite

type _LSTMState = tuple[Tensor, Tensor]


class DeepAR(nn.Module):
    r"""Predict a Student's t distribution for each step with an autoregressive LSTM.

    From Salinas et al. (2020).

    $$
    h_t = \mathrm{LSTM}(h_{t-1}, y_{t-1}, k_t), \qquad
    y_t \sim \mathrm{StudentT}\big(\nu, \mu(h_t), \sigma(h_t)\big),
    $$

    where $k_t$ are the inputs known in advance. Training maximizes the likelihood, with the true
    $y_{t-1}$ as input. `forward` feeds back the location $\mu$, and `sample` feeds back a sample.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of the LSTM.
        layers: The number of LSTM layers.
        degrees: The degrees of freedom $\nu$.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.DeepAR.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 40, layers: int = 2, degrees: float = 3.0):
        super().__init__()
        self.out_channels = spec.out_channels
        self.degrees = degrees
        # The window and the horizon have separate channels, which are 0 during the other.
        self.past_channels = spec.in_channels
        self.future_channels = spec.out_channels + spec.known_channels
        input_size = self.past_channels + self.future_channels
        self.lstm = nn.LSTM(input_size, hidden, layers, batch_first=True)
        self.output = nn.Linear(hidden, 2 * spec.out_channels)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the location of each step's distribution, `[batch, horizon, target]`."""
        return self._unroll_horizon(x, known, should_sample=False)

    def sample(self, x: Tensor, known: Tensor) -> Tensor:
        """Draw one path by ancestral sampling, `[batch, horizon, target]`."""
        return self._unroll_horizon(x, known, should_sample=True)

    def loss(self, x: Tensor, known: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the mean negative log-likelihood of the elements of `y` that `mask` selects."""
        previous = nn.functional.pad(y[:, :-1], (0, 0, 1, 0))
        location, scale, _ = self._decode_steps(previous, known, self._encode_window(x))
        # `StudentT.log_prob` validates its arguments on the host, which stalls a GPU.
        nu = self.degrees
        constant = math.lgamma(nu / 2) - math.lgamma((nu + 1) / 2) + math.log(nu * math.pi) / 2
        tail = (nu + 1) / 2 * (((y - location) / scale).square() / nu).log1p()
        return masked_mean(constant + scale.log() + tail, mask)

    def _encode_window(self, x: Tensor) -> _LSTMState:
        _, state = self.lstm(nn.functional.pad(x, (0, self.future_channels)))
        return state

    def _decode_steps(
        self, previous: Tensor, known: Tensor, state: _LSTMState
    ) -> tuple[Tensor, Tensor, _LSTMState]:
        """Return each step's location and scale, and the final state."""
        inputs = nn.functional.pad(torch.cat([previous, known], 2), (self.past_channels, 0))
        h, state = self.lstm(inputs, state)
        location, scale = self.output(h).float().chunk(2, dim=2)
        return location, nn.functional.softplus(scale) + _MIN_SCALE, state

    def _unroll_horizon(self, x: Tensor, known: Tensor, should_sample: bool) -> Tensor:
        state = self._encode_window(x)
        previous = torch.zeros_like(x[:, :1, : self.out_channels])
        outputs = []
        for known_step in known.split(1, dim=1):
            location, scale, state = self._decode_steps(previous, known_step, state)
            previous = (
                StudentT(self.degrees, location, scale).sample() if should_sample else location
            )
            outputs.append(previous)
        return torch.cat(outputs, dim=1)

"""RGST and its two ablations, which forecast demand on a city grid."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.nn import Spec, masked_mean
from stgraph.utils.validation import check_choice

_VARIANCE_SHIFT = 3  # variances start near 0.05, so that noise does not dominate the first codes
_MIN_VARIANCE = 1e-6  # keeps the logarithm in the KL term finite
_EXTERNAL_FEATURE_COUNT = 32  # the size of the embedding of the inputs that all cells share


class Gaussian(NamedTuple):
    """Independent normal distributions, of shape `[batch, step, feature]`."""

    mean: Tensor
    variance: Tensor

    def sample(self) -> Tensor:
        """Draw a reparameterized sample."""
        return self.mean + self.variance.sqrt() * torch.randn_like(self.mean)

    def select_step(self, step: int) -> "Gaussian":
        """Return one step, and keep its dimension."""
        return Gaussian(self.mean[:, step : step + 1], self.variance[:, step : step + 1])

    def append_steps(self, other: "Gaussian") -> "Gaussian":
        """Return the steps of this distribution, followed by those of `other`."""
        return Gaussian(*(torch.cat(pair, dim=1) for pair in zip(self, other)))


def _to_variance(unconstrained: Tensor) -> Tensor:
    return nn.functional.softplus(unconstrained - _VARIANCE_SHIFT) + _MIN_VARIANCE


class RGSTCG(nn.Module):
    """Encode each step of the grid with a CNN, and the sequence of codes with a GRU.

    This is RGST-CG, the deterministic ablation of `RGST`.

    Args:
        spec: The sizes of the data.
        features: The size of the codes and the states.
        channels: The number of channels of the CNN.
        gamma: The weight of the KL term, in the variants that have Gaussian codes.
        local: The number of channels of a second decoder, which reads the window of each cell's
            3 × 3 neighborhood. 0 disables it.

    Shapes:
        `[batch, window, in_channels, row, col], [batch, horizon, known_channels, row, col]
        -> [batch, horizon, target, row, col]`

    Examples:
        >>> cells = torch.cartesian_prod(torch.arange(2), torch.arange(4))
        >>> spec = sg.Spec(8, 1, known_channels=0, out_channels=1, window=6, horizon=3, cells=cells)
        >>> module = sg.models.RGSTCG.wraps(spec, features=8)
        >>> module(torch.randn(5, 6, 1, 2, 4), torch.zeros(5, 3, 0, 2, 4)).shape
        torch.Size([5, 3, 1, 2, 4])
    """

    loss_weight: Tensor

    def __init__(
        self,
        spec: Spec,
        features: int = 128,
        channels: int = 8,
        gamma: float = 1e-5,
        local: int = 0,
    ):
        super().__init__()
        assert spec.cells is not None  # OnGrid has checked it
        height, width = (spec.cells.amax(0) + 1).tolist()
        self.output_shape = spec.horizon, spec.out_channels, height, width
        self.gamma = gamma
        self.num_cells = spec.num_nodes
        self.cell_channels = spec.in_channels - spec.shared_channels
        self.cell_known_channels = spec.known_channels - spec.shared_known
        self.cnn = nn.Sequential(
            nn.Conv2d(self.cell_channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )
        embedding_size = channels * math.ceil(height / 2) * math.ceil(width / 2)
        self.external = None
        if spec.shared_channels:
            self.external = nn.Linear(spec.shared_channels, _EXTERNAL_FEATURE_COUNT)
            embedding_size += _EXTERNAL_FEATURE_COUNT
        self._build_recurrence(embedding_size, features)
        decoder_input_size = features + spec.horizon * spec.shared_known
        self.decoder = nn.Sequential(nn.Linear(decoder_input_size, features), nn.ReLU())
        self.local_decoder = LocalDecoder(spec, features, local, height, width) if local else None
        self.output = None if local else nn.Linear(features, math.prod(self.output_shape))
        loss_weight = torch.ones(self.output_shape[1:])
        if spec.importance is not None:
            loss_weight[:, spec.cells[:, 0], spec.cells[:, 1]] = spec.importance.T.square()
        self.register_buffer("loss_weight", loss_weight, persistent=False)

    def _build_recurrence(self, embedding_size: int, features: int) -> None:
        self.code = nn.Linear(embedding_size, features)
        self.gru = nn.GRU(features, features, batch_first=True)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast from the mean state, `[batch, horizon, target, row, col]`."""
        forecast, _ = self._compute_forecast(x, known, draw=False)
        return forecast

    def loss(self, x: Tensor, known: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """Return the squared error summed over the cells, plus `gamma` times the KL term."""
        forecast, kl_divergence = self._compute_forecast(x, known, draw=True)
        error = masked_mean((forecast - y).square() * self.loss_weight, mask)
        return self.num_cells * error + self.gamma * kl_divergence

    def space(self, x: Tensor) -> Tensor:
        r"""Embed each step of the grid $X_t$, with the inputs $F_t$ that all cells share.

        $$
        Z_t = \mathrm{Flatten}(\mathrm{CNN}(X_t)) \,\Vert\, (W_F F_t + b_F)
        $$

        Args:
            x: The window, `[batch, window, in_channels, row, col]`.

        Returns:
            The embeddings $Z_t$, `[batch, window, size]`.
        """
        z = self.cnn(x[:, :, : self.cell_channels].flatten(0, 1)).unflatten(0, (-1, x.size(1)))
        if self.external is None:
            return z
        return torch.cat([z, self.external(x[:, :, self.cell_channels :, 0, 0])], dim=2)

    def state(self, z: Tensor, draw: bool) -> tuple[Tensor, Tensor]:
        """Run the recurrence over the embedded steps.

        Args:
            z: The result of `space`.
            draw: Whether the Gaussian variants use samples in place of means.

        Returns:
            The final state, `[batch, features]`, and the KL term.
        """
        states, _ = self.gru(self.code(z))
        return states[:, -1], z.new_zeros(())

    def _compute_forecast(self, x: Tensor, known: Tensor, draw: bool) -> tuple[Tensor, Tensor]:
        """Return the forecast and the KL term."""
        state, kl_divergence = self.state(self.space(x), draw)
        shared_known = known[:, :, self.cell_known_channels :, 0, 0].flatten(1)
        global_state = self.decoder(torch.cat([state, shared_known], 1))
        if self.local_decoder is not None:
            forecast = self.local_decoder(
                x[:, :, : self.cell_channels], known[:, :, : self.cell_known_channels], global_state
            )
        elif self.output is not None:
            forecast = self.output(global_state)
        return forecast.reshape(-1, *self.output_shape), kl_divergence


class RGSTG(RGSTCG):
    """Encode each step of the grid as a Gaussian, and samples of these codes with a GRU.

    This is RGST-G, the ablation of `RGST` without self-attention. Its arguments and shapes are
    those of `RGSTCG`.

    Examples:
        >>> cells = torch.cartesian_prod(torch.arange(2), torch.arange(4))
        >>> spec = sg.Spec(8, 1, known_channels=0, out_channels=1, window=6, horizon=3, cells=cells)
        >>> module = sg.models.RGSTG.wraps(spec, features=8)
        >>> module(torch.randn(5, 6, 1, 2, 4), torch.zeros(5, 3, 0, 2, 4)).shape
        torch.Size([5, 3, 1, 2, 4])
    """

    def _build_recurrence(self, embedding_size: int, features: int) -> None:
        super()._build_recurrence(embedding_size, features)
        self.code_variance = nn.Linear(embedding_size, features)

    def _encode_steps(self, z: Tensor) -> tuple[Gaussian, Tensor]:
        """Return the codes, and their KL divergence from the standard normal distribution."""
        mean = self.code(z)
        variance = _to_variance(self.code_variance(z))
        kl_divergence = (mean.square() + variance - 1 - variance.log()).sum(2).mean() / 2
        return Gaussian(mean, variance), kl_divergence

    def state(self, z: Tensor, draw: bool) -> tuple[Tensor, Tensor]:
        """Return the final state and the KL term, as `RGSTCG.state` does."""
        codes, kl_divergence = self._encode_steps(z)
        states, _ = self.gru(codes.sample() if draw else codes.mean)
        return states[:, -1], kl_divergence

    def sample(self, x: Tensor, known: Tensor) -> Tensor:
        """Return a forecast from one sample of the Gaussians."""
        forecast, _ = self._compute_forecast(x, known, draw=True)
        return forecast


class RGST(RGSTG):
    r"""Keep a Gaussian state, which self-attention mixes from all earlier states.

    From the RGST paper (2025). Our copy of it lacks the equations of this step, so `mixing` and
    `merge` select among several interpretations. With attention weights $\alpha_s$ on the earlier
    states, the default mixes them into

    $$
    \bar\mu = \sum_s \alpha_s \mu_s, \qquad
    \bar\sigma^2 = \sum_s \alpha_s \big(\sigma_s^2 + (\mu_s - \bar\mu)^2\big).
    $$

    Args:
        spec: The sizes of the data.
        features: The size of the codes and the states.
        channels: The number of channels of the CNN.
        gamma: The weight of the KL term.
        local: The number of channels of the second decoder of `RGSTCG`. 0 disables it.
        mixing: `"mixture"` matches the mean and the variance of the mixture of the earlier states.
            `"sum"` is their weighted sum, as of independent variables.
        merge: How the mixed state is combined with the step's code: by a `"gate"` that averages
            them, a `"dense"` layer, or a `"gru"` cell. With the last two, a dense layer computes
            the variance.

    Shapes:
        `[batch, window, in_channels, row, col], [batch, horizon, known_channels, row, col]
        -> [batch, horizon, target, row, col]`

    Examples:
        >>> cells = torch.cartesian_prod(torch.arange(2), torch.arange(4))
        >>> spec = sg.Spec(8, 1, known_channels=0, out_channels=1, window=6, horizon=3, cells=cells)
        >>> module = sg.models.RGST.wraps(spec, features=8, merge="gru")
        >>> module(torch.randn(5, 6, 1, 2, 4), torch.zeros(5, 3, 0, 2, 4)).shape
        torch.Size([5, 3, 1, 2, 4])
    """

    def __init__(
        self,
        spec: Spec,
        features: int = 128,
        channels: int = 8,
        gamma: float = 1e-5,
        local: int = 0,
        mixing: str = "mixture",
        merge: str = "gate",
    ):
        check_choice("mixing", mixing, ["mixture", "sum"])
        check_choice("merge", merge, ["gate", "dense", "gru"])
        self.mixing = mixing
        self.merge = merge
        super().__init__(spec, features, channels, gamma, local)

    def _build_recurrence(self, embedding_size: int, features: int) -> None:
        self.code = nn.Linear(embedding_size, features)
        self.code_variance = nn.Linear(embedding_size, features)
        self.query = nn.Linear(features, features)
        self.key = nn.Linear(features, features)
        if self.merge == "gate":
            self.gate = nn.Linear(2 * features, features)
        else:
            cell_class = nn.GRUCell if self.merge == "gru" else nn.RNNCell  # a dense layer
            self.next_mean = cell_class(features, features)
            self.next_variance = nn.Linear(2 * features, features)

    def mixed(self, states: Gaussian, alpha: Tensor) -> Gaussian:
        """Mix the earlier states into one Gaussian.

        Args:
            states: The earlier states, `[batch, step, features]`.
            alpha: Their attention weights, `[batch, 1, step]`.

        Returns:
            The mixed state, `[batch, 1, features]`.
        """
        mean = alpha @ states.mean
        if self.mixing == "sum":
            return Gaussian(mean, alpha.square() @ states.variance)
        return Gaussian(mean, alpha @ (states.variance + (states.mean - mean).square()))

    def merged(self, code: Gaussian, past: Gaussian) -> Gaussian:
        """Compute the next state.

        Args:
            code: The code of the current step, `[batch, 1, features]`.
            past: The result of `mixed`.

        Returns:
            The state, `[batch, 1, features]`.
        """
        if self.merge == "gate":
            gate = self.gate(torch.cat([code.mean, past.mean], dim=2)).sigmoid()
            return Gaussian(
                gate * past.mean + (1 - gate) * code.mean,
                gate.square() * past.variance + (1 - gate).square() * code.variance,
            )
        mean = self.next_mean(code.mean[:, 0], past.mean[:, 0])[:, None]
        unconstrained = self.next_variance(torch.cat([code.variance, past.variance], dim=2))
        return Gaussian(mean, _to_variance(unconstrained))

    def recur(self, codes: Gaussian) -> tuple[Gaussian, Tensor]:
        """Run the recurrence over the codes of a window.

        Args:
            codes: The codes, `[batch, step, features]`.

        Returns:
            The final state, `[batch, features]`, and the attention weights,
            `[batch, step, earlier step]`.
        """
        batch_size, step_count, _ = codes.mean.shape
        states = codes.select_step(0)
        keys = self.key(states.mean)
        weights = [codes.mean.new_zeros(batch_size, 1, step_count)]
        for step in range(1, step_count):
            code = codes.select_step(step)
            alpha = (self.query(code.mean) @ keys.mT * keys.size(2) ** -0.5).softmax(2)
            state = self.merged(code, self.mixed(states, alpha))
            states = states.append_steps(state)
            keys = torch.cat([keys, self.key(state.mean)], 1)
            weights.append(nn.functional.pad(alpha, (0, step_count - step)))
        return Gaussian(states.mean[:, -1], states.variance[:, -1]), torch.cat(weights, 1)

    def state(self, z: Tensor, draw: bool) -> tuple[Tensor, Tensor]:
        """Return the final state and the KL term, as `RGSTCG.state` does."""
        codes, kl_divergence = self._encode_steps(z)
        final_state, _ = self.recur(codes)
        return final_state.sample() if draw else final_state.mean, kl_divergence

    def attention(self, x: Tensor, known: Tensor) -> Tensor:
        """Return each later step's weights on earlier states, `[batch, window - 1, window - 1]`."""
        codes, _ = self._encode_steps(self.space(x))
        _, weights = self.recur(codes)
        return weights[:, 1:, :-1]


class LocalDecoder(nn.Module):
    """Forecast each cell from its neighborhood's window, its embedding and the global state."""

    def __init__(self, spec: Spec, features: int, channels: int, height: int, width: int):
        super().__init__()
        in_channels = spec.window * (spec.in_channels - spec.shared_channels)
        in_channels += spec.horizon * (spec.known_channels - spec.shared_known)
        self.neighborhood_conv = nn.Conv2d(in_channels, channels, 3, padding=1)
        self.cell_embedding = nn.Parameter(torch.zeros(channels, height, width))
        self.state_projection = nn.Linear(features, channels)
        self.output = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(channels, channels, 1),
            nn.ReLU(),
            nn.Conv2d(channels, spec.horizon * spec.out_channels, 1),
        )

    def forward(self, x: Tensor, known: Tensor, global_state: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon * target, row, col]`."""
        h = self.neighborhood_conv(torch.cat([x.flatten(1, 2), known.flatten(1, 2)], dim=1))
        h = h + self.cell_embedding + self.state_projection(global_state)[:, :, None, None]
        return self.output(h)

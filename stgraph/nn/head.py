"""Output layers."""

from torch import Tensor, nn

from stgraph.nn.contract import Spec
from stgraph.nn.temporal import TemporalConv

_KNOWN_EMBEDDING_DIM = 8


class ForecastHead(nn.Module):
    r"""Map the features of each node to all steps of the horizon.

    $$
    \hat{y}_i = W_2 \operatorname{ReLU}(W_1 \operatorname{ReLU}(x_i) + b_1) + b_2
    $$

    Args:
        spec: The sizes of the data.
        in_channels: The size of each input sample.
        hidden: The size of the hidden layer.

    Shapes:
        - x: `[batch, 1, node, in_channels]`
        - output: `[batch, horizon, node, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> sg.nn.ForecastHead(spec, 8, hidden=32)(torch.randn(16, 1, 4, 8)).shape
        torch.Size([16, 3, 4, 1])
    """

    def __init__(self, spec: Spec, in_channels: int, hidden: int):
        super().__init__()
        self.horizon = spec.horizon
        self.hidden = TemporalConv(in_channels, hidden)
        self.output = TemporalConv(hidden, spec.horizon * spec.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the forecast from the node features `x`."""
        out = self.output(self.hidden(x.relu()).relu())
        return out.squeeze(1).unflatten(-1, (self.horizon, -1)).transpose(1, 2)


class SequenceHead(nn.Module):
    r"""Map one state to all steps of the horizon, and add the effect of the known covariates.

    $$
    \hat{y}_t = W_t h + b_t + \tanh(U k_t + c)^\top (V h + d),
    $$

    where $h$ is the state and $k_t$ are the known covariates of step $t$.

    Args:
        spec: The sizes of the data.
        in_channels: The size of the state.

    Shapes:
        - state: `[batch, in_channels]`
        - known: `[batch, horizon, known_channels]`
        - output: `[batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(1, in_channels=3, known_channels=2, out_channels=1, window=12, horizon=3)
        >>> sg.nn.SequenceHead(spec, 8)(torch.randn(16, 8), torch.randn(16, 3, 2)).shape
        torch.Size([16, 3, 1])
    """

    def __init__(self, spec: Spec, in_channels: int):
        super().__init__()
        self.out_channels = spec.out_channels
        self.steps = nn.Linear(in_channels, spec.horizon * spec.out_channels)
        self.known_encoder = None
        self.known_coefficients = None
        if spec.known_channels:
            self.known_encoder = nn.Sequential(
                nn.Linear(spec.known_channels, _KNOWN_EMBEDDING_DIM), nn.Tanh()
            )
            self.known_coefficients = nn.Linear(
                in_channels, _KNOWN_EMBEDDING_DIM * spec.out_channels
            )

    def forward(self, state: Tensor, known: Tensor) -> Tensor:
        """Compute the forecast from the `state` and the covariates `known`."""
        out = self.steps(state).unflatten(1, (-1, self.out_channels))
        if self.known_encoder is None or self.known_coefficients is None:
            return out
        embedding = self.known_encoder(known)
        coefficients = self.known_coefficients(state).unflatten(1, (-1, self.out_channels))
        return out + embedding @ coefficients

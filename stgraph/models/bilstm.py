"""A bidirectional LSTM for recursive multi-step forecasts."""

from torch import Tensor, nn

from stgraph.nn import SequenceHead, Spec


class BiLSTM(nn.Module):
    """Encode the window with one LSTM in each direction, and forecast from their final states.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size of each direction.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.BiLSTM.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 32):
        super().__init__()
        self.lstm = nn.LSTM(spec.in_channels, hidden, batch_first=True, bidirectional=True)
        self.head = SequenceHead(spec, 2 * hidden)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        _, (final_states, _) = self.lstm(x)
        return self.head(final_states.transpose(0, 1).flatten(1), known)

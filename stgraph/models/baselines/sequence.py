"""The basic sequence networks: a perceptron, an LSTM, a GRU and a CNN."""

import math
from typing import ClassVar

from torch import Tensor, nn

from stgraph.nn import SequenceHead, Spec


class MLP(nn.Module):
    """Apply a perceptron to the flattened window. The papers call this the "BP" network.

    Args:
        spec: The sizes of the data.
        hidden: The size of each hidden layer.
        layers: The number of hidden layers.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.MLP.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, hidden: int = 64, layers: int = 2):
        super().__init__()
        sizes = [spec.window * spec.in_channels] + [hidden] * layers
        self.body = nn.Sequential(nn.Flatten())
        for in_features in sizes[:-1]:
            self.body.extend([nn.Linear(in_features, hidden), nn.ReLU()])
        self.head = SequenceHead(spec, sizes[-1])

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        return self.head(self.body(x), known)


class LSTM(nn.Module):
    """Encode the window with an LSTM, and forecast all steps from its final state.

    Args:
        spec: The sizes of the data.
        hidden: The hidden size.
        layers: The number of recurrent layers.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.LSTM.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    rnn_class: ClassVar[type[nn.LSTM] | type[nn.GRU]] = nn.LSTM

    def __init__(self, spec: Spec, hidden: int = 32, layers: int = 1):
        super().__init__()
        self.rnn = self.rnn_class(spec.in_channels, hidden, layers, batch_first=True)
        self.head = SequenceHead(spec, hidden)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        states, _ = self.rnn(x)
        return self.head(states[:, -1], known)


class GRU(LSTM):
    """Encode the window with a GRU, and forecast all steps from its final state.

    Its arguments and shapes are those of `LSTM`.

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.GRU.wraps(spec, hidden=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    rnn_class = nn.GRU


class CNN(nn.Module):
    """Apply two temporal convolutions with max pooling between them, then a dense layer.

    Args:
        spec: The sizes of the data.
        channels: The number of channels of each convolution.
        hidden: The size of the dense layer.

    Shapes:
        `[batch, window, in_channels], [batch, horizon, known_channels] -> [batch, horizon, target]`

    Examples:
        >>> spec = sg.Spec(4, in_channels=2, known_channels=0, out_channels=1, window=12, horizon=3)
        >>> module = sg.models.CNN.wraps(spec, channels=8)
        >>> module(torch.randn(5, 12, 2), torch.zeros(5, 3, 0)).shape
        torch.Size([5, 3, 1])
    """

    def __init__(self, spec: Spec, channels: int = 16, hidden: int = 64):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(spec.in_channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool1d(2, ceil_mode=True),
            nn.Conv1d(channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(channels * math.ceil(spec.window / 2), hidden),
            nn.ReLU(),
        )
        self.head = SequenceHead(spec, hidden)

    def forward(self, x: Tensor, known: Tensor) -> Tensor:
        """Return the forecast, `[batch, horizon, target]`."""
        return self.head(self.body(x.transpose(1, 2)), known)

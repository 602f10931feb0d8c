"""A check of a user-defined network against the contract."""

from typing import Any

import torch
from torch import nn

from stgraph.data.signal import Signal
from stgraph.datasets.simulator import simulate
from stgraph.exceptions import NetworkContractError
from stgraph.forecasting.forecaster import Forecaster
from stgraph.nn import Batch


def check_network(network: type[nn.Module], signal: Signal | None = None, **options: Any) -> None:
    """Fit `network` for two steps, and check that it keeps the contract.

    It must return finite values of shape `[batch, horizon, node, target]` for any batch size, be
    deterministic in evaluation mode, and keep the samples of a batch independent.

    Args:
        network: The network class.
        signal: The data to try it on. By default, a small simulated signal.
        **options: Arguments of `Forecaster`, including the network's own options.

    Raises:
        NetworkContractError: The message says how the network breaks the contract.

    Examples:
        >>> sg.check_network(sg.models.GCN, preset="paper")
    """
    forecaster = Forecaster(network, **options)
    if signal is None:
        config = forecaster.settings
        signal = simulate(sensors=7, days=4 + (config.window + config.max_horizon) / 24)
    forecaster.fit(signal, max_steps=2, batch_size=3, device="cpu", progress=False)
    submodel = forecaster._model.strategy.submodels[0]
    batch = forecaster.batch(signal, count=5)
    # Adjacent windows are similar, which would hide mixing between them.
    noise = torch.randn(batch.x.shape, generator=torch.Generator().manual_seed(0))
    batch = batch._replace(x=batch.x + noise)
    name = network.__name__
    with torch.no_grad():
        output = submodel(batch)
        if not output.isfinite().all():
            raise NetworkContractError(f"{name} returns NaN or infinite values.")
        if not torch.allclose(output, submodel(batch), atol=1e-6):
            raise NetworkContractError(
                f"{name} is random when it forecasts. Tie its randomness to self.training."
            )
        for index, expected in enumerate(output):
            actual = submodel(_select_window(batch, index))[0]
            if not torch.allclose(expected, actual, atol=1e-4, rtol=1e-3):
                raise NetworkContractError(
                    f"{name} mixes the samples of a batch: a window's output differs when it is "
                    "alone. Look for a reshape, a mean or an RNN that runs over the batch dimension."
                )


def _select_window(batch: Batch, index: int) -> Batch:
    fields = {name: getattr(batch, name)[index : index + 1] for name in batch.window_fields}
    return batch._replace(**fields)

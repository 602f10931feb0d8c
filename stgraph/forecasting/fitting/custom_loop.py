"""The stages of a fit around a training loop that the user writes."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch.utils.data import DataLoader

from stgraph.data.signal import Signal
from stgraph.exceptions import DivergenceError, UnsupportedOperationError
from stgraph.forecasting.config.model_config import ModelConfig
from stgraph.forecasting.config.training_config import FitOptions
from stgraph.forecasting.fitting.calibration import calibrate_intervals
from stgraph.forecasting.fitting.planning import plan_fit
from stgraph.forecasting.fitting.procedure import finish_model, prepare_training, use_fit_context
from stgraph.forecasting.fitting.refitting import refit_statistics
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.training.optimizers import build_optimizer

if TYPE_CHECKING:
    from stgraph.forecasting.forecaster import Forecaster


class Setup:
    """The module and the loaders for a custom training loop, as `Forecaster.prepare` returns them.

    Attributes:
        module: The transforms and the network as one `nn.Module`. For an item of either loader,
            `module.loss(item)` is the loss, and `module.forecast(item)` the forecast and the readings.
        train_loader: Shuffled batches of origins. The module cuts their windows on its own device.
        validation_loader: Batches of validation origins, in order.

    Examples:
        >>> signal = sg.simulate(sensors=3, days=4, freq="h")
        >>> setup = sg.Forecaster("mlp", preset="paper").prepare(signal, validation=0)
        >>> optimizer = setup.optimizer()
        >>> for item in setup.train_loader:
        ...     optimizer.zero_grad()
        ...     setup.module.loss(item).backward()
        ...     _ = optimizer.step()
        >>> len(setup.finish().predict(signal))
        36
    """

    def __init__(
        self,
        config: ModelConfig,
        signal: Signal,
        options: FitOptions,
        on_finish: Callable[[ForecastModel], "Forecaster"],
    ):
        self._on_finish = on_finish
        self._plan = plan_fit(config, signal, options, warm_start=None)
        with use_fit_context(self._plan):
            self.module, self._budget = prepare_training(self._plan)
        if not self.module.model.is_trainable:
            raise UnsupportedOperationError(f"{config.name} has no weights to train. Call fit.")
        self.module.train()
        self.train_loader: DataLoader = DataLoader(
            self._budget.training_origins.tolist(),  # type: ignore[arg-type]
            self._budget.batch_size,
            shuffle=True,
            generator=torch.Generator().manual_seed(options.seed),
        )
        self.validation_loader: DataLoader = DataLoader(
            self._budget.validation_origins.tolist(),  # type: ignore[arg-type]
            self._budget.batch_size,
        )

    def optimizer(self) -> torch.optim.Optimizer:
        """Build the preset's optimizer for `module`, at its peak learning rate."""
        training = self._plan.training
        assert isinstance(training.optimizer, str)
        return build_optimizer(training.optimizer, self.module, training.lr, training.weight_decay)

    def finish(self) -> "Forecaster":
        """Calibrate the intervals for the module's present parameters.

        The parameters stay as they are. With the default preset, the transforms' statistics are
        refitted on all data.

        Returns:
            The Forecaster, now fitted.

        Raises:
            DivergenceError: If a parameter or the loss is NaN or infinite.
        """
        plan = self._plan
        self.module.to(plan.device).eval().zero_grad()
        self.module.dataset = self.module.dataset.to(plan.device)
        with use_fit_context(plan):
            self._check_finite_state()
            calibrate_intervals(plan, self.module, self._budget, network_step_count=sys.maxsize)
            if plan.should_refit:
                refit_statistics(plan, self.module, plan.find_all_origins())
        return self._on_finish(finish_model(plan, self.module.model))

    def _check_finite_state(self) -> None:
        """The loss reveals the buffers, some of which may hold NaN by design."""
        origins = self._budget.training_origins[-self._budget.batch_size :]
        tensors: dict[str, torch.Tensor] = dict(self.module.model.named_parameters())
        tensors["the loss"] = self.module.loss(origins)
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise DivergenceError(
                    f"The training loop diverged: {name} is NaN or infinite. Call prepare again, "
                    "and train with a lower learning rate or with gradient clipping."
                )

"""How a model is trained: the preset's hyperparameters, and the options of one call."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch

from stgraph.exceptions import InvalidArgumentError
from stgraph.nn.losses import ELEMENTWISE_LOSSES
from stgraph.utils.paths import PathLike
from stgraph.utils.timer import get_time
from stgraph.utils.type_aliases import Callback, LossFunction, OptimizerFactory, SchedulerFactory
from stgraph.utils.validation import check_choice, check_positive_int

UNSAVED_LOSS = "a function"  # replaces a callable loss in a model file, which holds no code
OPTIMIZER_NAMES = "soap", "adam", "sgd"
PRECISIONS = "auto", "float32", "bfloat16"

_HYPERPARAMETER_KEYWORDS = "batch_size", "lr", "weight_decay", "optimizer", "refit"


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """The training hyperparameters. The defaults are those of the default preset.

    Attributes:
        loss: The error to minimize, unless the network defines `loss`.
        optimizer: `"soap"`, `"adam"`, `"sgd"` (with momentum), or a factory.
        lr: The peak learning rate.
        weight_decay: The optimizer's weight decay.
        max_gradient_norm: The norm to which gradients are clipped, or `None`.
        batch_size: Windows per step. By default it depends on the number of sensors.
        use_annealing: Anneal the learning rate, and keep a moving average of the parameters.
        use_history_dropout: Hide the history or the latest readings of some training windows.
        refit: Also learn from the validation span, after validation and calibration.
    """

    loss: str | LossFunction = "mae"
    optimizer: str | OptimizerFactory = "soap"
    lr: float = 5e-3
    weight_decay: float = 0.15
    max_gradient_norm: float | None = 5.0
    batch_size: int | None = None
    use_annealing: bool = True
    use_history_dropout: bool = True
    refit: bool = True

    def __post_init__(self) -> None:
        if self.loss_name != UNSAVED_LOSS:
            check_choice("loss", self.loss, ELEMENTWISE_LOSSES)
        if isinstance(self.optimizer, torch.optim.Optimizer):
            raise InvalidArgumentError(
                "The parameters are created during the fit, so optimizer= takes a function of "
                "them: optimizer=lambda parameters: torch.optim.Adam(parameters)."
            )
        if not callable(self.optimizer):
            check_choice("optimizer", self.optimizer, OPTIMIZER_NAMES)
        if not self.lr > 0:
            raise InvalidArgumentError(f"lr must be above 0, got {self.lr!r}.")
        if not self.weight_decay >= 0:
            raise InvalidArgumentError(
                f"weight_decay must be 0 or more, got {self.weight_decay!r}."
            )
        if self.batch_size is not None:
            check_positive_int("batch_size", self.batch_size)
        if self.refit not in (True, False):
            raise InvalidArgumentError(f"refit must be True, False or None, got {self.refit!r}.")

    @property
    def loss_name(self) -> str:
        """The name of the loss, or `UNSAVED_LOSS` for a callable."""
        return UNSAVED_LOSS if callable(self.loss) else self.loss

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with the values that one call of `fit` or `update` passes."""
        optimizer = overrides.get("optimizer", self.optimizer)
        if callable(optimizer) and overrides.keys() & {"lr", "weight_decay"}:
            raise InvalidArgumentError(
                "With a custom optimizer, pass lr and weight_decay to the optimizer, not to fit."
            )
        if optimizer != self.optimizer:  # the scale of weight decay depends on the optimizer
            overrides = {"weight_decay": 0.0, **overrides}
        return dataclasses.replace(self, **overrides)


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The options of one call of `Forecaster.fit` or `update`, which a model does not store.

    Attributes:
        overrides: The fields of `TrainingConfig` that this call replaces.
        start_time: When the call began. `time_limit` counts from here.
    """

    validation: Any = 0.125
    epochs: int | None = None
    max_steps: int | None = None
    time_limit: float | None = None
    patience: int | None = None
    scheduler: SchedulerFactory | None = None
    callbacks: Sequence[Callback] = ()
    device: str | torch.device = "auto"
    precision: str = "auto"
    seed: int = 0
    checkpoint: PathLike | None = None
    progress: bool = True
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    start_time: float = dataclasses.field(default_factory=get_time)

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Build the options from the keywords of `Forecaster.fit`."""
        values = {name: keywords.pop(name, None) for name in _HYPERPARAMETER_KEYWORDS}
        overrides = {name: value for name, value in values.items() if value is not None}
        return cls(**keywords, overrides=overrides)

    def __post_init__(self) -> None:
        TrainingConfig().apply_overrides(self.overrides)  # fails before the data is read
        for name in "epochs", "max_steps", "patience":
            if getattr(self, name) is not None:
                check_positive_int(name, getattr(self, name))
        if self.time_limit is not None and not self.time_limit > 0:
            raise InvalidArgumentError(f"time_limit must be above 0, got {self.time_limit!r}.")
        if isinstance(self.validation, numbers.Real) and not 0 <= float(self.validation) < 1:
            raise InvalidArgumentError(
                f"validation must be a fraction in [0, 1) or a time, got {self.validation!r}."
            )
        if self.scheduler is not None and not callable(self.scheduler):
            raise InvalidArgumentError(
                "scheduler must be a function from the optimizer to its scheduler, got "
                f"{type(self.scheduler).__name__}."
            )
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise InvalidArgumentError(
                f"callbacks must be a list of functions of a history row, got {self.callbacks!r:.60}."
            )
        check_choice("precision", self.precision, PRECISIONS)

    @property
    def has_stopping_rule(self) -> bool:
        """Whether the call sets `epochs`, `max_steps`, `time_limit` or `patience`."""
        return bool(self.epochs or self.max_steps or self.time_limit or self.patience)


FIT_KEYWORDS = [
    *(
        field.name
        for field in dataclasses.fields(FitOptions)
        if field.name not in ("overrides", "start_time")
    ),
    *_HYPERPARAMETER_KEYWORDS,
]

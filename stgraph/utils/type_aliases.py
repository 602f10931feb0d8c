"""Type aliases of the callables that users pass to `Forecaster`."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

type LossFunction = Callable[[Tensor, Tensor], Tensor]
type Callback = Callable[[Mapping[str, float]], object]
type OptimizerFactory = Callable[[list[nn.Parameter]], Optimizer]
type SchedulerFactory = Callable[[Optimizer], LRScheduler]

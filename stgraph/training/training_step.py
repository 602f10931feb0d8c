"""One training step: in micro-batches on a CPU, and as a CUDA graph on a GPU."""

import contextlib
import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stgraph.exceptions import PerformanceWarning, warn_user
from stgraph.nn import TopKGraphLearner
from stgraph.training.cuda_graph import CudaGraphRunner
from stgraph.training.optimizer_step import OptimizerStep
from stgraph.utils.distributed import all_reduce_sum, get_local_shard, get_world_size


class TrainingStep:
    """The forward pass, the backward pass and the parameter update for a batch of sample indices.

    Args:
        objective: Maps sample indices to the mean loss over their observed targets.
        target_counts: The number of observed targets of each sample.
        optimizer_step: The parameter update.
        micro_batch_size: The maximum number of samples in one forward pass.
        is_root_loss: The objective returns the square root of a mean. The root is then taken over
            the whole batch, so that the step does not depend on `micro_batch_size`.
        is_distributed: Share each batch among the processes of `torchrun`.
        use_cuda_graph: On a GPU, capture the step. The objective must not read the host.
        use_compiler: With a CUDA graph, also apply `torch.compile` to the objective.
    """

    def __init__(
        self,
        objective: nn.Module,
        target_counts: Tensor,
        optimizer_step: OptimizerStep,
        micro_batch_size: int,
        *,
        is_root_loss: bool = False,
        is_distributed: bool = False,
        use_cuda_graph: bool = False,
        use_compiler: bool = False,
    ):
        self.objective = objective
        self.target_counts = target_counts
        self.optimizer_step = optimizer_step
        self.micro_batch_size = micro_batch_size
        self.is_root_loss = is_root_loss
        self.world_size = get_world_size() if is_distributed else 1
        self.loss_sum = target_counts.new_zeros((), dtype=torch.float32)
        self.wrapped_objective: Any = objective
        self.graph_runner = None
        if self.world_size > 1:
            self.wrapped_objective = _wrap_in_ddp(objective)
        elif target_counts.is_cuda and use_cuda_graph:
            if use_compiler:
                self.wrapped_objective = torch.compile(objective, dynamic=False)
            self.graph_runner = CudaGraphRunner(self._run_capturable_part, target_counts.device)
        self.graph_learners = [
            module for module in objective.modules() if isinstance(module, TopKGraphLearner)
        ]

    def __call__(self, indices: Tensor, lr: float, ema_weight: float) -> None:
        """Take one step, and add its loss to `loss_sum`."""
        self.optimizer_step.set_rates(lr, ema_weight)
        if self.graph_runner is None:
            self._run_capturable_part(indices)
        else:
            self._run_cuda_graph(self.graph_runner, indices)
        if not self.optimizer_step.is_capturable:
            self.optimizer_step()

    def read_loss_sum(self) -> float:
        """Return `loss_sum`, averaged over the processes. This waits for a GPU."""
        if self.world_size == 1:
            return float(self.loss_sum)
        return float(all_reduce_sum(self.loss_sum.clone())) / self.world_size

    def resume_training(self) -> None:
        """Prepare to continue from the present parameters, after buffers may have been replaced."""
        self.optimizer_step.reset_averages()
        if self.graph_runner is not None:
            self.wrapped_objective = self.objective  # recompiling would cost more than it saves
            self.graph_runner.reset_graph()

    def _run_cuda_graph(self, runner: CudaGraphRunner, indices: Tensor) -> None:
        is_compiled = self.wrapped_objective is not self.objective
        if runner.graph is not None or is_compiled:  # the learners' Python code does not run
            for learner in self.graph_learners:
                learner.count_call()
        try:
            runner(indices)
        except torch._dynamo.exc.TorchDynamoException as error:
            warn_user(f"Training continues without torch.compile: {error}", PerformanceWarning)
            self.wrapped_objective = self.objective
            runner(indices)
        if runner.graph is not None:
            self.optimizer_step.finish_replay()

    def _run_capturable_part(self, indices: Tensor) -> None:
        self._compute_gradients(indices)
        if self.optimizer_step.is_capturable:
            self.optimizer_step()

    def _compute_gradients(self, indices: Tensor) -> None:
        """Weight each micro-batch by its fraction of the whole batch's observed targets."""
        for parameter in self.optimizer_step.parameters:
            parameter.grad = None
        target_count = self.target_counts[indices].sum().clamp_min(1)
        shard = get_local_shard(indices) if self.world_size > 1 else indices
        process_weight = self.world_size  # DistributedDataParallel averages the gradients
        if not len(shard):  # this process must still take part in the all-reduce
            shard = indices[:1]
            process_weight = 0
        micro_batches = shard.tensor_split(math.ceil(len(shard) / self.micro_batch_size))
        batch_loss = torch.zeros_like(self.loss_sum)
        for micro_batch in micro_batches:
            should_sync = self.world_size == 1 or micro_batch is micro_batches[-1]
            with contextlib.nullcontext() if should_sync else self.wrapped_objective.no_sync():
                weight = self.target_counts[micro_batch].sum() / target_count * process_weight
                loss = self.wrapped_objective(micro_batch)
                loss = (loss.square() if self.is_root_loss else loss) * weight
                loss.backward()
            batch_loss += loss.detach()
        self.loss_sum += self._apply_root(batch_loss) if self.is_root_loss else batch_loss

    def _apply_root(self, mean_loss: Tensor) -> Tensor:
        """Return the root of the batch's mean loss, and apply the chain rule to the gradients."""
        if self.world_size > 1:
            mean_loss = all_reduce_sum(mean_loss) / self.world_size
        root = mean_loss.clamp_min(1e-12).sqrt()
        for parameter in self.optimizer_step.parameters:
            if parameter.grad is not None:
                parameter.grad /= 2 * root
        return root


def _wrap_in_ddp(objective: nn.Module) -> DistributedDataParallel:
    """Disable buffer broadcasts, which `Trainer` does per epoch. torch renamed that option."""
    parameters = inspect.signature(DistributedDataParallel).parameters
    name = "forward_sync_buffers" if "forward_sync_buffers" in parameters else "broadcast_buffers"
    options: dict[str, Any] = {name: False, "find_unused_parameters": True}
    return DistributedDataParallel(objective, **options)

"""Capture and replay of a function as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from stgraph.exceptions import PerformanceWarning, warn_user

_WARM_UP_CALLS = 3  # eager calls in which libraries allocate workspaces and select kernels


class CudaGraphRunner:
    """Calls `function` eagerly at first, and then replays it as a CUDA graph.

    Every argument must have the same shape. If the capture fails, the calls stay eager.
    """

    def __init__(self, function: Callable[[Tensor], None], device: torch.device):
        self.function = function
        self.stream = torch.cuda.Stream(device)
        self.has_failed = False
        self.reset_graph()

    def reset_graph(self) -> None:
        """Discard the graph, after tensors that `function` reads have been replaced."""
        self.graph: torch.cuda.CUDAGraph | None = None
        self.call_count = 0

    def __call__(self, argument: Tensor) -> None:
        """Run `function(argument)`."""
        self.call_count += 1
        if self.graph is None and self.call_count > _WARM_UP_CALLS and not self.has_failed:
            self._capture_graph(argument)
        if self.graph is None:
            self._run_eagerly(argument)
        else:
            self.static_argument.copy_(argument)
            self.graph.replay()

    def _run_eagerly(self, argument: Tensor) -> None:
        """Use the capture stream, because autograd ties each parameter's gradient to a stream."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.function(argument)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture_graph(self, argument: Tensor) -> None:
        self.static_argument = argument.clone()
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[argument.device.index]
        current_stream = torch.cuda.current_stream()
        random_state = generator.clone_state()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.function(self.static_argument)
            self.graph = graph
        except RuntimeError as error:
            # A failed capture leaves its stream current and the generator in capture mode.
            torch.cuda.set_stream(current_stream)
            generator.graphsafe_set_state(random_state)
            self.has_failed = True
            cause = str(error.__context__ or error).partition("\n")[0]
            warn_user(f"Training continues without a CUDA graph: {cause}", PerformanceWarning)

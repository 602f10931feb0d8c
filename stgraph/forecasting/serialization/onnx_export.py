"""Export of a fitted network to ONNX."""

import copy
import warnings

import torch
from torch import Tensor, nn

from stgraph.exceptions import UnsupportedOperationError
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.nn import Batch, TopKGraphLearner
from stgraph.utils.optional_imports import ONNXSCRIPT
from stgraph.utils.paths import PathLike, write_atomically


class _FrozenGraph(nn.Module):
    """Replaces a graph learner by its present edges."""

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(self, edge_index: Tensor, edge_weight: Tensor):
        super().__init__()
        self.register_buffer("edge_index", edge_index.detach().cpu())
        self.register_buffer("edge_weight", edge_weight.detach().cpu())

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.edge_index, self.edge_weight


class _ExportWrapper(nn.Module):
    """The network as a function of the per-window fields of `Batch`. The others are constants."""

    def __init__(self, network: nn.Module, example: Batch):
        super().__init__()
        self.network = copy.deepcopy(network).cpu()
        self.input_names = example.window_fields
        self.constants = nn.Module()
        for name, value in example._asdict().items():
            if name not in self.input_names:
                self.constants.register_buffer(name, value)
        for name, module in list(self.network.named_modules()):
            if isinstance(module, TopKGraphLearner):
                self.network.set_submodule(name, _FrozenGraph(*module()))

    def forward(self, *inputs: Tensor) -> Tensor:
        constants = dict(self.constants.named_buffers(remove_duplicate=False))
        return self.network(Batch(**dict(zip(self.input_names, inputs)), **constants))


@torch.no_grad()
def export_network(model: ForecastModel, example: Batch, path: PathLike) -> None:
    """Write the network of `model` to `path`, with a dynamic batch size."""
    if not model.config.tags.exportable:
        raise UnsupportedOperationError(
            f"{model.config.name} runs in its own package, so it has no ONNX form."
        )
    if len(model.networks) > 1:
        raise UnsupportedOperationError(
            f"strategy={model.strategy.name!r} has several networks, and an ONNX file holds one."
        )
    ONNXSCRIPT.load()
    example = Batch(*(field.cpu() for field in example))
    input_names = example.window_fields
    batch_dimension = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"):  # they concern the exporter's internals
        program = torch.onnx.export(
            _ExportWrapper(model.networks[0], example).eval(),
            tuple(getattr(example, name).contiguous() for name in input_names),
            input_names=input_names,
            output_names=["output"],
            dynamic_shapes=(({0: batch_dimension},) * len(input_names),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    with write_atomically(path) as temporary_path:
        program.save(temporary_path, external_data=False)

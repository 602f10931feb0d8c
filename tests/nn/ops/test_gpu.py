"""The Triton kernels: interpreted, compiled for an H100, and run on a GPU if there is one."""

import copy
import functools
import os
import subprocess
import sys

import pytest
import torch

from stgraph.exceptions import PerformanceWarning
from stgraph.nn import GraphAttention, MixHop
from stgraph.nn.ops import backend, propagate
from tests.helpers import assert_matches_reference

triton = pytest.importorskip("triton")
gpu = pytest.importorskip("stgraph.nn.ops.gpu")

GROUP_KERNELS = ["aggregate_neighbors", "compute_edge_products"]
LANE_KERNELS = [
    "compute_logits",
    "normalize_and_aggregate",
    "compute_score_gradients",
    "compute_source_gradients",
]
CONSTANTS = {
    "channel_count": 6,
    "channel_block": 8,
    "lane_block": 128,
    "width_block": 128,
    "group_block": 4,
    "is_score_per_lane": False,
    "is_weight_per_lane": True,
}


def run_layer(layer, edge_index, device, x, *edge_inputs):
    inputs = (tensor.to(device) for tensor in (x, edge_index, *edge_inputs))
    return copy.deepcopy(layer).to(device, x.dtype)(*inputs).cpu()


def assert_layers_match_reference(device):
    """Compare Triton's kernels in float32 with the reference implementation in float64."""
    edge_index = torch.randint(5, (2, 9))
    static_weight = 0.1 + torch.rand(9)
    dynamic_weight = 0.1 + torch.rand(3, 2, 9)
    cases = [
        (GraphAttention(3, 3, 2), torch.randn(13, 5, 5, 3), static_weight),
        (
            GraphAttention(3, 3, 2, edge_dim=2),
            torch.randn(3, 2, 5, 3),
            dynamic_weight,
            torch.randn(9, 2),
        ),
        (MixHop(200, 2, depth=1), torch.randn(3, 2, 5, 200), static_weight),
        (MixHop(3, 2, depth=1), torch.randn(3, 2, 5, 3), dynamic_weight),
    ]
    for layer, *inputs in cases:
        run_on_device = functools.partial(run_layer, layer, edge_index, device)
        run_on_cpu = functools.partial(run_layer, layer, edge_index, "cpu")
        assert_matches_reference(run_on_device, run_on_cpu, *inputs, tolerance=1e-4)


@pytest.mark.slow
def test_interpreted_kernels_match_reference():
    # Triton chooses its mode on import, so the interpreter needs a new process.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-m", "tests.nn.ops.test_gpu"], env=environment, check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("max_dense_nodes", [0, 100])
def test_kernels_match_reference_on_gpu(monkeypatch, max_dense_nodes):
    monkeypatch.setattr(propagate, "MAX_DENSE_NODES", max_dense_nodes)
    assert backend.get_kernels(torch.ones(1, device="cuda")) is gpu
    assert_layers_match_reference("cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("layer_class", [GraphAttention, MixHop])
def test_cuda_graph_replay_reads_changed_edges(monkeypatch, layer_class):
    monkeypatch.setattr(propagate, "MAX_DENSE_NODES", 0)
    layer = layer_class(3, 2).cuda()
    x = torch.randn(2, 3, 5, 3, device="cuda")
    edge_index = torch.randint(5, (2, 9), device="cuda")

    def compute_gradients():
        return torch.autograd.grad(layer(x, edge_index).sin().sum(), list(layer.parameters()))

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            compute_gradients()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        gradients = compute_gradients()
    edge_index.random_(5)
    graph.replay()
    torch.testing.assert_close(gradients, compute_gradients(), atol=1e-4, rtol=1e-4)


def test_failing_triton_is_disabled_with_one_warning(monkeypatch):
    def raise_compiler_error(device):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(gpu, "check_launch", raise_compiler_error)
    device = torch.device("cuda", 99)
    with pytest.warns(PerformanceWarning, match="C compiler") as warnings:
        assert [backend.load_gpu_kernels(device) for _ in range(2)] == [None, None]
    assert len(warnings) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUP_KERNELS + LANE_KERNELS)
def test_kernel_compiles_for_h100(name):
    kernel = getattr(gpu, f"_{name}")
    types = dict.fromkeys(["rowptr", "edge_id", "col"], "*i64")
    types |= dict.fromkeys(CONSTANTS, "constexpr")
    types |= dict.fromkeys(
        ["num_nodes", "width", "group_count", "step_stride", "lane_count"], "i32"
    )
    types |= {"negative_slope": "fp32", "x": "*bf16", "y": "*bf16"}
    types["out"] = "*bf16" if name == "aggregate_neighbors" else "*fp32"
    source = triton.compiler.ASTSource(
        kernel,
        {argument: types.get(argument, "*fp32") for argument in kernel.arg_names},
        {argument: value for argument, value in CONSTANTS.items() if argument in kernel.arg_names},
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    assert triton.compile(source, target, {"enable_fp_fusion": True}).asm["cubin"]


if __name__ == "__main__":
    backend.cpu = gpu  # the interpreter runs the GPU kernels on CPU tensors
    assert_layers_match_reference("cpu")

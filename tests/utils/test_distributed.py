import torch

from stgraph.utils import distributed


def test_gpu_only_process_group_gets_no_cpu_tensor(monkeypatch):
    reduced_tensors = []
    gpu_tensor = torch.tensor(6.0)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: "cuda:nccl")
    monkeypatch.setattr(torch.distributed, "all_reduce", reduced_tensors.append)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda _: gpu_tensor)
    assert distributed.all_reduce_mean(3.0) == 3.0
    assert reduced_tensors[0] is gpu_tensor

import copy

import pytest
import torch

from stgraph.training.optimizers import build_optimizer


def train_regression(optimizer_name, layer, x, y, step_count=150):
    layer = copy.deepcopy(layer)
    optimizer = build_optimizer(optimizer_name, layer, 0.02, 0.0)
    for step in range(step_count):
        for group in optimizer.param_groups:
            group["lr"] = 0.02 * (1 - step / step_count) * (2 if optimizer_name == "adam" else 1)
        optimizer.zero_grad()
        loss = (layer(x) - y).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("out_features", [4, 300])
def test_soap_beats_adam_on_ill_conditioned_regression(out_features):
    basis = torch.linalg.qr(torch.randn(20, 20)).Q
    x = torch.randn(200, 20) * torch.logspace(0, -2, 20) @ basis
    layer = torch.nn.Linear(20, out_features)
    y = x @ torch.randn(20, out_features) / 3
    assert train_regression("soap", layer, x, y) < train_regression("adam", layer, x, y) / 5


def test_other_parameters_follow_adamw():
    layer = torch.nn.Embedding(5, 3)
    reference = copy.deepcopy(layer)
    optimizers = {
        layer: build_optimizer("soap", layer, 0.01, 0.1),
        reference: torch.optim.AdamW(reference.parameters(), 0.01, weight_decay=0.1),
    }
    for grad in torch.randn(3, 5, 3):
        for module, optimizer in optimizers.items():
            module.weight.grad = grad.clone()
            optimizer.step()
    torch.testing.assert_close(layer.weight, reference.weight)

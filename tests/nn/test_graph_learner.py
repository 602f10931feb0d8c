import copy

import pytest
import torch

from stgraph.nn import TopKGraphLearner, graph_learner
from tests.helpers import to_dense_adjacency


def compute_adjacency_and_gradients(learner):
    adjacency = to_dense_adjacency(*learner(), learner.num_nodes)
    return adjacency, torch.autograd.grad(adjacency.square().sum(), list(learner.parameters()))


def test_learned_graph_is_sparse_unidirectional_and_deterministic():
    learner = TopKGraphLearner(30, k=4)
    edge_index, edge_weight = learner()
    adjacency = to_dense_adjacency(edge_index, edge_weight, 30)
    assert ((adjacency > 0).sum(1) <= 4).all()
    assert not (adjacency * adjacency.T).any()
    assert torch.equal(learner()[0], edge_index)


def test_k_is_limited_to_num_nodes():
    assert TopKGraphLearner(3, k=20)()[0].shape == (2, 9)


@pytest.mark.parametrize("prior", [None, (torch.arange(30)[:, None] + torch.tensor([1, 7])) % 30])
def test_blockwise_ranking_equals_dense_ranking(monkeypatch, prior):
    learner = TopKGraphLearner(30, k=4, saturation=0.3, prior=prior).eval()
    for _ in range(2):  # the second iteration shows that changed parameters are ranked again
        expected = compute_adjacency_and_gradients(learner)
        with monkeypatch.context() as patch:
            patch.setattr(graph_learner, "MAX_DENSE_NODES", 8)
            patch.setattr(graph_learner, "_MAX_BLOCK_ELEMENTS", 100)
            torch.testing.assert_close(compute_adjacency_and_gradients(learner), expected)
        learner.embedding1.data.normal_()


def test_large_graph_with_prior_is_ranked_every_hundred_calls(monkeypatch):
    monkeypatch.setattr(graph_learner, "MAX_DENSE_NODES", 8)
    learner = TopKGraphLearner(30, k=4, prior=torch.randint(30, (30, 2)))
    initial_edge_index = learner()[0]
    learner.embedding1.data.normal_()
    for _ in range(98):
        learner.count_call()
    assert torch.equal(learner()[0], initial_edge_index)
    assert not torch.equal(learner()[0], initial_edge_index)


def test_graph_without_prior_is_ranked_in_proportion_to_its_size():
    learner = TopKGraphLearner(1100, k=4, embedding_dim=4)  # (1100 / 1024) ** 2 rounds up to 2
    initial_edge_index = learner()[0]
    learner.embedding1.data.normal_()
    assert torch.equal(learner()[0], initial_edge_index)
    assert not torch.equal(learner()[0], initial_edge_index)


def test_changed_prior_bias_is_ranked_again_in_evaluation_mode():
    prior = torch.randint(1100, (1100, 1))
    learner = TopKGraphLearner(1100, k=1, embedding_dim=4, prior=prior).eval()
    assert torch.equal(learner()[0][0], prior[:, 0])
    learner.prior_bias.data.fill_(-1)
    assert (learner()[0][0] != prior[:, 0]).all()


@pytest.mark.parametrize("num_nodes", [5, 207, 325, 2000])
def test_every_node_has_gradient_with_default_arguments(num_nodes):
    learner = TopKGraphLearner(num_nodes)
    _, edge_weight = learner()
    (edge_weight * torch.randn_like(edge_weight)).sum().backward()
    assert (learner.embedding1.grad.abs().sum(1) > 1e-6).all()
    assert (learner.embedding2.grad.abs().sum(1) > 1e-6).all()


def test_adam_recovers_planted_graph():
    sources = (torch.arange(50) + torch.randint(1, 25, (50,))) % 50
    learner = TopKGraphLearner(50)
    optimizer = torch.optim.Adam(learner.parameters())
    for _ in range(200):
        x = torch.randn(50, 32)
        optimizer.zero_grad()
        (to_dense_adjacency(*learner(), 50) @ x - x[sources]).square().mean().backward()
        optimizer.step()
    assert (to_dense_adjacency(*learner(), 50).argmax(1) == sources).float().mean() > 0.9


@pytest.mark.parametrize("is_training", [False, True])
def test_compiled_large_graph_follows_parameters(is_training):
    learner = TopKGraphLearner(1100, k=4, embedding_dim=8).train(is_training)
    compiled = torch.compile(learner, backend="eager", fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(compiled(), copy.deepcopy(learner)())
        learner.embedding1.data.normal_(std=0.02)


def test_function_transform_of_large_graph_matches_autograd():
    learner = TopKGraphLearner(1100, k=4, embedding_dim=8)
    parameters = dict(learner.named_parameters())
    gradients = torch.func.grad(
        lambda values: torch.func.functional_call(learner, values, ())[1].sum()
    )(parameters)
    expected = torch.autograd.grad(learner()[1].sum(), list(parameters.values()))
    torch.testing.assert_close(tuple(gradients.values()), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("num_nodes", [30, 1100])
def test_state_dict_restores_prior_and_ranking(num_nodes):
    priors = torch.randint(num_nodes, (2, num_nodes, 2))
    source, target = (TopKGraphLearner(num_nodes, 3, 4, prior=prior) for prior in priors)
    target()
    target.load_state_dict(source.state_dict())
    torch.testing.assert_close(target(), source(), rtol=0, atol=0)
    assert not torch.equal(priors[0], priors[1])  # the constructor's argument is not overwritten

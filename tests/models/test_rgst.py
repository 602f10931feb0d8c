import pytest
import torch

import stgraph as sg
from stgraph.models.rgst import Gaussian
from tests.helpers import make_batch
from tests.models.helpers import GRID_SPEC

SAMPLE_COUNT = 400_000


def draw_samples(mean, variance):
    return Gaussian(mean.expand(SAMPLE_COUNT, 3), variance.expand(SAMPLE_COUNT, 3)).sample()


def test_state_matches_moments_of_mixture():
    module = sg.models.RGST.wraps(GRID_SPEC, features=3)
    codes = Gaussian(torch.randn(1, 3, 3), torch.rand(1, 3, 3))
    first_state, _ = module.recur(Gaussian(codes.mean[:, :1], codes.variance[:, :1]))
    second_state, _ = module.recur(Gaussian(codes.mean[:, :2], codes.variance[:, :2]))
    final_state, alpha = module.recur(codes)
    is_first = torch.rand(SAMPLE_COUNT, 1) < alpha[0, 2, 0]
    mixture = torch.where(is_first, draw_samples(*first_state), draw_samples(*second_state))
    gate = module.gate(torch.cat([codes.mean[0, 2], mixture.mean(0)])).sigmoid()
    samples = gate * mixture + (1 - gate) * draw_samples(codes.mean[0, 2], codes.variance[0, 2])
    torch.testing.assert_close(samples.mean(0), final_state.mean[0], atol=0.01, rtol=0)
    torch.testing.assert_close(samples.var(0), final_state.variance[0], atol=0.01, rtol=0)


def test_sum_mixing_treats_states_as_independent():
    module = sg.models.RGST.wraps(GRID_SPEC, mixing="sum")
    states = Gaussian(torch.tensor([[[0.0], [4.0]]]), torch.tensor([[[1.0], [3.0]]]))
    mixed_state = module.mixed(states, torch.full((1, 1, 2), 0.5))
    assert mixed_state.mean.item() == 2
    assert mixed_state.variance.item() == 1


@pytest.mark.parametrize("merge", ["gate", "dense", "gru"])
def test_final_state_depends_on_mean_and_variance_of_every_code(merge):
    module = sg.models.RGST.wraps(GRID_SPEC, features=3, merge=merge)
    codes = Gaussian(torch.randn(2, 4, 3).requires_grad_(), torch.rand(2, 4, 3).requires_grad_())
    final_state, _ = module.recur(codes)
    for state_moment, code_moment in zip(final_state, codes):
        (gradient,) = torch.autograd.grad(state_moment.sum(), code_moment, retain_graph=True)
        assert gradient.abs().sum(2).all()


@pytest.mark.parametrize(
    ("name", "is_gaussian"), [("RGST", True), ("RGSTG", True), ("RGSTCG", False)]
)
def test_only_gaussian_variants_have_kl_term_and_sample(name, is_gaussian):
    network = getattr(sg.models, name)(GRID_SPEC, gamma=1.0)
    batch = make_batch(torch.randn(2, 12, 4, 2), 4)
    y = torch.zeros(2, 4, 4, 1)
    empty_mask = torch.zeros_like(y, dtype=torch.bool)
    assert (network.loss(batch, y, empty_mask) > 0) == is_gaussian
    assert hasattr(network, "sample") == is_gaussian

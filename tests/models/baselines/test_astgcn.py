import torch

from stgraph.models.baselines import astgcn
from tests.models.helpers import PATH_EDGES


def test_chebyshev_polynomials_match_spectral_definition():
    polynomials = astgcn.chebyshev(torch.tensor(PATH_EDGES), torch.ones(2), 4, 4)
    eigenvalues, eigenvectors = torch.linalg.eigh(polynomials[1].double())
    expected = eigenvectors * (3 * eigenvalues.clamp(-1, 1).acos()).cos() @ eigenvectors.T
    torch.testing.assert_close(polynomials[3], expected.float())


def test_attention_is_normalized_and_depends_on_input():
    weights = astgcn.Attention(4, 12, 2)(torch.randn(2, 4, 12, 2))
    torch.testing.assert_close(weights.sum(2), torch.ones(2, 4))
    assert not torch.equal(weights[0], weights[1])

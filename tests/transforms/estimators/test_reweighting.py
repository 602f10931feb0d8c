import torch

from stgraph.transforms.estimators.reweighting import compute_leverage_weights, solve_reweighted


def test_reweighted_mean_ignores_outlier_and_gap():
    values = torch.tensor([[0.9, 1.0, 1.1, 1.0, 100.0, -500.0]])
    observed_mask = torch.tensor([[1.0, 1, 1, 1, 1, 0]])

    def solve_mean(weights):
        mean = (weights * values).sum() / weights.sum()
        return mean, (values - mean).abs()

    assert solve_reweighted(solve_mean, observed_mask, observed_mask, 0) > 20
    assert 1 < solve_reweighted(solve_mean, observed_mask, observed_mask, 5) < 4


def test_leverage_weights_fall_with_square_of_large_features():
    x = torch.tensor([[1.0, -1.0], [5.0, 5.0], [50.0, -50.0]])
    actual = compute_leverage_weights(x, torch.ones(3), feature_dim=1)
    torch.testing.assert_close(actual, torch.tensor([1, 1, 0.01]))

import torch

from stgraph.transforms.estimators.neighbor_regression import predict_from_neighbors


def test_prediction_uses_next_neighbor_where_best_is_missing():
    common = torch.randn(4000, 1)
    complete = common + torch.tensor([0.0, 0.05, 0.3]) * torch.randn(4000, 3)
    masked = complete.clone()
    masked[:200, :2] = torch.nan
    assert (predict_from_neighbors(masked, complete, lag=1) - complete)[:200, 0].std() < 0.35

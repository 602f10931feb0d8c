import pytest
import torch

from stgraph.nn import PeriodAttention

CONTEXT = 24
HORIZON = 6


@pytest.fixture
def periods():
    """Five independent periods at three nodes."""
    return 10 + torch.randn(2, 5, CONTEXT + HORIZON, 3, 1)


@pytest.fixture
def layer(periods):
    return PeriodAttention(periods.size(1), CONTEXT, HORIZON)


def forecast_baseline(layer, x, periods):
    return layer(x, periods).mean(4)[:, CONTEXT:]


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.5, 0), (1, 7)])
def test_matching_period_is_continued_at_current_level(layer, periods, gain, offset):
    truth = gain * periods[:, 3] + offset
    x = truth[:, :CONTEXT] + 0.01 * torch.randn(2, CONTEXT, 3, 1)
    assert (forecast_baseline(layer, x, periods) - truth[:, CONTEXT:]).abs().mean() < 0.05


def test_output_scales_with_readings(layer, periods):
    x = 10 + torch.randn(2, CONTEXT, 3, 1)
    actual = forecast_baseline(layer, 1e6 * x, 1e6 * periods) / 1e6
    torch.testing.assert_close(actual, forecast_baseline(layer, x, periods), rtol=1e-3, atol=0)


def test_layer_is_permutation_equivariant(layer, periods):
    x = 10 + torch.randn(2, CONTEXT, 3, 1)
    permutation = [2, 0, 1]
    actual = forecast_baseline(layer, x[:, :, permutation], periods[:, :, :, permutation])
    torch.testing.assert_close(actual, forecast_baseline(layer, x, periods)[:, :, permutation])


def test_samples_are_independent(layer, periods):
    x = 10 + torch.randn(2, CONTEXT, 3, 1)
    actual = forecast_baseline(layer, x[1:], periods[1:])
    torch.testing.assert_close(actual, forecast_baseline(layer, x, periods)[1:])


def test_missing_values_are_skipped_and_gradients_are_finite(layer, periods):
    x = torch.full((2, CONTEXT, 3, 1), torch.nan)
    periods[:, 1:, CONTEXT + 2] = torch.nan
    baseline = forecast_baseline(layer, x, periods)
    torch.testing.assert_close(baseline[:, 2], periods[:, 0, CONTEXT + 2])
    baseline.sum().backward()
    gradients = [parameter.grad for parameter in layer.parameters() if parameter.grad is not None]
    assert gradients
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_training_selects_period_that_matches_only_over_horizon(layer, periods):
    periods[:, :, :CONTEXT] = periods[:, :1, :CONTEXT]
    x = periods[:, 0, :CONTEXT]
    y = periods[:, 2, CONTEXT:]
    optimizer = torch.optim.Adam(layer.parameters(), 0.01)
    initial_error = (forecast_baseline(layer, x, periods) - y).abs().mean()
    for _ in range(40):
        optimizer.zero_grad()
        error = (forecast_baseline(layer, x, periods) - y).abs().mean()
        error.backward()
        optimizer.step()
    assert error < 0.1 * initial_error

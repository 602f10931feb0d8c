import pytest
import torch

from tests.helpers import fit_forecaster, use_fake_clock


@pytest.mark.parametrize(("time_limit", "max_seconds"), [(4, 8), (40, 40)])
def test_slow_network_forecasts_few_windows(traffic, monkeypatch, time_limit, max_seconds):
    batch_sizes = []

    class SlowNetwork(torch.nn.Module):
        """Each window that it forecasts takes one second on the clock."""

        def __init__(self, spec):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(spec.horizon, 1, 1))

        def forward(self, batch):
            if not self.training:
                batch_sizes.append(len(batch.x))
            return self.weight * batch.x[:, -1:, :, :1]

    use_fake_clock(monkeypatch, lambda: sum(batch_sizes))
    model = fit_forecaster(SlowNetwork, traffic, fit={"time_limit": time_limit}, profile=False)
    assert sum(batch_sizes) <= max_seconds
    forecast = model.predict(traffic, level=90)
    assert (forecast.upper_90 > forecast.lower_90).all()

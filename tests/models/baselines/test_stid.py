import torch

import stgraph as sg
from tests.helpers import make_batch
from tests.models.helpers import SPEC


def test_forecasts_of_equal_windows_differ_by_node_and_day():
    network = sg.models.STID(SPEC).eval()
    batch = make_batch(torch.ones(1, 12, 4, 2), 4)
    forecast = network(batch)
    assert not torch.equal(forecast[:, :, 0], forecast[:, :, 1])
    assert not torch.equal(forecast, network(batch._replace(day_of_week=batch.day_of_week + 1)))

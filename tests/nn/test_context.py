import torch
from torch.autograd.functional import jacobian

import stgraph as sg
from stgraph.nn import ContextEmbedding, GlobalMix, Spec
from tests.helpers import fit_forecaster, make_batch, make_wide_frame


def test_global_mix_connects_all_nodes():
    derivatives = jacobian(GlobalMix(2, 4), torch.randn(4, 2))
    assert derivatives.abs().sum((1, 3)).all()


def test_context_embedding_counts_holiday_as_sunday():
    layer = ContextEmbedding(Spec(3, 1, 0, 1, window=2, horizon=1), channels=4)
    torch.nn.init.normal_(layer.day)
    monday = make_batch(torch.zeros(1, 2, 3, 1))
    sunday = monday._replace(day_of_week=monday.day_of_week + 6)
    holiday = monday._replace(holiday=monday.holiday + 1)
    assert torch.equal(layer(holiday), layer(sunday))
    assert not torch.equal(layer(holiday), layer(monday))


def test_holiday_is_embedded_as_rest_day_of_country(tmp_path):
    frame = make_wide_frame(range(40), "D")
    model = fit_forecaster("last", frame, fit={"country": "IL", "validation": 0})
    model.save(tmp_path / "model")
    layer = ContextEmbedding(sg.Forecaster.load(tmp_path / "model").network.spec, channels=4)
    torch.nn.init.normal_(layer.day)
    monday = make_batch(torch.zeros(1, 6, 1, 1))
    saturday = monday._replace(day_of_week=monday.day_of_week + 5)
    assert torch.equal(layer(monday._replace(holiday=monday.holiday + 1)), layer(saturday))

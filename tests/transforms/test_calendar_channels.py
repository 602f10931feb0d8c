import numpy as np

from tests.helpers import fit_forecaster, make_wide_frame


def test_network_without_calendar_embedding_receives_time_of_day():
    constant_frame = make_wide_frame(np.ones((200, 2)))
    model = fit_forecaster("mlp", constant_frame)
    known = model.batch(constant_frame, count=24).known[:, 0, 0]
    assert len(known.round(decimals=2).unique(dim=0)) == 24

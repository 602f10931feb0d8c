import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers import assert_forecasts_close, fit_forecaster, make_wide_frame


@pytest.mark.parametrize("strategy", ["multi-output", "recursive", "direct", "hybrid"])
@pytest.mark.parametrize("horizon", [pytest.param(4, marks=pytest.mark.slow), [2, 4]])
def test_backtest_equals_predict_on_truncated_table(traffic, strategy, horizon):
    frame = traffic.to_frame()
    frame.iloc[320:350, 1] = np.nan
    covariates = make_wide_frame(np.random.default_rng(0).normal(size=(384, 2)))
    options = {"covariates": covariates, "past": "a", "known": "b"}
    model = fit_forecaster("bilstm", frame[:300], fit=options, strategy=strategy, horizon=horizon)
    rows = model.backtest(frame, covariates=covariates)
    covariates.iloc[341:, 0] = 1e6  # a past input after the origin must have no effect
    forecast = model.predict(frame[:341], covariates=covariates)
    assert_forecasts_close(rows[rows.origin == frame.index[340]], forecast)
    network_count = len(model.network) if isinstance(model.network, torch.nn.ModuleList) else 1
    assert network_count == {"direct": rows.step.nunique(), "hybrid": 4}.get(strategy, 1)


def test_recursion_feeds_back_forecasts_and_advances_calendar(traffic):
    options = {"strategy": "recursive", "anchor": False, "profile": False}
    single_step = fit_forecaster("gru", traffic, horizon=1, **options)
    two_steps = fit_forecaster("gru", traffic, horizon=2, **options)
    two_steps.network.load_state_dict(single_step.network.state_dict())
    frame = traffic.to_frame().ffill().bfill()
    next_row = single_step.predict(frame).pivot(index="time", columns="sensor", values="forecast")
    np.testing.assert_allclose(
        two_steps.predict(frame).query("step == 2").forecast,
        single_step.predict(pd.concat([frame, next_row])).forecast,
        rtol=1e-4,
    )

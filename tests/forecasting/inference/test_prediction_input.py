"""Each origin sees the faults that its own history shows."""

import numpy as np
import pytest

import stgraph as sg
from tests.helpers import assert_forecasts_close, fit_forecaster

pytestmark = pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")
FIT_STEP_COUNT = 24 * 21


@pytest.fixture
def faulty_frame(city):
    frame = city.iloc[: FIT_STEP_COUNT + 24, :3].copy()
    frame.iloc[FIT_STEP_COUNT + 2 : FIT_STEP_COUNT + 14, 0] = 0
    frame.iloc[FIT_STEP_COUNT + 4, 1] = 4294967295
    frame.iloc[FIT_STEP_COUNT + 9 :, 2] += 20000
    return frame


@pytest.mark.parametrize("stuck", ["keep", "missing"])
def test_backtest_equals_predict_at_every_origin(faulty_frame, stuck):
    model = fit_forecaster("linear", faulty_frame[:FIT_STEP_COUNT], fit={"stuck": stuck})
    backtest = model.backtest(sg.read(faulty_frame, stuck=stuck))
    assert set(backtest.status) == {"ok", "stuck"}
    for origin, rows in backtest.groupby("origin"):
        assert_forecasts_close(rows, model.predict(sg.read(faulty_frame[:origin])), 1e-3)


def test_overflow_is_neither_input_nor_target(faulty_frame):
    model = fit_forecaster("last", faulty_frame[:FIT_STEP_COUNT])
    rows = model.backtest(faulty_frame).query("sensor == 'b'")
    assert rows.forecast.max() < 200
    assert rows[rows.actual.isna()].time.unique().tolist() == [faulty_frame.b.idxmax()]


def test_sliced_signal_is_judged_without_later_steps(faulty_frame):
    model = fit_forecaster("last", faulty_frame[:FIT_STEP_COUNT])
    signal = sg.read(faulty_frame, stuck="missing")[24 : FIT_STEP_COUNT + 4].select(["c", "a"])
    assert np.isnan(signal.values[-1, 1])
    assert (model.predict(signal).query("sensor == 'a'").forecast == 0).all()


def test_update_is_not_affected_by_overflow(city):
    def update_and_predict(value):
        frame = city.iloc[: FIT_STEP_COUNT + 48, :3].copy()
        frame.iloc[FIT_STEP_COUNT + 4, 1] = value
        model = fit_forecaster("linear", frame[:FIT_STEP_COUNT])
        return model.update(frame, progress=False).predict(frame)

    assert_forecasts_close(update_and_predict(4294967295), update_and_predict(np.nan))

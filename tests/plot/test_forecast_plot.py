import numpy as np
import pytest

import stgraph as sg
from tests.helpers import fit_forecaster, make_wide_frame


def test_forecast_draws_history_forecast_and_intervals(traffic, fitted_model):
    table = fitted_model.predict(traffic, level=[50, 90])
    ax = sg.plot.forecast(table, traffic, sensor="s3", history=10)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), traffic.values[-10:, 3, 0])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), table.query("sensor == 's3'").forecast)
    assert len(ax.collections) == 2


def test_long_forecast_has_equally_long_history_and_no_markers():
    frame = make_wide_frame(np.arange(1500) % 24)
    table = fit_forecaster("last", frame, horizon=168).predict(frame)
    history_line, forecast_line = sg.plot.forecast(table, frame).lines
    assert len(history_line.get_ydata()) == 168
    assert len(forecast_line.get_ydata()) == 168
    assert forecast_line.get_marker() == "None"


def test_interval_of_single_step_is_drawn_as_bar(traffic):
    table = fit_forecaster("last", traffic, horizon=1).predict(traffic, level=90)
    (segment,) = sg.plot.forecast(table).collections[0].get_segments()
    np.testing.assert_allclose(segment[:, 1], [table.lower_90[0], table.upper_90[0]])


@pytest.mark.parametrize("level", [None, 90])
def test_time_axis_of_single_total_spans_days(level):
    frame = make_wide_frame(np.arange(240) % 24, tz="Europe/Berlin")
    table = fit_forecaster("last", frame, horizon=24).predict(frame, every="D", level=level)
    left, right = sg.plot.forecast(table, frame).get_xlim()
    assert 1 <= right - left <= 7

import pytest

import stgraph as sg
from tests.helpers import fit_forecaster

INVALID_MATHTEXT = r"$\invalid{$"
ESCAPED_MATHTEXT = r"\$\invalid{\$"


@pytest.fixture
def signal(traffic):
    """A signal whose first sensor id raises an error if Matplotlib parses it as a formula."""
    return sg.Signal.from_frame(traffic.to_frame().rename(columns={"s0": INVALID_MATHTEXT}))


def test_forecast_escapes_sensor_id(signal):
    ax = sg.plot.forecast(fit_forecaster("last", signal).predict(signal), signal)
    ax.figure.canvas.draw()
    assert ax.get_title("left") == ESCAPED_MATHTEXT


def test_missing_escapes_sensor_id(signal):
    ax = sg.plot.missing(signal)
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == ESCAPED_MATHTEXT


def test_graph_escapes_sensor_id(signal):
    ax = sg.plot.graph(signal)
    ax.figure.canvas.draw()
    assert ax.texts[0].get_text() == ESCAPED_MATHTEXT

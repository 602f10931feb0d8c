import matplotlib.pyplot as plt
import numpy as np
import pytest

import stgraph as sg
from tests.plot.assertions import assert_no_overlap


def test_missing_draws_missing_mask(traffic):
    missing_mask = np.isnan(traffic.values[:, :, 0])
    assert missing_mask.any()
    mesh = sg.plot.missing(traffic).collections[0]
    np.testing.assert_array_equal(mesh.get_array(), missing_mask.T)


@pytest.mark.parametrize("sensor_count", [21, 207])
def test_missing_labels_every_sensor(sensor_count):
    signal = sg.simulate(sensors=sensor_count, days=1, freq="h")
    labels = sg.plot.missing(signal).get_yticklabels()
    assert [label.get_text() for label in labels] == list(signal.sensors)
    assert_no_overlap(labels)


def test_missing_prioritizes_sensors_with_gaps_on_small_axes():
    frame = sg.simulate(sensors=200, days=1, freq="h", outages=0).to_frame()
    frame.loc[frame.index[5:], "s137"] = np.nan
    ax = sg.plot.missing(frame, ax=plt.subplots()[1])
    labels = ax.get_yticklabels()
    assert "s137" in [label.get_text() for label in labels]
    assert_no_overlap(labels)
    assert f"{len(labels)} of 200 labeled" in ax.get_ylabel()

"""Arrays and tensors as readings."""

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from tests.helpers import assert_signals_equal
from tests.io.sample_data import ARRAYS_OF_EACH_SHAPE, READINGS_ARRAY, TIME_OPTIONS


@pytest.mark.parametrize("values", ARRAYS_OF_EACH_SHAPE)
def test_read_and_from_array_give_equal_signals(values):
    expected = sg.Signal.from_array(values, **TIME_OPTIONS)
    assert expected.values.tobytes() == values.tobytes()
    assert list(expected.times) == list(pd.date_range("2018-01-01", periods=50, freq="5min"))
    assert_signals_equal(sg.read(values, **TIME_OPTIONS), expected)
    assert_signals_equal(sg.Signal.from_array(torch.tensor(values)), sg.read(values))


def test_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "a.npy", READINGS_ARRAY[..., 0])
    memory_map = np.load(tmp_path / "a.npy", mmap_mode="r")
    signal = sg.Signal.from_array(memory_map, sensors=list("abcd"), graph=np.eye(4, k=1))
    assert np.shares_memory(signal.values, memory_map)
    assert list(signal.graph.to_frame().source) == list("abc")


def test_read_options_apply_to_arrays():
    marker = READINGS_ARRAY[0, 0, 0]
    signal = sg.read(READINGS_ARRAY, targets="value0", past="value2", missing_value=marker)
    assert np.isnan(signal.values[0, 0, 0])
    assert signal.inputs[0].values.shape == (50, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": np.ones((2, 2, 2, 2))}, "time, sensor, variable"),
        ({"values": np.array([[1], [np.inf]])}, "infinite.*row 1"),
        ({"values": READINGS_ARRAY, "sensors": list("abc")}, "4 distinct ids"),
        ({"values": READINGS_ARRAY, "first_time": "2018-01-01"}, "freq="),
        ({"values": READINGS_ARRAY, "freq": "h"}, "first_time="),
        ({"values": READINGS_ARRAY, "first_time": "01/02/2018", "freq": "h"}, "2018-01-31"),
    ],
)
def test_invalid_array_error_names_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        sg.Signal.from_array(**arguments)

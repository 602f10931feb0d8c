"""Covariates whose numbers are followed by a unit."""

import numpy as np
import pytest

import stgraph as sg
from stgraph.exceptions import DataError
from tests.helpers import make_wide_frame


def read_cells(cells):
    return sg.read(make_wide_frame(np.ones(len(cells))).assign(x=cells), known="x").inputs[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["22℃", "-3 °C", "NA", "0"], [22, -3, np.nan, 0]),
        (["5 km/h", "12.5 KM/H"], [5, 12.5]),
        (["22,5℃", "7℃"], [22.5, 7]),
        (["1,200.5 kWh", "80 kWh"], [1200.5, 80]),
        (["3 µg/m3", "4 µg/m³"], [3, 4]),
        (["10 m3/s", "1e3"], [10, 1000]),
        (["3级", "4级"], [3, 4]),
        (["7mm", 2.5], [7, 2.5]),
    ],
)
def test_quantity_is_number(cells, expected):
    covariate = read_cells(cells)
    assert covariate.kind == "number"
    np.testing.assert_array_equal(covariate.values[:, 0], expected)


@pytest.mark.parametrize(
    "cells", [["1A", "2A"], ["4th", "5th"], ["5km", "10km", "marathon"], ["2 for 1", "3 for 2"]]
)
def test_label_that_starts_with_digit_is_category(cells):
    assert read_cells(cells).kind == "category"


def test_second_unit_is_named():
    with pytest.raises(DataError, match="'x' holds '70℉'"):
        read_cells([f"{value}℃" for value in range(20)] + ["70℉"])


def test_unit_is_read_from_file(read_csv):
    signal = read_csv(
        "time;a;x\n2024-01-01;1;22,5 °C\n2024-01-02;2;-999 °C\n", past="x", missing_value=-999
    )
    np.testing.assert_array_equal(signal.inputs[0].values[:, 0], [22.5, np.nan])


def test_readings_with_unit_are_numbers():
    frame = make_wide_frame([0, 0, 0]).assign(a=["1,5 kWh", "n/a", "12 kWh"])
    np.testing.assert_array_equal(sg.read(frame).values.ravel(), [1.5, np.nan, 12])

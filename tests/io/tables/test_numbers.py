"""Decimal marks, thousands separators and symbols."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg

DAYS = pd.date_range("2024-01-01", periods=400)


def make_csv_lines(cells, sep):
    return [f"date{sep}a", *(f'{day:%Y-%m-%d}{sep}"{cell}"' for day, cell in zip(DAYS, cells))]


@pytest.mark.parametrize(
    ("sep", "thousands_separator"), [(";", "."), (",", ","), ("\t", ","), (";", "'")]
)
def test_thousands_separator_after_sample_is_parsed(read_csv, sep, thousands_separator):
    counts = range(700, 1100)
    cells = [f"{count:,}".replace(",", thousands_separator) for count in counts]
    assert read_csv(make_csv_lines(cells, sep)).values.ravel().tolist() == list(counts)


@pytest.mark.parametrize("sep", [";", "\t", ","])
@pytest.mark.parametrize(
    ("last_cell", "expected"), [("2,5", 1200), ("2.5", 1.2), ("1.200.000", 1200)]
)
def test_last_cell_determines_decimal_mark(read_csv, sep, last_cell, expected):
    signal = read_csv(make_csv_lines(["1.200"] * 399 + [last_cell], sep))
    assert signal.values[0, 0, 0] == np.float32(expected)


def test_other_column_determines_decimal_mark(read_csv):
    signal = read_csv(["date;a;b", "2024-01-01;1.200;3", "2024-01-02;1.300;0,5"])
    assert signal.values[:, 0, 0].tolist() == [1200, 1300]
    assert "Decimal mark: ','" in str(signal.summary())


def test_three_decimal_places_in_comma_file_are_fractions(read_csv):
    signal = read_csv(make_csv_lines(["1.250", "2.500", "0"], ","))
    assert signal.values.ravel().tolist() == [1.25, 2.5, 0]


def test_currency_and_percent_signs_are_stripped(read_csv):
    signal = read_csv(make_csv_lines(["$1,200.50", "-$3", "5 %", "−2"], ","))
    assert signal.values.ravel().tolist() == [1200.5, -3, 5, -2]


@pytest.mark.parametrize("name", ["rain_mm", "HourlyPrecipitation", "SNOW", "Rainfall"])
def test_trace_marker_is_zero_in_precipitation_column(name):
    assert sg.read(pd.DataFrame({name: ["5", "T", "7"]})).values.ravel().tolist() == [5, 0, 7]


@pytest.mark.parametrize("name", ["train_count", "terrain", "Snowdon", "drainage"])
def test_trace_marker_is_rejected_in_other_columns(name):
    with pytest.raises(sg.exceptions.AmbiguousFormatError, match=f"{name}.*'T'"):
        sg.read(pd.DataFrame({name: ["5", "T", "7"]}))

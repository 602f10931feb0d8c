import numpy as np
import pytest

import stgraph as sg
from stgraph.exceptions import AmbiguousFormatError
from tests.helpers import assert_signals_equal, make_wide_frame

SPRING_FRAME = make_wide_frame(np.arange(1, 13).reshape(6, 2), "h", "2024-03-31", "Europe/Berlin")


def insert_skipped_hour(cell):
    lines = SPRING_FRAME.tz_localize(None).rename_axis("time").to_csv().splitlines()
    return [*lines[:3], f"2024-03-31 02:00:00,{cell},{cell}", *lines[3:]]


@pytest.mark.parametrize("cell", ["", "-", "0", "-999"])
def test_placeholder_for_skipped_hour_is_dropped(read_csv, cell):
    signal = read_csv(insert_skipped_hour(cell), tz="Europe/Berlin", missing_value=-999)
    assert_signals_equal(signal, sg.read(SPRING_FRAME))
    assert "Left out: row 4" in str(signal.summary())


def test_readings_in_skipped_hour_name_their_row(read_csv):
    with pytest.raises(AmbiguousFormatError, match="skip_rows=4"):
        read_csv(insert_skipped_hour(7), tz="Europe/Berlin")
    signal = read_csv(insert_skipped_hour(7), tz="Europe/Berlin", skip_rows=4)
    assert_signals_equal(signal, sg.read(SPRING_FRAME))


@pytest.mark.parametrize("start", ["2021-03-13 20:00", "2021-11-06 20:00"])
@pytest.mark.parametrize("freq", ["h", "15min"])
@pytest.mark.parametrize("is_long", [False, True])
def test_interval_ending_labels_are_localized(start, freq, is_long):
    frame = make_wide_frame(np.arange(96).reshape(48, 2), freq, start, "America/Denver")
    step = frame.index[1] - frame.index[0]
    table = frame.set_axis(frame.index.tz_localize(None) + step).reset_index(names="time")
    options = {"sensor": "site"} if is_long else {}
    table = table.melt("time", var_name="site") if is_long else table
    signal = sg.read(table, tz="America/Denver", **options)
    assert_signals_equal(signal, sg.read(frame.set_axis(frame.index + step)))


def test_repeated_hour_can_have_dst_suffix(read_csv):
    labels = ["01:00", "02:00", "02:00 DST", "03:00"]
    rows = [f"2021-11-07 {label},{index}" for index, label in enumerate(labels)]
    signal = read_csv(["Hour Ending,load", *rows], tz="America/Chicago")
    assert signal.values.ravel().tolist() == [0, 1, 2, 3]


def test_empty_hour_column_is_dropped_from_hours_1_to_24(read_csv):
    header = "date," + ",".join(f"HE{hour}" for hour in range(1, 25))
    rows = ["2021-03-13" + ",1" * 24, "2021-03-14,1,1," + ",1" * 21]
    assert read_csv([header, *rows], tz="America/Denver").values.ravel().tolist() == [1] * 47

"""Selection of the worksheet."""

import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal
from tests.io.sample_data import DAILY_FRAME, HOURLY_FRAME


def write_workbook_with_cover_sheet(path, **frames):
    with pd.ExcelWriter(path) as writer:
        cover = pd.DataFrame([["Prices", None], ["Issued", 2020]])
        cover.to_excel(writer, index=False, header=False)
        for name, frame in frames.items():
            frame.to_excel(writer, sheet_name=name)


def test_cover_sheet_is_skipped(tmp_path):
    path = tmp_path / "a.xlsx"
    write_workbook_with_cover_sheet(path, daily=DAILY_FRAME)
    assert_signals_equal(sg.read(path), sg.read(DAILY_FRAME))


def test_several_data_sheets_require_sheet_option(tmp_path):
    path = tmp_path / "a.xlsx"
    write_workbook_with_cover_sheet(path, daily=DAILY_FRAME, hourly=HOURLY_FRAME)
    with pytest.raises(sg.exceptions.AmbiguousFormatError, match="'daily', 'hourly'.*sheet="):
        sg.read(path)
    for sheet in "hourly", 2:
        assert_signals_equal(sg.read(path, sheet=sheet), sg.read(HOURLY_FRAME))

"""Titles, units, notes and totals."""

import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal
from tests.io.sample_data import DAILY_FRAME

HEADER, *BODY = DAILY_FRAME.to_csv().splitlines()


def format_aggregate_row(label, aggregation):
    return ",".join([label, *(f"{value:.1f}" for value in DAILY_FRAME.agg(aggregation))])


@pytest.mark.parametrize(
    ("lines", "expected_note"),
    [
        ([HEADER, *BODY, ",,,", format_aggregate_row("", "sum")], "row 18, with totals"),
        ([HEADER, format_aggregate_row("Total", "sum"), *BODY], "row 2, with totals"),
        (
            [
                HEADER,
                *BODY,
                format_aggregate_row("Sum", "sum"),
                format_aggregate_row("Average", "mean"),
            ],
            "rows 17, 18",
        ),
        ([HEADER, "UTC,km/h,km/h,mph", *BODY], "row 2, above"),
        ([HEADER, ",vehicles,vehicles,vehicles", *BODY], "row 2, above"),
        ([HEADER, *BODY, "", "Source: counts of 2020"], "row 18, with neither"),
        ([HEADER, *BODY[:5], HEADER, *BODY[5:]], "row 7"),
        (["lat,lon,height,zone", "52.5,13.4,38,GMT", "", HEADER, *BODY], "rows 1, 2"),
        (["TOA5,st,CR1000,12,x,y", HEADER, "TS,RN,degC,V", ",,Avg,Avg", *BODY], "rows 1, 3, 4"),
        (["# a note"] * 50 + [HEADER, *BODY], "rows 1, 2"),
    ],
)
def test_non_data_rows_are_dropped_and_listed_in_summary(read_csv, lines, expected_note):
    signal = read_csv(lines)
    assert_signals_equal(signal, sg.read(DAILY_FRAME))
    assert f"Left out: {expected_note}" in str(signal.summary())


def test_total_row_of_long_table_is_dropped(read_csv):
    long_frame = DAILY_FRAME.melt(var_name="site", ignore_index=False)
    lines = [*long_frame.to_csv().splitlines(), f"Total,,{long_frame.value.sum()}"]
    assert_signals_equal(read_csv(lines, sensor="site"), sg.read(DAILY_FRAME))

"""CSV and other delimited text."""

import numpy as np
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal, make_wide_frame
from tests.io.sample_data import HOURLY_FRAME, MIXED_FRAME

COMMA_CSV = MIXED_FRAME.to_csv()
SEMICOLON_CSV = MIXED_FRAME.to_csv(sep=";", decimal=",")
MISSING_MARKERS = ["NA", "n/a", "#N/A", "-", "NULL"]
DATE_FORMATS = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%Y%m%d",
    "%d %b %Y",
    "%B %d, %Y",
    "%G-W%V-%u",
    "%Y/%m/%d %I:%M %p",
]
CSV_VARIANTS = {
    "semicolons": SEMICOLON_CSV,
    "tabs": MIXED_FRAME.to_csv(sep="\t"),
    "quoted decimal commas": MIXED_FRAME.to_csv(decimal=","),
    "byte-order mark and CRLF": "\ufeff" + COMMA_CSV.replace("\n", "\r\n"),
    "title": "Traffic counts, 2024\n\n" + COMMA_CSV,
    "padded title": "Traffic counts;;\n;;\n" + SEMICOLON_CSV,
    "empty rows and columns": "\n" + COMMA_CSV.replace("\n", ",,\n\n,,,,\n"),
    "spaces": COMMA_CSV.replace(",", " , "),
    "thousands": SEMICOLON_CSV.replace("1200,0", "1.200").replace("1500,5", "1.500,5"),
    "quoted thousands": COMMA_CSV.replace("1200.0", '"1,200"'),
    "unnamed index": MIXED_FRAME.rename_axis(None).to_csv(),
    "row numbers": MIXED_FRAME.reset_index().to_csv(),
    "reversed": MIXED_FRAME[::-1].to_csv(),
    "duplicate rows": COMMA_CSV + COMMA_CSV.partition("\n")[2],
    **{f"missing as {marker}": MIXED_FRAME.to_csv(na_rep=marker) for marker in MISSING_MARKERS},
    **{f"dates as {pattern}": MIXED_FRAME.to_csv(date_format=pattern) for pattern in DATE_FORMATS},
}
# Every third row lacks its last value.
RAGGED_FRAME = make_wide_frame([[1.5, 2.5], [3.5, np.nan], [4, 5.5]] * 8, "D").rename_axis("time")


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_matches_source_frame(read_csv, variant):
    assert_signals_equal(read_csv(CSV_VARIANTS[variant]), sg.Signal.from_frame(MIXED_FRAME))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,a\n", "no rows"),
        ("time,a,a\n2024-01-01,1,2\n", "more than one column 'a'"),
        ("time,a\n2024-01-01,1\n2024-01-02,inf\n", "'a' holds an infinite.*row 3"),
        ("time,a\n2024-01-01,1\n2024-01-02,2\n2024-02-30,1\n", "'2024-02-30'.*row 4"),
        ("time,a\n2024-01-01,1\n,2\n2024-01-03,1\n", "no time in row 3"),
        (COMMA_CSV + "2024-01-21,1,5,3\n", "column 4 has no name.*row 18"),
    ],
)
def test_invalid_csv_error_names_cause(read_csv, text, message):
    with pytest.raises(sg.exceptions.DataError, match=message):
        read_csv(text)


@pytest.mark.parametrize("sep", [",", ";", "\t", "|"])
def test_separator_is_inferred_from_ragged_rows(read_csv, sep):
    lines = RAGGED_FRAME.to_csv(sep=sep, decimal="." if sep == "," else ",").splitlines()
    assert_signals_equal(read_csv([line.rstrip(sep) for line in lines]), sg.read(RAGGED_FRAME))


def test_separator_inference_ignores_note_between_rows(read_csv):
    lines = RAGGED_FRAME.to_csv(sep=";").splitlines()
    lines.insert(15, "Sensor replaced, see log")
    assert_signals_equal(read_csv(lines), sg.read(RAGGED_FRAME))


def test_separator_inference_ignores_other_separators_in_some_rows(read_csv):
    frame = RAGGED_FRAME.assign(event=["fog; rain", "fog|snow", "sun"] * 8)
    assert_signals_equal(read_csv(frame.to_csv(), known="event"), sg.read(frame, known="event"))


@pytest.mark.parametrize("event", ["rain;fog", "rain|fog|wind|hail", "A1; B2"])
def test_separator_inference_ignores_other_separators_in_every_row(read_csv, event):
    frame = RAGGED_FRAME.assign(event=event)
    assert_signals_equal(read_csv(frame.to_csv(), known="event"), sg.read(frame, known="event"))


def test_space_separator_is_inferred(read_csv):
    signal = read_csv(["a   b", "1.5  2", "3   4.5"])
    assert signal.values[..., 0].tolist() == [[1.5, 2], [3, 4.5]]


def test_long_file_preserves_ids_and_ignores_column_case(read_csv):
    rows = [f"2024-01-01,0{hour}:00,{site},{hour}" for hour in (1, 2) for site in ("007", "NA")]
    signal = read_csv(["Date,Clock,Site ID,Flow", *rows], sensor="site_id", targets="flow")
    assert signal.sensors == ["007", "NA"]
    assert list(signal.times.hour) == [1, 2]


@pytest.mark.parametrize("chunk_cell_count", [30, 10**6])
def test_numeric_ids_after_sample_keep_leading_zeros(read_csv, monkeypatch, chunk_cell_count):
    monkeypatch.setattr("stgraph.io.formats.delimited._CHUNK_CELL_COUNT", chunk_cell_count)
    rows = [f"{step},{site},1" for site in ("north", "007") for step in range(130)]
    assert read_csv(["step,site,x", *rows], sensor="site").sensors == ["north", "007"]


def test_chunked_parsing_matches_source_frame(read_csv, monkeypatch):
    monkeypatch.setattr("stgraph.io.formats.delimited._CHUNK_CELL_COUNT", 30)
    text = HOURLY_FRAME.melt(var_name="site", ignore_index=False).to_csv() + "\n" * 30
    assert_signals_equal(read_csv(text, sensor="site"), sg.read(HOURLY_FRAME))


def test_untimed_file_counts_missing_rows_as_steps_but_not_blank_lines(read_csv):
    signal = read_csv("a,b\n1,2\nNA,NA\n\n3,4\n,\n5,6\nNA,NA\n,\n\n")
    np.testing.assert_array_equal(signal.values[:, 0, 0], [1, np.nan, 3, np.nan, 5, np.nan])


@pytest.mark.parametrize(("cell", "options"), [("0.25", {"targets": "a"}), ("replaced", {})])
def test_unnamed_side_column_is_dropped(read_csv, cell, options):
    signal = read_csv(["time,a,", "2024-01-01,1,", f"2024-01-02,2,{cell}"], **options)
    assert signal.values.ravel().tolist() == [1, 2]
    assert "unnamed column 3" in str(signal.summary())


def test_shifted_row_is_rejected_even_with_targets(read_csv):
    with pytest.raises(sg.exceptions.DataError, match="column 3 has no name.*row 3"):
        read_csv(["time,a", "2024-01-01,1", "2024-01-02,2,5"], targets="a")


def test_very_wide_file_preserves_ids(read_csv):
    header = "time,site," + ",".join(f"v{index}" for index in range(600))
    rows = [f"2024-01-0{day},{site}" + ",1.5,NA" * 300 for day in (1, 2) for site in ("007", "NA")]
    signal = read_csv([header, *rows, ""], sensor="site")
    assert signal.sensors == ["007", "NA"]
    np.testing.assert_array_equal(signal.values[1, 1], [1.5, np.nan] * 300)


@pytest.mark.parametrize("csv_options", [{}, {"sep": ";", "decimal": ","}, {"na_rep": "M"}])
def test_wide_file_with_late_fractions_matches_source_frame(read_csv, csv_options):
    frame = make_wide_frame(np.arange(130 * 20).reshape(130, 20))
    frame.iloc[125] += 0.5
    frame.iloc[126] = np.nan
    text = frame.to_csv(float_format="%g", **csv_options)
    assert_signals_equal(read_csv(text, missing_value="M"), sg.read(frame))
    with pytest.raises(sg.exceptions.DataError, match="'t' holds 'err' in row 131"):
        read_csv(text.replace("2599", "err"), missing_value="M")

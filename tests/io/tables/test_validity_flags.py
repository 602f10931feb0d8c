import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import AmbiguousFormatError
from tests.helpers import make_wide_frame

IS_INVALID = np.isin(np.arange(48), [5, 21, 22, 23, 47])
FRAME = make_wide_frame(np.where(IS_INVALID, 0, np.arange(1, 49)))
EXPECTED = np.where(IS_INVALID, np.nan, np.arange(1, 49))


@pytest.mark.parametrize(
    ("name", "valid_code", "invalid_code"),
    [
        ("Validity", 1, -1),
        ("is_valid", True, False),
        ("a valid", "Y", "N"),
        ("V_a", "V", "N"),
        ("a_invalid", 0, 1),
        ("flag", "V", "N"),
        ("status", "OK", "Error"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"targets": "a"}])
def test_flagged_readings_are_missing(name, valid_code, invalid_code, options):
    signal = sg.read(
        FRAME.assign(**{name: np.where(IS_INVALID, invalid_code, valid_code)}), **options
    )
    assert signal.sensors == ["a"]
    np.testing.assert_array_equal(signal.values.ravel(), EXPECTED)


def test_flags_apply_only_to_their_column():
    signal = sg.read(FRAME.assign(a_valid=~IS_INVALID, b=1.0))
    assert np.isnan(signal.values).sum(axis=0).ravel().tolist() == [5, 0]


@pytest.mark.parametrize("is_interleaved", [True, False])
def test_flags_beside_hour_columns_are_applied(read_csv, is_interleaved):
    dates = pd.Index(["2024-01-01", "2024-01-02"], name="date")
    hours = [f"{hour:02}" for hour in range(1, 25)]
    readings = pd.DataFrame(FRAME.to_numpy().reshape(2, 24), dates, hours)
    flags = pd.DataFrame(np.where(IS_INVALID, "N", "V").reshape(2, 24), dates, hours)
    table = readings.add_prefix("H").join(flags.add_prefix("V"))
    if is_interleaved:
        table = table[[prefix + hour for hour in hours for prefix in "HV"]]
    np.testing.assert_array_equal(read_csv(table.to_csv()).values.ravel(), EXPECTED)


def test_single_flagged_zero_is_not_reading():
    frame = FRAME[:20].assign(a_flag=np.where(IS_INVALID[:20], "N", ""))
    with pytest.raises(AmbiguousFormatError, match="'a_flag' holds 'n'"):
        sg.read(pd.concat([frame, FRAME[24:40]]), targets="a")


def test_unknown_code_of_zeros_names_both_columns():
    frame = FRAME.assign(qc=np.where(IS_INVALID, "X", "A"))
    with pytest.raises(AmbiguousFormatError, match="'a'.*'qc'.*missing_value=0"):
        sg.read(frame, targets="a")
    values = sg.read(frame, targets="a", missing_value=0).values
    np.testing.assert_array_equal(values.ravel(), EXPECTED)


@pytest.mark.parametrize(
    ("name", "codes"), [("holiday_flag", ("Y", "N")), ("status", ("closed", "open")), ("v", (0, 5))]
)
def test_other_columns_do_not_mask_readings(name, codes):
    signal = sg.read(FRAME.assign(**{name: np.where(IS_INVALID, *codes)}), targets="a")
    np.testing.assert_array_equal(signal.values.ravel(), FRAME.a)


@pytest.mark.parametrize("name", ["a_flag", "a_error", "a missing"])
def test_numeric_flag_of_placeholder_zeros_is_rejected_without_targets(name):
    is_flagged = np.arange(100) % 10 == 3
    frame = make_wide_frame(np.where(is_flagged, 0, 50)).assign(**{name: 9 * is_flagged})
    with pytest.raises(sg.exceptions.DataError, match=f"'a' is 0 wherever column '{name}'"):
        sg.read(frame)


def test_data_quality_column_flags_its_row():
    frame = make_wide_frame([1, 0, 3]).assign(data_quality=["good", "bad", "good"])
    np.testing.assert_array_equal(sg.read(frame).values.ravel(), [1, np.nan, 3])


@pytest.mark.parametrize("is_separate", [False, True])
def test_flagged_input_is_missing(is_separate):
    frame = make_wide_frame([1, 2, 3]).assign(temp=[20, 0, 22], temp_valid=[True, False, True])
    options = {"covariates": frame.drop(columns="a")} if is_separate else {}
    signal = sg.read(frame[["a"]] if is_separate else frame, past="temp", **options)
    np.testing.assert_array_equal(signal.inputs[0].values.ravel(), [20, np.nan, 22])

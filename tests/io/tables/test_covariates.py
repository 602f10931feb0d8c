"""Missing values and categories in covariate columns."""

import numpy as np
import pytest

import stgraph as sg
from tests.helpers import make_wide_frame


@pytest.mark.parametrize("marker", [-999, "M"])
def test_missing_value_applies_to_covariates(read_csv, marker):
    frame = make_wide_frame([[5, 12], [6, 13], [7, 14]]).astype(object)
    frame.iloc[1] = marker
    from_one_table = read_csv(frame.to_csv(), past="b", missing_value=marker)
    from_two_tables = sg.read(frame[["a"]], covariates=frame[["b"]], past="b", missing_value=marker)
    for signal in from_one_table, from_two_tables:
        np.testing.assert_array_equal(signal.inputs[0].values[:, 0], [12, np.nan, 14])


def test_missing_value_zero_does_not_apply_to_covariates():
    signal = sg.read(make_wide_frame([[0, 1], [5, 0]]), known="b", missing_value=0)
    assert np.isnan(signal.values[0, 0, 0])
    assert signal.inputs[0].values.ravel().tolist() == [1, 0]


@pytest.mark.parametrize("no_event", ["None", "none", ""])
def test_event_is_not_forward_filled(read_csv, no_event):
    events = [no_event, "Fair", no_event, no_event, no_event]
    frame = make_wide_frame(np.ones(5)).assign(event=events)
    for signal in read_csv(frame.to_csv(), known="event"), sg.read(frame, known="event"):
        assert list(signal.to_frame().event) == events


def test_boolean_word_is_category_among_other_words():
    frame = make_wide_frame(np.arange(6.0)).assign(event=["no", "no", "gig", "no", "no", "no"])
    assert sg.read(frame, known="event").inputs[0].categories == ("gig", "no")


def test_spellings_of_one_label_are_one_category():
    labels = ["no event", "Market", "market", " MARKET", "No  Event", "market", "no event"]
    signal = sg.read(make_wide_frame(np.ones(7)).assign(event=labels), known="event")
    assert signal.inputs[0].categories == ("market", "no event")
    assert signal.inputs[0].values.ravel().tolist() == [1, 0, 0, 0, 1, 0, 1]

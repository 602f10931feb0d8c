import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.exceptions import InvalidArgumentError
from tests.helpers import fit_forecaster, make_wide_frame

FRAME = make_wide_frame(np.arange(60), "D").rename_axis("time")


@pytest.mark.parametrize(
    ("date_format", "options", "text"),
    [
        ("%d.%m.%Y", {}, "01.02.2024"),
        ("%d.%m.%Y", {}, "1/2/24"),
        ("%d.%m.%Y", {}, "2024-02-01"),
        ("%m/%d/%Y", {}, "02/01/2024"),
        ("%Y-%m-%d", {"dayfirst": True}, "01.02.2024 00:00"),
        ("%Y-%m-%d", {}, "1 Feb 2024"),
        ("%Y-%m-%d", {}, "Feb 2024"),
        ("%Y-%m-%d", {}, 20240201),
        ("%Y-%m-%d", {}, "1706745600"),
        ("%y-%m-%d", {"time_format": "%y-%m-%d"}, "24-02-01"),
        ("%d.%m.%y", {"time_format": "%d.%m.%y"}, "01/02/2024"),
    ],
)
def test_time_is_read_as_in_table(read_csv, date_format, options, text):
    assert read_csv(FRAME.to_csv(date_format=date_format), **options).step_of(text) == 31


@pytest.mark.parametrize(
    ("text", "message"), [("01/02/2024", "ambiguous"), ("noon", "Cannot read")]
)
def test_undetermined_time_is_rejected(text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        sg.read(FRAME)[text:]


def test_graph_rejects_ambiguous_time():
    graph = sg.Graph(["a", "b"], [[0], [1]], [[0.5], [2.0]], times=FRAME.index[[0, 20]])
    assert graph.at("1 Feb 2024").edge_weight.tolist() == [2]
    with pytest.raises(InvalidArgumentError, match="ambiguous"):
        graph.at("01.02.2024")


def test_start_and_validation_follow_fitted_dayfirst():
    model = fit_forecaster("last", FRAME[:40], fit={"dayfirst": True, "validation": "01.02.2024"})
    assert model.backtest(FRAME, start="03.02.2024").time[0] == pd.Timestamp("2024-02-03")


@pytest.mark.parametrize("times", [range(1900, 2020), pd.date_range("1900", "2019", freq="YS")])
def test_integer_beyond_last_index_is_year(times):
    signal = sg.read(pd.DataFrame({"year": times, "a": 1.0}))
    assert [signal.step_of(when) for when in (2000, "2000", 100, -20)] == [100] * 4


def test_integer_that_is_both_year_and_index_is_rejected():
    signal = sg.read(pd.DataFrame({"year": range(622, 2020), "a": 1.0}))
    with pytest.raises(InvalidArgumentError, match="'1000'"):
        signal.step_of(1000)
    assert len(signal[:1000]) == 1000


def test_year_in_slice_of_yearly_table_is_not_index():
    signal = sg.read(pd.DataFrame({"year": range(1960, 2024), "a": 1.0}))
    assert signal[:2000].times[-1] == 1999
    assert signal[2000:].times[0] == 2000
    assert len(signal[10:100]) == 54


def test_period_selects_its_first_step():
    assert sg.read(make_wide_frame(np.ones(60), "D")).step_of(pd.Period("2024-02")) == 31

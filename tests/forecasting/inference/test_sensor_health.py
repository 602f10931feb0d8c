import warnings

import numpy as np
import pytest

import stgraph as sg
from stgraph.exceptions import DataWarning
from tests.helpers import fit_forecaster, make_wide_frame, replace_values


def test_single_warning_names_stuck_and_stale_sensors(city, city_model):
    signal = sg.read(city)
    with warnings.catch_warnings(action="error"):
        city_model.predict(replace_values(signal, np.s_[-2:, 0], np.nan))
    faulty = replace_values(replace_values(signal, np.s_[-30:, 1], np.nan), np.s_[-9:, 2], 7)
    with pytest.warns(DataWarning, match="'c' are stuck.*'b' are stale") as records:
        city_model.predict(faulty)
    assert len(records) == 1


def test_zeros_at_night_do_not_warn():
    hours = np.arange(24 * 28 + 7)
    frame = make_wide_frame(np.where(hours % 24 < 7, 0, 50 + hours % 13))
    model = fit_forecaster("last", frame)
    with warnings.catch_warnings(action="error"):
        assert len(model.predict(frame)) == 3


def test_unobserved_group_member_is_named(city, city_model):
    with pytest.warns(DataWarning, match="readings of 'new', no total includes"):
        city_model.predict(city.assign(new=np.nan), groups={"pair": ["a", "new"]})


@pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")
def test_status_is_ok_new_stale_or_stuck(city, city_model):
    frame = city.assign(unseen=city.a)
    frame.iloc[-30:, 1] = np.nan
    frame.iloc[-9:, 2] = 7
    status = city_model.predict(frame).groupby("sensor").status.unique().str.join(" ")
    assert status[["a", "b", "c", "unseen"]].tolist() == ["ok", "stale", "stuck", "new"]


@pytest.mark.filterwarnings("ignore::stgraph.exceptions.DataWarning")
@pytest.mark.parametrize("stuck", ["keep", "missing"])
def test_interval_of_stuck_sensor_covers_staying_and_returning(city, city_model, stuck):
    frame = city[:-24].copy()
    frame.iloc[-30:, 0] = 0
    rows = city_model.predict(frame, level=99, stuck=stuck).query("sensor == 'a'")
    assert (rows.lower_99 == 0).all()
    assert (rows.upper_99 > 0.9 * city.a[-24:].to_numpy()).all()

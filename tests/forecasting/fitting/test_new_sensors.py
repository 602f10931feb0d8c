import numpy as np
import pandas as pd
import pytest

from stgraph.exceptions import DataWarning, SchemaMismatchError
from tests.helpers import fit_forecaster


def fit_model(city, first_id="a"):
    return fit_forecaster("last", city[:50].rename(columns={"a": first_id}), fit={"validation": 0})


def replace_first_sensor(city, new_id):
    return city[:60].drop(columns="a").assign(**{new_id: 2 * city.a})


@pytest.mark.parametrize(
    ("fitted_id", "new_id"),
    [("s1", "S1"), ("s1", "s_01"), ("Queen Street", "Queen Stret"), ("A-7 north", "a7 North")],
)
def test_misspelled_id_is_not_added(city, fitted_id, new_id):
    model = fit_model(city, fitted_id)
    frame = replace_first_sensor(city, new_id)
    with pytest.warns(DataWarning, match=f"{new_id}.*misspellings.*{fitted_id}"):
        assert new_id not in model.update(frame, validation=0).input_sensors
    assert new_id in model.update(frame.assign(**{fitted_id: np.nan}), validation=0).input_sensors


def test_id_that_is_misspelled_in_some_rows_is_not_added(city):
    frame = pd.concat([city[:55], city[55:60].rename(columns={"a": "A"}), city[60:70]])
    with pytest.warns(DataWarning, match="'A'.*misspellings.*'a'"):
        assert fit_model(city).update(frame, validation=0).input_sensors == list(city)


def test_renamed_sensor_is_recognized_by_its_readings(city):
    with pytest.warns(DataWarning, match="'harbor'.*misspellings.*'c'"):
        model = fit_model(city).update(city[:60].rename(columns={"c": "harbor"}), validation=0)
    assert model.input_sensors == list(city)


def test_table_of_only_misspelled_ids_is_rejected(city):
    with pytest.raises(SchemaMismatchError, match="Correct the ids"):
        fit_model(city).update(city[:60].rename(columns=str.upper))


@pytest.mark.parametrize(("fitted_id", "new_id"), [("station 1", "station 2"), ("north", "south")])
def test_new_sensor_beside_absent_sensor_is_added_with_warning(city, fitted_id, new_id):
    with pytest.warns(DataWarning, match=f"{fitted_id}.*{new_id}.*adds as new"):
        model = fit_model(city, fitted_id).update(replace_first_sensor(city, new_id), validation=0)
    assert {fitted_id, new_id} <= set(model.input_sensors)


@pytest.mark.filterwarnings("error")
def test_similar_id_with_simultaneous_readings_is_added(city):
    model = fit_model(city, "station a")
    frame = city[:60].rename(columns={"a": "station a"}).assign(**{"station b": city.a})
    assert "station b" in model.update(frame, validation=0).input_sensors

import concurrent.futures
import threading

import pytest

import stgraph as sg
from stgraph.exceptions import ModelFileError
from tests.helpers import fit_forecaster


@pytest.fixture
def path(city, tmp_path):
    fit_forecaster("last", city[:100], fit={"validation": 0}).save(tmp_path / "model")
    return tmp_path / "model"


def add_sensor(model, city, name):
    frame = city[:120].assign(first=float("nan"), second=float("nan"))
    return model.update(frame[[*model.input_sensors]].assign(**{name: city.a}), validation=0)


def test_overlapping_edits_are_both_saved(city, path):
    has_loaded = threading.Event()

    def edit_model():
        with sg.Forecaster.edit(path) as model:
            has_loaded.set()
            add_sensor(model, city, "second")

    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        with sg.Forecaster.edit(path) as model:
            future = executor.submit(edit_model)
            assert not has_loaded.wait(0.3)
            add_sensor(model, city, "first")
        future.result()
    assert sg.Forecaster.load(path).input_sensors[-2:] == ["first", "second"]


def test_save_does_not_undo_another_update(city, path):
    models = [sg.Forecaster.load(path) for _ in range(2)]
    add_sensor(models[0], city, "first").save(path)
    add_sensor(models[1], city, "second").save(path.with_name("copy"))
    with pytest.raises(ModelFileError, match="was replaced.*Forecaster.edit"):
        models[1].save(path.parent / ".." / path.parent.name / path.name)
    add_sensor(models[0], city, "third").save(path)
    assert sg.Forecaster.load(path).input_sensors[-2:] == ["first", "third"]


def test_backup_and_new_fit_replace_updated_file(city, path):
    backup = sg.Forecaster.load(path)
    model = add_sensor(sg.Forecaster.load(path), city, "first")
    model.save(path)
    backup.save(path)
    assert sg.Forecaster.load(path).input_sensors == list(city)
    model.fit(city[["a"]][:100], validation=0).save(path)
    assert sg.Forecaster.load(path).input_sensors == ["a"]


def test_failed_edit_keeps_file_and_releases_lock(city, path):
    expected = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), sg.Forecaster.edit(path) as model:
        add_sensor(model, city, "first")
        raise KeyboardInterrupt
    assert path.read_bytes() == expected

    def edit_model():
        with sg.Forecaster.edit(path) as model:
            return model.input_sensors

    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        assert executor.submit(edit_model).result() == list(city)

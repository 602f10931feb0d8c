"""`.npy` and `.npz` files, and the rejection of pickles."""

import textwrap
import zipfile

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.helpers import assert_signals_equal, make_wide_frame
from tests.io.sample_data import (
    ARRAYS_OF_EACH_SHAPE,
    READINGS_ARRAY,
    TIME_OPTIONS,
    UnpickleDetector,
)


@pytest.mark.parametrize("values", ARRAYS_OF_EACH_SHAPE)
def test_numpy_files_match_source_array(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    np.savez_compressed(tmp_path / "a.npz", data=values)
    expected = sg.Signal.from_array(values, **TIME_OPTIONS)
    for name in "a.npy", "a.npz":
        assert_signals_equal(sg.read(tmp_path / name, **TIME_OPTIONS), expected)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version_is_read(tmp_path, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, READINGS_ARRAY, version)
    assert_signals_equal(sg.read(tmp_path / "a.npy"), sg.read(READINGS_ARRAY))


def test_several_arrays_require_key_option(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, flow=READINGS_ARRAY[..., 0], speed=READINGS_ARRAY[..., 1])
    with pytest.raises(sg.exceptions.AmbiguousFormatError, match="'flow', 'speed'.*key="):
        sg.read(path)
    assert_signals_equal(sg.read(path, key="speed"), sg.read(READINGS_ARRAY[..., 1]))


def test_oversized_declared_shape_is_rejected(tmp_path):
    path = tmp_path / "a.npz"
    with zipfile.ZipFile(path, "w") as archive, archive.open("data.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(sg.exceptions.SizeLimitError, match="past the limit"):
        sg.read(path)


def save_pickled(file_name, content):
    if file_name.endswith(".npy"):
        np.save(file_name, np.array(content, object))
    elif file_name.endswith(".npz"):
        np.savez(file_name, np.array(content, object))
    else:
        pd.to_pickle(content, file_name)


@pytest.mark.parametrize("file_name", ["a.pkl", "a.pickle.gz", "a.npy", "a.npz"])
def test_pickle_is_rejected_with_working_conversion_code(tmp_path, file_name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = make_wide_frame([[1, 2], [3, 4.5]]).reset_index(drop=True)
    marker_path = tmp_path / "unpickled"
    save_pickled(file_name, UnpickleDetector(marker_path))
    with pytest.raises(sg.exceptions.DataError, match=f"{file_name}.*pickle"):
        sg.read(file_name)
    with pytest.raises(sg.exceptions.DataError, match=f"{file_name}.*pickle") as error_info:
        sg.read(frame, graph=file_name)
    assert not marker_path.exists()

    save_pickled(file_name, frame)
    conversion_code = textwrap.dedent(str(error_info.value).partition("\n")[2])
    exec(conversion_code, {"pd": pd, "np": np})
    assert sg.read("converted.csv").values[..., 0].tolist() == [[1, 2], [3, 4.5]]

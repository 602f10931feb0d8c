from pathlib import Path

import numpy as np
import pytest

import stgraph as sg
from stgraph.datasets.downloads import list_sources
from tests.helpers import assert_signals_equal


@pytest.mark.usefixtures("cache_directory")
def test_load_downloads_converts_and_caches(server_directory):
    signal = sg.datasets.load("metr-la")
    assert np.isnan(signal.values[0, 1, 0])
    assert signal.coordinates[1, 0] == 34.2
    assert signal.graph.to_frame()[["source", "target"]].values.tolist() == [["11", "12"]]
    (server_directory / "METR-LA.csv").unlink()
    assert_signals_equal(sg.datasets.load("metr-la"), signal)


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        pytest.param("metr-la", (34272, 207), marks=pytest.mark.slow),
        pytest.param("pems-bay", (52128, 325), marks=pytest.mark.slow),
        ("pems04", (16992, 307)),
        ("pems08", (17856, 170)),
        ("aqi-36", (8759, 36)),
        ("solar-energy", (52560, 137)),
        ("england-flow", (35040, 185)),
        ("nyc-taxi", (8760, 128)),
        ("single-lane", (25344, 1)),
        ("truck-rates", (237, 7)),
    ],
)
def test_load_uses_prepared_files(name, shape):
    assert sg.datasets.load(name).values.shape[:2] == shape


@pytest.mark.parametrize("name", sg.datasets.NAMES)
def test_dataset_has_card_and_sources(name):
    card = (Path(__file__).parents[2] / f"datasets/{name}.md").read_text("utf-8")
    assert "**Source.**" in card
    assert "**License.**" in card
    assert list_sources(name)

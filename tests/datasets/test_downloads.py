import gzip

import pooch
import pytest

import stgraph as sg
from stgraph.datasets import downloads


@pytest.mark.parametrize("reason", ["404", "does not match"])
def test_failed_download_leaves_no_file_and_gives_manual_path(
    server_directory, cache_directory, reason
):
    served_path = server_directory / "METR-LA.csv"
    if reason == "404":
        served_path.unlink()
    else:
        served_path.write_text("modified")
    with pytest.raises(OSError, match=f"{reason}.*manually.*originals/METR-LA.csv"):
        sg.datasets.load("metr-la")
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]


def test_corrupt_file_is_downloaded_again(server_directory, cache_directory):
    path = downloads.fetch_file(cache_directory / "metr-la", "locations.csv")
    path.write_text("truncated")
    assert downloads.fetch_file(cache_directory / "metr-la", "locations.csv") == path
    assert path.read_text() == (server_directory / "locations.csv").read_text()


@pytest.mark.parametrize("dataset", sg.datasets.NAMES)
def test_every_source_has_checksum_that_pooch_supports(dataset):
    algorithms = {
        source.checksum.partition(":")[0] for source in downloads.list_sources(dataset).values()
    }
    assert algorithms
    assert algorithms <= {"md5", "sha256"}


def test_listed_checksum_matches_published_file(data_directory, tmp_path):
    compressed_path = data_directory / "england-flow/originals/adj_mx.csv.gz"
    path = tmp_path / "adj_mx.csv"
    path.write_bytes(gzip.decompress(compressed_path.read_bytes()))
    source = downloads.list_sources("england-flow")["adj_mx.csv"]
    assert source.checksum == f"sha256:{pooch.file_hash(path)}"

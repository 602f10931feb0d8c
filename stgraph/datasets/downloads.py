"""Download and verification of the published files of a dataset."""

import csv
import importlib.resources
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stgraph.exceptions import MissingFileError

_TIMEOUT_SECONDS = 60


class Source(NamedTuple):
    """The URL of a published file, and its checksum as `algorithm:digest`."""

    url: str
    checksum: str


def list_sources(dataset: str) -> dict[str, Source]:
    """Return the sources of `dataset` by file name, in the order of `sources.csv`."""
    text = importlib.resources.files(__package__).joinpath("sources.csv").read_text("utf-8")
    rows = [row for row in csv.DictReader(text.splitlines()) if row["dataset"] == dataset]
    return {unquote(Path(row["url"]).name): Source(row["url"], row["checksum"]) for row in rows}


def fetch_file(directory: Path, file_name: str) -> Path:
    """Return the path of a published file, and download it into `originals/` if necessary.

    Args:
        directory: The cache directory of the dataset, which has the dataset's name.
        file_name: A key of `list_sources`.
    """
    path = directory / "originals" / file_name
    for local_path in directory / file_name, path.with_name(f"{file_name}.gz"):
        if local_path.exists():
            return local_path

    import pooch

    url, checksum = list_sources(directory.name)[file_name]
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        pooch.retrieve(url, checksum, file_name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        raise MissingFileError(
            f"Could not download {file_name}: {error}. Download {url} manually, and save it as "
            f"{path}"
        ) from error
    return path

import functools
import hashlib
import http.server
import threading

import pytest

from stgraph.datasets import catalog, downloads
from tests.helpers import make_wide_frame


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STGRAPH_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server_directory(tmp_path, monkeypatch):
    """The files of a synthetic METR-LA, on a loopback server that replaces the published URLs."""
    readings = make_wide_frame([[60, 0], [61, 50], [62, 51]], "5min").set_axis(["11", "12"], axis=1)
    contents = {
        "METR-LA.csv": readings.to_csv(),
        "distances.csv": "from,to,cost\n11,11,0\n11,12,100\n12,11,900\n12,99,5\n",
        "locations.csv": "index,sensor_id,latitude,longitude\n0,11,34.1,-118.3\n1,12,34.2,-118.2\n",
    }
    for file_name, text in contents.items():
        (tmp_path / file_name).write_text(text)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sources = {
            file_name: downloads.Source(
                url=f"http://127.0.0.1:{server.server_port}/{file_name}",
                checksum=f"sha256:{hashlib.sha256(text.encode()).hexdigest()}",
            )
            for file_name, text in contents.items()
        }
        for module in catalog, downloads:
            monkeypatch.setattr(module, "list_sources", lambda dataset: sources)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield tmp_path
        server.shutdown()

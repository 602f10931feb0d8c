import subprocess
import sys

import pytest

PROGRAM = """
import mmap, pathlib, resource
from stgraph.utils.memory import keep_freed_memory
page_count = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
limit = page_count * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
with keep_freed_memory():
    mmap.mmap(-1, 2**28).close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
def test_limited_address_space_is_not_reserved():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)

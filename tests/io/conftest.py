import pytest

import stgraph as sg


@pytest.fixture
def read_csv(tmp_path):
    """Return a function that calls `sg.read` on a file with the given text, lines or bytes."""

    def read_content(content, **options):
        if isinstance(content, list):
            content = "\n".join(content)
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sg.read(path, **options)

    return read_content

import pytest

import stgraph as sg


@pytest.fixture
def read_timestamps(tmp_path):
    """Return a function that reads a CSV file of `timestamps` and a sensor `a` with 0.5, 1.5, ..."""

    def read_file(header, timestamps, **options):
        lines = [f"{timestamp},{index}.5" for index, timestamp in enumerate(timestamps)]
        path = tmp_path / "table.csv"
        path.write_text("\n".join([f"{header},a", *lines]), encoding="utf-8")
        return sg.read(path, **options)

    return read_file

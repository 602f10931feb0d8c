import json

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.io.formats.table_writer import write_table
from tests.helpers import assert_signals_equal, make_wide_frame


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"sensor": ["=1+1", "-7"], "forecast": -1.0}), path)
    assert path.read_text().split() == ["sensor,forecast", "'=1+1,-1.0", "-7,-1.0"]


@pytest.mark.parametrize(
    "suffix", [".csv", ".csv.gz", ".csv.zip", ".tsv", ".json", ".jsonl", ".parquet", ".feather"]
)
@pytest.mark.parametrize("long", [False, True])
def test_written_table_reads_back(tmp_path, suffix, long):
    values = np.arange(144).reshape(48, 3) + 0.5
    frame = make_wide_frame(values, start="2024-03-30", tz="Europe/Berlin")
    signal = sg.read(frame.set_axis(["-1 level", "=1+1", "@gate"], axis=1))
    path = tmp_path / f"out{suffix}"
    write_table(signal.to_frame(long).reset_index(drop=long), path)
    assert_signals_equal(sg.read(path, sensor="sensor" if long else None), signal)


def test_json_holds_records_with_local_times(tmp_path):
    time = pd.Timestamp("2024-07-01 08:00", tz="Europe/Berlin")
    write_table(pd.DataFrame({"time": [time], "forecast": np.nan}), tmp_path / "out.json")
    records = json.loads((tmp_path / "out.json").read_text())
    assert records == [{"time": "2024-07-01T08:00:00+02:00", "forecast": None}]

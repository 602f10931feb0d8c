import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("fit absent.csv --out m", "absent.csv"),
        ("fit readings.csv --out readings.csv", "overwritten"),
        ("fit readings.csv --out absent/m", "does not exist"),
        ("predict edges.csv readings.csv", "not a stgraph model"),
        ("summary readings.csv --header first", "--header must be a row index or False"),
        ("summary readings.csv --graph edges.csv --distances edges.csv", "not both"),
        ("predict m readings.csv --group north", "--group must be a name and its sensors"),
        ("explain m readings.csv --show s0", "--picture"),
    ],
)
def test_errors_are_reported_on_one_line(run_cli, command_line, expected_message):
    message = run_cli(command_line).exit_code
    assert expected_message in message
    assert "\n" not in message


def test_suggested_options_are_accepted(run_cli, tmp_path):
    (tmp_path / "headerless.csv").write_text("10,20\n30,40\n50,60\n")
    (tmp_path / "roads.csv").write_text("from,to,cost\n0,1,350\n")
    assert "header=False" in run_cli("summary headerless.csv").exit_code
    command_line = "summary headerless.csv --header False --first-time 2024-01-01 --freq h"
    assert "--distances" in run_cli(f"{command_line} --graph roads.csv").exit_code
    summary = run_cli(f"{command_line} --distances roads.csv").stdout
    assert "3 steps of h" in summary
    assert "1 edges" in summary


def test_help_does_not_import_numerical_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "stgraph", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in process.stdout
    assert "typer" in process.stderr  # The import log is present.
    assert "torch" not in process.stderr
    assert "numpy" not in process.stderr
    assert "pandas" not in process.stderr


@pytest.mark.slow
def test_import_emits_no_warning():
    command = [sys.executable, "-c", "from stgraph import Forecaster, read"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""

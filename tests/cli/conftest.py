import sys
from typing import NamedTuple

import pytest

from stgraph import cli


class CommandResult(NamedTuple):
    exit_code: int | str  # After a failure, the error message that `sys.exit` received.
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(tmp_path, traffic, monkeypatch, capsys):
    """Return a function that runs `stgraph` in a directory with `readings.csv` and `edges.csv`."""
    monkeypatch.chdir(tmp_path)
    traffic.to_frame().to_csv("readings.csv")
    traffic.graph.to_frame().to_csv("edges.csv", index=False)

    def run_command(command_line):
        monkeypatch.setattr(sys, "argv", ["stgraph", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command

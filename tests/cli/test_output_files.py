import errno
import tempfile

import pytest

PATH_OPTIONS = ["graph", "distances", "grid", "coordinates", "covariates", "checkpoint"]


@pytest.mark.parametrize(
    "command_line",
    [
        *(f"fit readings.csv --{name} edges.csv --out ./edges.csv" for name in PATH_OPTIONS),
        "fit readings.csv --graph edges.csv --checkpoint edges.csv --out m",
        "predict m readings.csv --covariates edges.csv --out edges.csv",
        "compare readings.csv --graph edges.csv --out edges.csv",
    ],
)
def test_input_file_is_not_overwritten(run_cli, tmp_path, command_line):
    original_content = (tmp_path / "edges.csv").read_bytes()
    assert "overwritten" in run_cli(command_line).exit_code
    assert (tmp_path / "edges.csv").read_bytes() == original_content


@pytest.mark.parametrize("name", ["a.xlsx", "a.html", "a.h5", "a.parquet.gz"])
def test_unsupported_output_format_is_rejected_before_model_is_loaded(run_cli, name):
    assert "not an output format" in run_cli(f"predict absent readings.csv --out {name}").exit_code


@pytest.mark.parametrize(
    "command_line", ["fit absent.csv --out m", "update m absent.csv", "demo --out ."]
)
def test_unwritable_directory_is_rejected_before_any_work(run_cli, monkeypatch, command_line):
    def deny_access(**_):  # A permission bit does not stop the superuser.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", deny_access)
    assert "Cannot write" in run_cli(command_line).exit_code

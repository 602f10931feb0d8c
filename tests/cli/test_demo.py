import pytest


@pytest.mark.slow
def test_demo_prints_scores_and_writes_forecast(run_cli, tmp_path):
    result = run_cli("demo --time-limit 2")
    assert result.exit_code == 0
    assert "Simulated" in result.stdout
    assert "atgraph" in result.stdout
    file_names = {path.name for path in (tmp_path / "stgraph-demo").iterdir()}
    assert file_names == {"forecast.csv", "forecast.png"}

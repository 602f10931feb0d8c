import io

import pandas as pd


def test_predict_writes_same_csv_to_stdout_and_file(run_cli):
    fit_result = run_cli(
        "fit readings.csv --graph edges.csv --out m.stgraph --horizon 2 --max-steps 2 "
        "--missing-value 0"
    )
    assert fit_result.exit_code == 0
    assert fit_result.stdout == ""
    assert "Fitting" in fit_result.stderr

    command_line = "predict m.stgraph readings.csv --level 80"
    forecast = pd.read_csv(io.StringIO(run_cli(command_line).stdout))
    assert len(forecast) == 12
    assert "upper_80" in forecast
    run_cli(f"{command_line} --out forecast.csv")
    assert pd.read_csv("forecast.csv").equals(forecast)


def test_predict_accepts_long_table_after_fit_on_wide_table(run_cli):
    run_cli("fit readings.csv --model last --out m.stgraph")
    wide_frame = pd.read_csv("readings.csv")
    wide_frame.melt(wide_frame.columns[0], var_name="site").to_csv("long.csv", index=False)
    result = run_cli("predict m.stgraph long.csv --sensor site")
    assert result.exit_code == 0
    assert result.stdout == run_cli("predict m.stgraph readings.csv").stdout

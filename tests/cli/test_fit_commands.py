import pytest


def test_compare_prints_scores(run_cli):
    assert "seasonal" in run_cli("compare readings.csv --models linear,seasonal").stdout


def test_summary_prints_step_count(run_cli):
    assert "384 steps" in run_cli("summary readings.csv").stdout


def test_models_prints_model_names(run_cli):
    assert "gwnet" in run_cli("models").stdout


@pytest.mark.slow
def test_tune_saves_best_model(run_cli):
    pytest.importorskip("optuna")
    command_line = (
        "tune readings.csv --model gru --out m.stgraph --preset paper --trials 2 --max-steps 1"
    )
    assert "--time-limit" in run_cli(command_line).exit_code
    result = run_cli(f"{command_line} --time-limit 100")
    assert result.exit_code == 0
    assert result.stdout.count("complete") == 2
    assert run_cli("predict m.stgraph readings.csv").exit_code == 0


def test_fit_passes_refit_option(run_cli):
    def predict_with_option(option):
        assert run_cli(f"fit readings.csv --model linear --out m.stgraph {option}").exit_code == 0
        return run_cli("predict m.stgraph readings.csv").stdout

    assert predict_with_option("--no-refit") != predict_with_option("--refit")

import stgraph as sg


def test_fit_saves_bounds_with_open_side(run_cli):
    result = run_cli("fit readings.csv --model last --validation 0 --bounds -5 inf --out m.stgraph")
    assert result.exit_code == 0
    assert sg.Forecaster.load("m.stgraph").settings.bounds == (-5, None)

"""The `demo` command: fit, evaluate and plot a forecast of simulated traffic."""

from pathlib import Path

from stgraph import plot
from stgraph.datasets import simulate
from stgraph.forecasting.forecaster import Forecaster
from stgraph.io.formats.table_writer import write_table
from stgraph.utils.paths import check_output_path

_BASELINES = ("ha", "seasonal", "linear", "last")
_STEPS_PER_DAY = 96
_TRAINING_DAYS = 23


def run_demo(output_directory: Path, time_limit: float) -> str:
    """Write `forecast.csv` and `forecast.png` to `output_directory`, and return the report."""
    output_directory.mkdir(parents=True, exist_ok=True)
    csv_path = output_directory / "forecast.csv"
    check_output_path(csv_path)
    signal = simulate(sensors=36, days=28, outages=0)
    training_signal = signal[: _TRAINING_DAYS * _STEPS_PER_DAY]
    atgraph = Forecaster("atgraph").fit(training_signal, time_limit=time_limit)
    baselines = {name: Forecaster(name).fit(training_signal) for name in _BASELINES}

    report_lines = [
        "Simulated traffic, 36 sensors. Errors in km/h over the next 3 hours, on 5 unseen days:",
        "",
        f"{'model':<10}{'MAE':>7}{'RMSE':>7}",
    ]
    for name, model in {"atgraph": atgraph, **baselines}.items():
        scores = model.evaluate(signal).iloc[0]
        report_lines.append(f"{name:<10}{scores.mae:>7.2f}{scores.rmse:>7.2f}")

    write_table(atgraph.predict(signal, level=90), csv_path)

    figure_path = output_directory / "forecast.png"
    rush_hour_forecast = atgraph.predict(signal[:"2024-01-26 16:00"], level=[50, 90])
    ax = plot.forecast(rush_hour_forecast, signal, sensor="s14")
    ax.set_title("Simulated speed at s14: a forecast made at 15:45, and what followed", loc="left")
    ax.set_ylabel("km/h")
    ax.figure.savefig(figure_path, dpi=110)  # type: ignore[union-attr]
    return "\n".join([*report_lines, "", f"Wrote {csv_path} and {figure_path}."])

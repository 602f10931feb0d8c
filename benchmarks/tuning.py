"""The gain from `tune` on three tasks of `benchmarks.league`.

`tune` receives the first four fifths of the readings. The default model is fitted on the same steps,
with the time limit that remained for the final fit of `tune`. Both are scored as in
`benchmarks.league`.

Usage: STGRAPH_DATA=... python -m benchmarks.tuning [data ...]
"""

import argparse
import time

import stgraph as sg
from benchmarks import league
from benchmarks.timing import print_row

DEFAULT_DATASETS = ["bay-26", "auckland-pedestrians", "chicago-l"]


def evaluate_tuning(task, model_name, time_limit):
    """Return the values of one table row."""
    frame = league.load_readings(task.data)
    start_time = time.monotonic()
    training_frame = frame[: league.count_training_steps(frame)]
    tuned_model = sg.tune(
        training_frame, model_name, horizon=task.horizon, time_limit=time_limit, progress=False
    )
    tuning_seconds = time.monotonic() - start_time
    trials = tuned_model.trials
    default_model = sg.Forecaster(model_name, horizon=task.horizon)
    default_model.fit(training_frame, time_limit=time_limit - trials.seconds.sum(), progress=False)
    backtests = [
        league.backtest_fitted(model, frame, task.horizon) for model in (default_model, tuned_model)
    ]
    return [
        tuning_seconds,
        f"{len(trials)} ({(trials.state == 'pruned').sum()})",
        trials.mae[0],
        trials.mae.min(),
        *(league.compute_metrics(table)["mae"] / task.chronos_mae for table in backtests),
        *(float((table.forecast - table.actual).abs().mean()) for table in backtests),
        ", ".join(f"{name}={value:.3g}" for name, value in tuned_model.best.items()) or "none",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="*", default=DEFAULT_DATASETS, help="run the tasks on these datasets"
    )
    parser.add_argument("--model", default="atgraph")
    parser.add_argument("--time-limit", type=float, default=600)
    options = parser.parse_args()
    metrics = ("validation MAE", "test MAE / Chronos-2", "test MAE of all sensors")
    headers = [f"{metric}, {variant}" for metric in metrics for variant in ("default", "tuned")]
    print_row("data", "horizon", "seconds", "trials (pruned)", *headers, "changes")
    for task in league.TASKS[league.TASKS.data.isin(options.data)].itertuples():
        results = evaluate_tuning(task, options.model, options.time_limit)
        print_row(task.data, task.horizon, *results)


if __name__ == "__main__":
    main()

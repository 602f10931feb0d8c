"""Compare the four multi-step strategies of Bi-LSTM with ARIMA and an MLP, five steps ahead."""

from experiment import Experiment

import stgraph as sg

experiment = Experiment("bilstm", "single-lane", max_steps=2000, seeds=1)
signal = experiment.load_signal({"sensors": 1, "days": 4})

paper_options = {"horizon": 5, "preset": "paper"}
models = {
    f"bilstm, {strategy}": sg.Forecaster("bilstm", strategy=strategy, **paper_options)
    for strategy in ("recursive", "direct", "hybrid", "multi-output")
}
models["arima"] = sg.Forecaster("arima", **paper_options)
models["mlp"] = sg.Forecaster("mlp", strategy="recursive", loss="rmse", **paper_options)

scores = experiment.compare_models(signal, models, by="step")
mean_scores = scores[["mae", "mape", "rmse", "rmsre"]].groupby("model", sort=False).mean()
experiment.save_table("errors", mean_scores.assign(rmse_at_5=scores.rmse.xs(5, level="step")))
experiment.save_figure("errors", sg.plot.errors(scores, "rmse"))

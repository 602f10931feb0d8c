"""Compare ATGraph with its baselines at 15, 30 and 60 minutes, and vary its attention heads.

Each network trains until its validation error stops decreasing, so a GPU is recommended.
"""

from experiment import Experiment

import stgraph as sg

experiment = Experiment("atgraph", "pems-bay", max_steps=None, seeds=1)
signal = experiment.load_signal({"sensors": 4, "days": 3}, missing_value=0)

models = {
    name: sg.Forecaster(name, preset="paper")
    for name in ("atgraph", "arima", "dcrnn", "astgcn", "gwnet")
}
for heads in 1, 2, 8:
    models[f"atgraph, heads={heads}"] = sg.Forecaster(preset="paper", heads=heads)
models["atgraph, shared weights"] = sg.Forecaster(preset="paper", embedding_dim=0)

scores = experiment.compare_models(signal, models, by="step")
reported_scores = scores[scores.index.isin([3, 6, 12], level="step")]
error_table = reported_scores.pivot_table(["mae", "rmse", "mape"], "model", "step")
experiment.save_table("errors", error_table)
experiment.save_figure("errors", sg.plot.errors(scores))

split = len(signal) * 4 // 5
model = sg.Forecaster().fit(signal[:split], **experiment.fit_options)
forecasts = model.predict(signal[:-12], level=90)
experiment.save_figure("forecast", sg.plot.forecast(forecasts, signal))
experiment.save_figure("attention", sg.plot.attention(model, signal))

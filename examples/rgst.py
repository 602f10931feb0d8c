"""Compare RGST with its baselines and variants on hourly taxi demand, and vary `window` and `gamma`."""

from experiment import Experiment

import stgraph as sg


def make_paper_model(name, window=6, **options):
    return sg.Forecaster(name, window=window, horizon=1, preset="paper", **options)


experiment = Experiment("rgst", "nyc-taxi", max_steps=2000, seeds=2)
signal = experiment.load_signal({"sensors": 4, "days": 21, "freq": "h"})
if not experiment.is_quick:
    signal = signal["2014-02-01":"2014-06-02"]  # 86 training, 21 validation and 14 test days

models = {name: make_paper_model(name) for name in ("rgst", "rgst-g", "rgst-cg", "linear", "hcp")}
for name in "gru", "lstnet", "convlstm":
    models[name] = make_paper_model(name, loss="mse")
for window in 9, 12:
    models[f"rgst, window={window}"] = make_paper_model("rgst", window)
for gamma in 0, 1e-6, 1e-4, 1e-3:
    models[f"rgst, gamma={gamma}"] = make_paper_model("rgst", gamma=gamma)

scores = experiment.compare_models(signal, models, test=336, validation=504.5 / 2568)
experiment.save_table("errors", scores[["rmse", "rmse_std", "mape"]])
experiment.save_figure("attention", sg.plot.attention(scores.models["rgst"], signal))
experiment.save_figure("demand", sg.plot.grid(signal))

"""Compare MTGNN with its baselines on the last year of weekly freight rates.

One task forecasts each of the next four weeks, and the other forecasts only the fourth.
"""

import numpy as np
from experiment import Experiment

import stgraph as sg

TEST_WEEKS = 52
VALIDATION_FRACTION = 0.14

experiment = Experiment("mtgnn", "truck-rates", max_steps=200, seeds=3)
signal = experiment.load_signal({"sensors": 4, "days": 7 * 160, "freq": "W"})
observed_counts = np.isfinite(signal.values).sum((0, 2))
signal = signal.select(np.array(signal.sensors)[observed_counts > 100])

for task, horizon in {"all-steps": 4, "single-step": [4]}.items():
    models = {
        name: sg.Forecaster(name, horizon=horizon, preset="paper")
        for name in ("mtgnn", "tcn", "deepar", "nbeats", "nhits")
    }
    scores = experiment.compare_models(
        signal, models, test=TEST_WEEKS, validation=VALIDATION_FRACTION
    )
    experiment.save_table(task, scores[["mae", "mae_std", "mse", "rmse", "mape", "r2"]])

model = sg.Forecaster("mtgnn", horizon=4)
model.fit(signal[:-TEST_WEEKS], validation=VALIDATION_FRACTION, **experiment.fit_options)
forecasts = model.backtest(signal, level=80)
experiment.save_figure("forecast", sg.plot.forecast(forecasts, signal, history=TEST_WEEKS))
experiment.save_figure("graph", sg.plot.graph(model))

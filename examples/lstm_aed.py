"""Evaluate LSTM AE-D on the day-ahead flow at one site, at three frequencies.

The table also has the error during the daytime, and the time that each model takes to converge.
"""

import itertools

import pandas as pd
from experiment import Experiment

import stgraph as sg

STEPS_PER_DAY = {"15min": 96, "30min": 48, "h": 24}
MAIN_FREQ = "15min"  # the only frequency with all baselines and with figures
DAYTIME_HOURS = (4, 21)


def make_models(freq, target_sensor):
    """Give the baselines the paper's scaler and loss, and all input sensors as one vector."""
    options = {
        "window": STEPS_PER_DAY[freq],
        "horizon": STEPS_PER_DAY[freq],
        "target_sensors": target_sensor,
        "input_sensors": 6,
        "preset": "paper",
        "scaler": "minmax",
        "loss": "mse",
    }
    models = {"lstm-aed": sg.Forecaster("lstm-aed", **options)}
    for class_name in ("LSTM", "GRU", "MLP", "CNN") if freq == MAIN_FREQ else ("LSTM",):
        network_class = sg.nn.Joint.of(getattr(sg.models, class_name).wraps)
        models[class_name.lower()] = sg.Forecaster(network_class, **options)
    if freq == MAIN_FREQ:
        models["gcn"] = sg.Forecaster("gcn", **options)
    return models


experiment = Experiment("lstm_aed", "england-flow", max_steps=2000, seeds=1)
original_signal = experiment.load_signal({"sensors": 7, "days": 15}, country="GB")
target_sensor = original_signal.sensors[0] if experiment.is_quick else "LM906"

results = {}
for freq, seed in itertools.product(STEPS_PER_DAY, range(experiment.seed_count)):
    signal = original_signal.resample(freq, "sum")
    steps_per_day = STEPS_PER_DAY[freq]
    # The days are split 3:1:1, and the origins are at midnight.
    training_signal = signal[: len(signal) // steps_per_day * 4 // 5 * steps_per_day]
    models = make_models(freq, target_sensor)
    for name, model in models.items():
        model.fit(training_signal, validation=0.25, seed=seed, **experiment.fit_options)
        scores = model.evaluate(signal, stride=steps_per_day).iloc[0]
        daytime_scores = model.evaluate(signal, stride=steps_per_day, hours=DAYTIME_HOURS).iloc[0]
        results[freq, name, seed] = dict(scores[["mae", "rmse", "r2", "mape"]])
        results[freq, name, seed]["mape by day"] = daytime_scores.mape

    # The goal is the lowest validation RMSE that every model reaches.
    goal_rmse = max(model.history.validation.min() for model in models.values())
    for name, model in models.items():
        goal_epoch = model.history[model.history.validation <= goal_rmse].iloc[0]
        results[freq, name, seed] |= {
            "steps to goal": goal_epoch.steps,
            "seconds to goal": goal_epoch.seconds,
        }

    if freq == MAIN_FREQ:
        model = models["lstm-aed"]
        ax = sg.plot.forecast(model.predict(training_signal), signal, history=steps_per_day)
        experiment.save_figure("forecast", ax)
        experiment.save_figure("attention", sg.plot.attention(model, training_signal))
        experiment.save_figure("training", sg.plot.training(model))

experiment.save_table("errors", pd.DataFrame(results).T.groupby(level=[0, 1], sort=False).mean())

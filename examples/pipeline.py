"""Plot the manual's figure of the components of one forecast, on the data of `pedestrians.py`."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from experiment import Experiment

import stgraph as sg
from stgraph.forecasting.inference.prediction_input import (
    get_last_origin,
    get_windows,
    prepare_input,
)


@torch.no_grad()
def compute_forecast_stages(model, signal):
    """Return the transformed window, the network output and the forecast at the last origin.

    The public API does not expose the first two, so this function uses internal names.
    """
    data = prepare_input(model._model, signal)
    result = data.model(get_windows(data, get_last_origin(data)))
    return result.window, result.output, result.forecast


experiment = Experiment("pipeline", "auckland-pedestrians", max_steps=400, seeds=1)
signal = experiment.load_signal({"sensors": 2, "days": 35, "freq": "h"}, country="NZ")
if not experiment.is_quick:
    signal = signal["2023-01-01":"2025-03-20 12:00"]
sensor = signal.sensors[0] if experiment.is_quick else "45 Queen Street"

model = sg.Forecaster(horizon=24).fit(signal, **experiment.fit_options)
window, output, forecast = compute_forecast_stages(model, signal)
node_index = model.input_sensors.index(sensor)
deviation, seasonal_baseline, baseline, output, forecast = (
    tensor[0, :, node_index, 0].numpy()
    for tensor in (window.readings, window.usual * window.unit, window.baseline, output, forecast)
)
past_steps = np.arange(1 - len(deviation), 1)
future_steps = np.arange(1, len(forecast) + 1)
all_steps = np.r_[past_steps, future_steps]
readings = signal.select(sensor).values[-len(past_steps) :, 0, 0]

_, (data_ax, network_ax) = plt.subplots(2, sharex=True, figsize=(8, 4.8), layout="constrained")
data_ax.plot(past_steps, readings, color="0.2", label="readings")
data_ax.plot(all_steps, seasonal_baseline, color="0.55", linestyle="--", label="usual")
data_ax.plot(future_steps, forecast, color="C0", label="forecast")
data_ax.set_title("Simulated data" if experiment.is_quick else f"{sensor}, Auckland", loc="left")
data_ax.set_ylabel("in the data's units")

network_ax.plot(past_steps, deviation, color="0.2", label="(reading − usual) / scale")
network_ax.plot(future_steps, baseline, color="C1", label="baseline")
network_ax.plot(future_steps, baseline + output, color="C0", label="baseline + network")
network_ax.axhline(0, color="0.55", linestyle="--", linewidth=1)
network_ax.set(xlabel="steps from the origin", ylabel="in the network's units")

for ax in data_ax, network_ax:
    ax.axvline(0.5, color="0.8", linewidth=1)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.spines[["top", "right"]].set_visible(False)
experiment.save_figure("pipeline", data_ax)

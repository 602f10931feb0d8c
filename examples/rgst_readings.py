"""Compare interpretations of the RGST paper's missing section on time with its two variants.

Only the validation days are scored. The test days are not used.
"""

import pandas as pd
from experiment import Experiment

import stgraph as sg

VALIDATION_HOURS = 21 * 24
TEST_HOURS = 14 * 24
INTERPRETATIONS = [("mixture", "gate"), ("sum", "gate"), ("mixture", "dense"), ("mixture", "gru")]


def make_paper_model(name, **options):
    return sg.Forecaster(name, window=6, horizon=1, preset="paper", **options)


experiment = Experiment("rgst_readings", "nyc-taxi", max_steps=2000, seeds=2)
signal = experiment.load_signal({"sensors": 4, "days": 49, "freq": "h"})
if not experiment.is_quick:
    signal = signal["2014-02-01":"2014-06-02"]
signal = signal[:-TEST_HOURS]
validation_start = signal.times[-VALIDATION_HOURS]

models = {
    f"rgst, {mixing}, {merge}": make_paper_model("rgst", mixing=mixing, merge=merge)
    for mixing, merge in INTERPRETATIONS
}
models |= {name: make_paper_model(name) for name in ("rgst-g", "rgst-cg")}

errors = {}
for name, model in models.items():
    for seed in range(experiment.seed_count):
        model.fit(signal, validation=validation_start, seed=seed, **experiment.fit_options)
        errors[name, seed] = model.evaluate(signal, start=validation_start).rmse[0]
errors_by_model = pd.Series(errors).groupby(level=0, sort=False)
experiment.save_table("validation", errors_by_model.agg(rmse="mean", rmse_std="std"))

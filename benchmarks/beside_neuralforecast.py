"""Fit times compared with neuralforecast 3.3.0, which is installed in a separate environment.

Usage: STGRAPH_DATA=... python -m benchmarks.beside_neuralforecast PATH/TO/ENVIRONMENT/python
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import protocols
from benchmarks.timing import print_row

DATASETS = {"truck_rates": protocols.load_truck_rates, "diesel": protocols.load_diesel}
REFERENCE_CLASS_NAMES = {"tcn": "TCN", "deepar": "DeepAR", "nbeats": "NBEATS", "nhits": "NHITS"}
REFERENCE_SCRIPT = """
import sys, time, pandas as pd, neuralforecast, neuralforecast.models
table = pd.read_parquet(sys.argv[1])
for name in sys.argv[2:]:
    model = getattr(neuralforecast.models, name)(
        h=4, input_size=12, scaler_type="robust", max_steps=500, windows_batch_size=256,
        early_stop_patience_steps=5, val_check_steps=25, logger=False, enable_progress_bar=False,
    )
    start_time = time.perf_counter()
    neuralforecast.NeuralForecast([model], freq="W-MON").fit(table, val_size=26)
    print("seconds", time.perf_counter() - start_time)
"""


def measure_reference_fits(python_path, protocol):
    """Return the fit time of each neuralforecast model, in seconds."""
    wide_frame = protocol.signal[: protocol.split].to_frame(long=False).ffill()
    readings = wide_frame.rename_axis(index="ds", columns="unique_id").stack().dropna().rename("y")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "train.parquet"
        readings.reset_index().to_parquet(path)
        command = [python_path, "-c", REFERENCE_SCRIPT, path, *REFERENCE_CLASS_NAMES.values()]
        process = subprocess.run(command, capture_output=True, text=True, check=True, cwd=directory)
    lines = process.stdout.splitlines()
    return [float(line.split()[1]) for line in lines if line.startswith("seconds")]


def main():
    print_row("data", "model", "stgraph MAE", "neuralforecast fit (s)", "stgraph fit (s)", "ratio")
    for dataset, load_protocol in DATASETS.items():
        protocol = load_protocol()
        reference_durations = measure_reference_fits(sys.argv[1], protocol)
        # A warm-up fit excludes the imports from the timing, as in the reference script.
        protocol.fit(protocol.make_forecaster("tcn"), max_steps=1)
        for name, reference_seconds in zip(REFERENCE_CLASS_NAMES, reference_durations, strict=True):
            model = protocol.make_forecaster(name)
            seconds = protocol.fit(model)
            mae = protocol.evaluate(model).mae[0]
            print_row(dataset, name, mae, reference_seconds, seconds, reference_seconds / seconds)


if __name__ == "__main__":
    main()

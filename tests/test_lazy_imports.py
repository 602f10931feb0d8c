import subprocess
import sys

import pytest

FIT_SCRIPT = """
import sys
sys.modules["holidays"] = sys.modules["pooch"] = None  # importing either now fails
import stgraph as sg
signal = sg.simulate(sensors=3, days=9, freq="h")
model = sg.Forecaster(window=6, horizon=3).fit(signal, max_steps=2, progress=False)
print(model.predict(signal).forecast.count())
"""


@pytest.mark.slow
def test_training_needs_neither_holidays_nor_pooch():
    result = subprocess.run([sys.executable, "-c", FIT_SCRIPT], capture_output=True, text=True)
    assert result.stdout.strip() == "9", result.stderr

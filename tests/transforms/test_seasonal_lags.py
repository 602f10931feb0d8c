import numpy as np
import torch

from stgraph.transforms import Profile, SeasonalAverage, SeasonalLags
from tests.helpers import fit_forecaster, make_wide_frame
from tests.transforms.helpers import transform_last_window

HOURS = np.arange(24 * 40)
DAILY_PATTERN = 100 + 50 * np.sin(HOURS * 2 * np.pi / 24)
TRAIN_STEP_COUNT = 480


def test_seasonal_average_adapts_to_new_daily_pattern():
    frame = make_wide_frame(np.where(HOURS < 600, DAILY_PATTERN, 300 - DAILY_PATTERN))

    def compute_mae(*transforms):
        # The network "linear" outputs zero, so the forecast is that of the transforms.
        options = {"transforms": transforms, "fit": {"validation": 0}}
        model = fit_forecaster("linear", frame[:TRAIN_STEP_COUNT], **options)
        return model.evaluate(frame, start=900).mae[0]

    assert compute_mae(Profile(), SeasonalAverage()) < compute_mae(Profile()) / 50


def test_seasonal_lags_are_forecasts_minus_usual():
    values = DAILY_PATTERN * np.where(HOURS < 932, 1, 2)  # levels are compared on the last 28 hours
    transforms = [Profile(), SeasonalLags()]
    window = transform_last_window(transforms, make_wide_frame(values), 3, TRAIN_STEP_COUNT)
    lags = window.channels[-1]
    forecasts = dict(zip(lags.names, (lags.future + window.usual[:, -3:])[0, :, 0].T))
    expected_forecasts = {
        "last reading": values[[-1] * 3],
        "1 days": values[-24:-21],
        "7 days": DAILY_PATTERN[:3],
        "7 days at the present level": 2 * DAILY_PATTERN[:3],
    }
    for name, expected in expected_forecasts.items():
        actual = forecasts[f"{name} value"]
        torch.testing.assert_close(actual, torch.tensor(expected).float(), atol=0.5, rtol=0)

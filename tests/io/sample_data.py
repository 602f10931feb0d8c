"""Frames and arrays that several test modules write to files."""

import numpy as np

from tests.helpers import make_wide_frame

DAILY_FRAME = make_wide_frame(np.arange(45).reshape(15, 3) ** 2 + 0.5, "D", "2020-01-22")
DAILY_FRAME = DAILY_FRAME.rename_axis("time")
HOURLY_FRAME = make_wide_frame(np.arange(144).reshape(72, 2) + 0.5).rename_axis("time")
# It has a missing value, thousands, a zero-padded id and a non-ASCII id.
MIXED_FRAME = make_wide_frame(
    [[1.5, 1200], [np.nan, 1300], [3.25, 7], [4, 1500.5]] * 4, "D", "2024-01-05"
)
MIXED_FRAME = MIXED_FRAME.set_axis(["007", "Ωμέγα 北"], axis=1).rename_axis("time")

READINGS_ARRAY = np.random.default_rng(0).random((50, 4, 3)).astype("f4")
# The same readings with three variables, one variable, no variable axis, and no sensor axis.
ARRAYS_OF_EACH_SHAPE = [
    READINGS_ARRAY,
    READINGS_ARRAY[..., :1],
    READINGS_ARRAY[..., 0],
    READINGS_ARRAY[:, 0, 0],
]
TIME_OPTIONS = {"first_time": "2018-01-01", "freq": "5min"}


class UnpickleDetector:
    """An object that creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()

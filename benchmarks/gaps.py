"""Simulated three-day outages that hide a tenth of the readings, and three imputation baselines."""

import numpy as np
import pandas as pd

OUTAGE_DURATION = pd.Timedelta(days=3)
HIDDEN_FRACTION = 0.1


def make_outage_mask(frame, seed=0):
    """Return the mask of the readings to hide. Outages start at any step, and may overlap."""
    outage_length = OUTAGE_DURATION // (frame.index[1] - frame.index[0])
    rng = np.random.default_rng(seed)
    outage_mask = np.zeros(frame.shape, bool)
    for sensor_mask in outage_mask.T:
        while sensor_mask.mean() < HIDDEN_FRACTION:
            start = rng.integers(len(sensor_mask) - outage_length)
            sensor_mask[start : start + outage_length] = True
    return outage_mask & frame.notna().to_numpy()


def impute_by_interpolation(frame):
    return frame.interpolate(limit_direction="both")


def impute_by_weekly_profile(frame):
    """Use the median for the time of week, or for the time of day if that is missing."""
    for keys in [frame.index.day_of_week, frame.index.time], [frame.index.time]:
        frame = frame.fillna(frame.groupby(keys).transform("median"))
    return frame


def impute_by_least_squares(frame):
    """Regress each sensor on all others, whose gaps are filled with their weekly profile."""
    regressors = impute_by_weekly_profile(frame).fillna(frame.mean()).fillna(0).assign(constant=1.0)
    x = regressors.to_numpy(float)
    gram = x.T @ x
    imputed_frame = frame.copy()
    for index, sensor in enumerate(frame):
        missing_mask = frame[sensor].isna().to_numpy()
        feature_mask = np.arange(x.shape[1]) != index
        observed_gram = gram - x[missing_mask].T @ x[missing_mask]
        weights, *_ = np.linalg.lstsq(
            observed_gram[feature_mask][:, feature_mask],
            observed_gram[feature_mask, index],
            rcond=1e-10,
        )
        imputed_frame[sensor] = frame[sensor].where(~missing_mask, x[:, feature_mask] @ weights)
    return imputed_frame


BASELINES = {
    "interpolation": impute_by_interpolation,
    "weekly_profile": impute_by_weekly_profile,
    "least_squares": impute_by_least_squares,
}

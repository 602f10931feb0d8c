"""The default batch size."""

import math

# The errors of one window's nodes are correlated, so the number of origins determines the noise.
_TARGET_ORIGIN_COUNT = 24
_CPU_SERIES_COUNT = 900  # enough to outweigh the fixed cost of a step
_GPU_SERIES_COUNT = 8192
_MIN_SERIES_COUNT = 320  # a smaller batch is hardly faster
_MAX_SERIES_COUNT = 4500
_LONG_HORIZON = 24  # beyond this many steps, each series costs more and is more informative
_MIN_BATCH_SIZE = 4
_MAX_BATCH_SIZE = 128
_MIN_STEPS_PER_EPOCH = 8
_TARGET_STEP_COUNT = 1200  # batches shrink until the time limit allows this many steps
_MIN_STEP_COUNT = 40
_TRAINING_COST_FACTOR = 2.5  # the time to train on a window, relative to forecasting it


def choose_batch_size(
    *, node_count: int, max_horizon: int, origin_count: int, is_gpu: bool, forecast_budget: float
) -> int:
    """Return the number of windows per step. Each holds every node, so large graphs get few.

    `forecast_budget` is the number of windows that could be forecast within the time limit.
    """
    window_budget = forecast_budget / _TRAINING_COST_FACTOR
    cpu_series_count = max(_TARGET_ORIGIN_COUNT * node_count, _CPU_SERIES_COUNT)
    series_count: float = _GPU_SERIES_COUNT if is_gpu else min(cpu_series_count, _MAX_SERIES_COUNT)
    series_count *= _compute_horizon_factor(max_horizon)
    series_count = min(series_count, node_count * window_budget / _TARGET_STEP_COUNT)
    batch_size = min(
        round(max(_MIN_SERIES_COUNT, series_count) / node_count),
        _MAX_BATCH_SIZE,
        origin_count // _MIN_STEPS_PER_EPOCH,
    )
    return max(1, int(min(max(batch_size, _MIN_BATCH_SIZE), window_budget / _MIN_STEP_COUNT)))


def choose_sampled_series_count(max_horizon: int, batch_series_count: int) -> float:
    """Return how many series, sampled across origins, train the transforms in each step."""
    return min(_CPU_SERIES_COUNT * _compute_horizon_factor(max_horizon), batch_series_count)


def _compute_horizon_factor(max_horizon: int) -> float:
    return min(1, math.sqrt(_LONG_HORIZON / max_horizon))

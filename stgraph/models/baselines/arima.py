"""ARIMA, estimated by statsmodels once for each series."""

import contextlib
import multiprocessing
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.exceptions import FitWarning, warn_user
from stgraph.nn import Batch, History, Spec

_MAX_INPUT_STEPS = 128  # beyond this, the initial state of a moving average has almost no effect
_MIN_EXTRA_READINGS = 10  # that a series requires in addition to p + d + q
_MIN_PARALLEL_SECONDS = 4.0  # of remaining work; starting a worker takes about half as long

type _Estimate = tuple[np.ndarray, np.ndarray, float]  # the AR and MA polynomials, and the mean


class ARIMA(nn.Module):
    r"""Fit an ARIMA(p, d, q) model to each series.

    $$
    \phi(B) (1 - B)^d (y_t - \mu) = \theta(B) \varepsilon_t,
    $$

    where $B$ is the backshift operator. The forecast is linear in the window, so it is stored as a
    matrix and all origins take one product. The series are estimated in up to
    `torch.get_num_threads()` processes.

    Args:
        spec: The sizes of the data.
        order: `(p, d, q)`. The model has a mean if `d` is 0, and no drift otherwise.
        max_history: The maximum number of most recent readings from which a series is estimated.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=2, days=3, freq="h")
        >>> model = sg.Forecaster("arima", horizon=3, order=(1, 0, 0))
        >>> model = model.fit(signal, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 2, 1])
    """

    weights: Tensor
    mean: Tensor

    @staticmethod
    def steps_read(window: int, options: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and the maximum number of input steps."""
        return window, max(window, _MAX_INPUT_STEPS)

    def __init__(self, spec: Spec, order: Sequence[int] = (1, 1, 1), max_history: int = 4096):
        super().__init__()
        self.spec = spec
        self.order = tuple(order)
        self.max_history = max_history
        series_shape = spec.num_nodes, spec.out_channels
        self.register_buffer("weights", torch.zeros(*series_shape, spec.horizon, spec.window))
        self.register_buffer("mean", torch.zeros(series_shape))
        # A series that is constant or too short to estimate repeats its last value.
        self.weights[..., -1] = 1

    def estimate(self, history: History) -> None:
        """Estimate the series in random order. After a timeout, the others use the mean filter."""
        values = history.values.flatten(1)
        weights = self.weights.flatten(0, 1)
        means = self.mean.view(-1)
        order = torch.randperm(len(means), generator=torch.Generator().manual_seed(0)).tolist()
        estimates = _map_unordered(
            _make_estimator(self.order, self.max_history),
            {index: values[:, index].numpy() for index in order},
            process_count=torch.get_num_threads(),
        )
        estimated_indices = []
        pending_indices = set(order)
        with contextlib.closing(estimates):
            for index, estimate in estimates:
                pending_indices.remove(index)
                if estimate is not None:
                    ar_polynomial, ma_polynomial, means[index] = estimate
                    linear_filter = self._compute_filter(ar_polynomial, ma_polynomial)
                    weights[index] = torch.from_numpy(linear_filter)
                    estimated_indices.append(index)
                if estimated_indices and history.late():
                    break
        if skipped_indices := list(pending_indices):
            weights[skipped_indices] = weights[estimated_indices].mean(0)
            recent_values = values[-self.max_history :, skipped_indices]
            means[skipped_indices] = recent_values.nanmean(0).nan_to_num()
            warn_user(
                f"ARIMA estimated {len(means) - len(skipped_indices)} of {len(means)} series before "
                "time_limit expired. The others use the mean of their coefficients.",
                FitWarning,
            )

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        x = batch.x[..., : self.spec.out_channels] - self.mean
        return torch.einsum("bwnv,nvhw->bhnv", x, self.weights) + self.mean

    def _compute_filter(self, ar_polynomial: np.ndarray, ma_polynomial: np.ndarray) -> np.ndarray:
        """Return the best linear predictor of each step from the window, `[horizon, window]`."""
        from scipy.linalg import toeplitz
        from statsmodels.tsa.arima_process import arma_acovf

        identity = np.eye(self.spec.window)
        differences = [np.diff(identity, degree, axis=0) for degree in range(self.order[1] + 1)]
        past_count = self.spec.window - self.order[1]
        lag_count = past_count + self.spec.ahead[-1]
        covariance = toeplitz(arma_acovf(ar_polynomial, ma_polynomial, lag_count))
        past_covariance, cross_covariance = np.hsplit(covariance[:past_count], [past_count])
        predictor = np.linalg.solve(past_covariance, cross_covariance).T @ differences.pop()
        for difference in reversed(differences):
            predictor = difference[-1] + predictor.cumsum(0)
        return predictor[np.array(self.spec.ahead) - 1]


def _make_estimator(
    order: tuple[int, ...], max_history: int
) -> Callable[[np.ndarray], _Estimate | None]:
    """Return a function that estimates one series, or returns `None` if that is impossible."""
    from statsmodels.tsa.arima import model as statsmodels_arima

    p, d, q = order
    is_random_walk = p == q == 0 and d > 0  # its only parameter is the scale

    # A nested function is pickled by value, so a worker imports neither this module nor torch.
    def estimate_series(series: np.ndarray) -> "_Estimate | None":
        series = series.astype("f8")
        observed_steps = np.flatnonzero(np.isfinite(series))[-max_history:]
        if len(observed_steps) < _MIN_EXTRA_READINGS + p + d + q:
            return None
        if series[observed_steps].std() == 0:
            return None
        series = series[observed_steps[0] : observed_steps[-1] + 1]
        with warnings.catch_warnings(action="ignore"):  # about starting values and convergence
            model = statsmodels_arima.ARIMA(
                series, order=order, concentrate_scale=not is_random_walk
            )
            try:
                result = model.fit(cov_type="none", low_memory=True)
            except np.linalg.LinAlgError:
                return None
        return result.polynomial_ar, result.polynomial_ma, result.params[0] if d == 0 else 0.0

    return estimate_series


def _map_unordered[Item, Result](
    function: Callable[[Item], Result], items: dict[int, Item], process_count: int
) -> Generator[tuple[int, Result], None, None]:
    """Yield each key with `function(item)`, and start workers once that would save time."""
    pending = dict(items)
    # A daemonic process cannot have children.
    can_start_workers = process_count > 1 and not multiprocessing.current_process().daemon
    start_time = time.monotonic()
    while pending:
        key = next(iter(pending))
        yield key, function(pending.pop(key))
        seconds_per_item = (time.monotonic() - start_time) / (len(items) - len(pending))
        is_long = len(pending) > 1 and seconds_per_item * len(pending) > _MIN_PARALLEL_SECONDS
        if can_start_workers and is_long:
            can_start_workers = False
            # If a worker is killed, this loop computes the remaining items.
            with contextlib.suppress(BrokenExecutor):
                yield from _map_in_workers(function, pending, min(process_count, len(pending)))


def _map_in_workers[Item, Result](
    function: Callable[[Item], Result], pending: dict[int, Item], worker_count: int
) -> Iterator[tuple[int, Result]]:
    """Yield results as joblib's workers return them, and remove their keys from `pending`."""
    import joblib
    from joblib.externals.loky import get_reusable_executor

    apply_function = joblib.delayed(lambda key, item: (key, function(item)))
    tasks = [apply_function(key, item) for key, item in pending.items()]
    # The loky backend neither forks nor imports `__main__` again.
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        results = joblib.Parallel(worker_count, return_as="generator_unordered")(tasks)
    try:
        for key, result in results:
            del pending[key]
            yield key, result
    finally:
        with warnings.catch_warnings(action="ignore"):  # about canceled tasks
            results.close()
        # joblib would keep the idle workers, and a forked process would wait for them forever.
        get_reusable_executor(reuse=True).shutdown(kill_workers=bool(pending))

import itertools
import multiprocessing
import os
import subprocess
import sys
import types
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from statsmodels.tsa.arima.model import ARIMA

import stgraph as sg
from stgraph.models.baselines import arima
from tests.helpers import fit_forecaster, make_wide_frame

ITEMS = {key: key for key in range(6)}
UNGUARDED_SCRIPT = """
import os
from stgraph.models.baselines import arima
print("started", flush=True)
arima._MIN_PARALLEL_SECONDS = -1
results = list(arima._map_unordered(lambda _: os.getpid(), dict.fromkeys(range(6)), 2))
print(any(pid != os.getpid() for _, pid in results))
"""

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")


@pytest.mark.parametrize("order", [(1, 1, 1), (2, 0, 0), (0, 2, 1)])
def test_forecast_matches_statsmodels(order):
    noise = np.random.default_rng(0).normal(size=401)
    series = 50 + np.convolve(noise, [1, 0.6, 0.3], "valid")
    for _ in range(order[1]):
        series = (series - 50).cumsum() / 10
    model = fit_forecaster("arima", make_wide_frame(series[:320]), order=order)
    expected = ARIMA(series[:280], order=order).fit().apply(series).forecast(3)
    np.testing.assert_allclose(model.predict(make_wide_frame(series)).forecast, expected, atol=0.02)


def test_remaining_series_share_coefficients_after_timeout():
    noise = np.random.default_rng(0).normal(size=402)
    frame = make_wide_frame(np.outer(10 + np.convolve(noise, [1, 0.6, 0.3], "valid"), [1, 2, 5]))
    with pytest.warns(sg.exceptions.FitWarning, match="1 of 3 series"):
        model = fit_forecaster("arima", frame, order=(2, 0, 0), fit={"time_limit": 1e-6})
    expected = fit_forecaster("arima", frame, order=(2, 0, 0)).predict(frame).forecast
    np.testing.assert_allclose(model.predict(frame).forecast, expected, atol=0.02)


def set_item_duration(monkeypatch, seconds):
    """Replace the module's clock by one that advances by `seconds` for each item."""
    ticks = itertools.count(step=seconds)
    monkeypatch.setattr(arima, "time", types.SimpleNamespace(monotonic=lambda: next(ticks)))


@pytest.fixture
def slow_items(monkeypatch):
    set_item_duration(monkeypatch, 10.0)


def collect_process_ids():
    """Square `ITEMS` in up to two processes, and return the ids of the processes that did it."""
    results = sorted(arima._map_unordered(lambda item: (item**2, os.getpid()), ITEMS, 2))
    assert [(key, square) for key, (square, _) in results] == [(key, key**2) for key in ITEMS]
    return {pid for _, (_, pid) in results}


def test_short_job_starts_no_worker(monkeypatch):
    set_item_duration(monkeypatch, 0.5)
    assert collect_process_ids() == {os.getpid()}


def test_workers_exit_after_last_item(slow_items):
    worker_ids = collect_process_ids() - {os.getpid()}
    assert worker_ids
    assert not any(map(psutil.pid_exists, worker_ids))


@pytest.mark.filterwarnings("error::UserWarning")
def test_closing_generator_stops_workers(slow_items):
    results = arima._map_unordered(lambda _: os.getpid(), dict.fromkeys(range(1000)), 2)
    worker_id = next(pid for _, pid in results if pid != os.getpid())
    assert psutil.pid_exists(worker_id)
    results.close()
    assert not psutil.pid_exists(worker_id)


def test_items_of_killed_worker_are_computed_in_parent(slow_items):
    parent_id = os.getpid()

    def exit_in_worker(item):
        if os.getpid() != parent_id:
            os._exit(1)
        return item

    assert list(arima._map_unordered(exit_in_worker, ITEMS, 2)) == list(ITEMS.items())


@requires_fork
@pytest.mark.filterwarnings("error::UserWarning")
def test_daemonic_process_starts_no_worker(slow_items):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len(pool.apply(collect_process_ids)) == 1


@pytest.mark.slow
@requires_fork
def test_forked_process_starts_separate_workers(slow_items):
    parent_ids = collect_process_ids()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        child_ids = pool.submit(collect_process_ids).result()
    assert len(parent_ids) > 1
    assert len(child_ids) > 1
    assert not parent_ids & child_ids


@pytest.mark.slow
def test_script_without_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    package_directory = os.path.dirname(sg.__path__[0])
    process = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": package_directory},
    )
    assert process.stdout.split() == ["started", "True"]
    assert process.stderr == ""


@pytest.mark.slow
def test_workers_give_same_weights_without_importing_torch(slow_items, monkeypatch, tmp_path):
    frame = make_wide_frame(np.random.default_rng(0).normal(size=(200, 6)).cumsum(0))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = fit_forecaster("arima", frame).network.weights
    make_estimator = arima._make_estimator

    def make_recording_estimator(*arguments):
        estimate_series = make_estimator(*arguments)

        def estimate_and_record(series):
            estimate = estimate_series(series)
            if "torch" not in sys.modules:
                (tmp_path / "ran_without_torch").touch()
            return estimate

        return estimate_and_record

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(arima, "_make_estimator", make_recording_estimator)
    assert torch.equal(fit_forecaster("arima", frame).network.weights, expected)
    assert (tmp_path / "ran_without_torch").exists()

"""The Numba kernels in forked workers, threads and read-only installs, and under a time limit."""

import errno
import os
import subprocess
import sys
import time

import numba
import numpy as np
import pytest
from numba.core import caching, event

from stgraph.utils import jit
from stgraph.utils.timer import Timer
from tests.helpers import assert_forecasts_close

FORK_PROGRAM = """
import multiprocessing, torch, stgraph as sg
layer = sg.nn.GraphAttention(3, 2)
x = torch.randn(9000, 4, 3)
multiprocessing.set_start_method("fork")
def compute_sum(_):
    return layer(x, torch.tensor([[0], [1]])).abs().sum().item()
for _ in range(2):  # before the parent has run a kernel, and after
    with multiprocessing.Pool(1) as pool:
        result = pool.map_async(compute_sum, [0]).get(100)[0]
    assert abs(result / compute_sum(0) - 1) < 1e-4
"""
SETTINGS_PROGRAM = """
import torch
from stgraph.nn import MixHop
assert torch.get_num_threads() == 1
torch.set_num_threads = None  # after a call, torch's batched LU solver can fail
MixHop(2, 2)(torch.randn(3, 4, 2), torch.tensor([[0], [1]]))
assert torch.get_num_threads() == 1
"""
THREAD_PROGRAM = """
import concurrent.futures, torch
from stgraph.nn import MixHop
x = torch.randn(500, 40, 8)
edge_index = torch.randint(40, (2, 200))
layer = MixHop(8, 8)
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    outputs = pool.map(layer, [x] * 40, [edge_index] * 40)
    assert all(output.equal(layer(x, edge_index)) for output in outputs)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
@pytest.mark.parametrize(
    ("program", "threading_layer"),
    [(FORK_PROGRAM, "default"), (THREAD_PROGRAM, "workqueue")],
    ids=["fork", "threads"],
)
def test_kernels_run_in_forked_workers_and_threads(program, threading_layer):
    environment = os.environ | {
        "OMP_NUM_THREADS": "2",
        "NUMBA_THREADING_LAYER": threading_layer,
        "CUDA_VISIBLE_DEVICES": "",
    }
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_compile_lazily_works_without_cache_directory():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # it has no source file to cache beside
    assert jit.compile_lazily(namespace["double"])(np.ones(1)) == 2


class FakeClock(event.Listener):
    """A clock that advances by 5 seconds in each Numba compilation."""

    seconds = 0.0

    def on_start(self, _):
        self.seconds += 5

    def on_end(self, _):
        pass


def test_compile_time_is_excluded_from_time_limit(monkeypatch):
    fake_clock = FakeClock()
    monkeypatch.setattr(time, "monotonic", lambda: fake_clock.seconds)
    timer = Timer(10)
    with event.install_listener("numba:compile", fake_clock):
        numba.njit(lambda x: x.cumsum())(np.ones(3))
    assert fake_clock.seconds >= 5
    fake_clock.seconds += 2
    assert timer.elapsed_seconds == pytest.approx(2)


def test_disable_kernels_runs_no_kernel_and_keeps_forecast(fitted_model, traffic, monkeypatch):
    expected = fitted_model.predict(traffic, level=90)
    monkeypatch.setattr(jit._ThreadPool, "__enter__", lambda _: pytest.fail("a kernel ran"))
    with jit.disable_kernels():
        assert_forecasts_close(fitted_model.predict(traffic, level=90), expected, 1e-3)


@pytest.mark.slow
def test_first_kernel_leaves_thread_settings_unchanged():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SETTINGS_PROGRAM], env=environment, check=True)


def test_compile_lazily_works_with_full_disk(monkeypatch, tmp_path):
    def fail_write(*_):
        attempts.append(True)
        raise OSError(errno.ENOSPC, "No space left on device")

    attempts = []
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(caching.IndexDataCacheFile, "save", fail_write)
    assert jit.compile_lazily(lambda x: 2 * x)(1) == 2
    assert attempts

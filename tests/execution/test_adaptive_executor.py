"""A default run computes on threads, and starts Ray only for enough work."""

import sys
import threading
import time
from contextlib import closing
from unittest import mock

import numba
import pytest
from execution.test_determinism import GRID, assert_analyses_equal
from support import assert_tables_equal, build_first_cell, read_replicate_rows, run_tiny_study

from raysweep.execution import adaptive_executor, resources
from raysweep.execution.adaptive_executor import AdaptiveExecutor, ThreadExecutor
from raysweep.execution.executor import InlineExecutor, Task


class RayStartError(Exception):
    pass


@pytest.fixture
def forbid_ray(monkeypatch):
    monkeypatch.setattr(resources, "_open_ray_executor", mock.Mock(side_effect=RayStartError))
    monkeypatch.setattr(resources, "count_local_workers", lambda _: 4)


@pytest.mark.slow
def test_threads_reproduce_inline_results(forbid_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptive_executor, "RAY_STARTUP_SECONDS", 1e6)  # Compiling is slow.
    threaded = run_tiny_study(tmp_path / "threads", *GRID, "ray.workers=null", "ray.batch=7")
    assert_analyses_equal(threaded, run_tiny_study(tmp_path / "inline", *GRID))
    assert_tables_equal(*(read_replicate_rows(tmp_path / name) for name in ("threads", "inline")))


@pytest.mark.parametrize(
    ("override", "keys"),
    [
        ("replicates=1000000", {}),
        ("ray.workers=2", {}),
        ("ray.address=local", {}),
        ("seed=0", {"metrics": [lambda beta_hat, beta, X, y: 0.0]}),
    ],
)
def test_long_study_setting_or_user_code_selects_ray(override, keys, forbid_ray, tmp_path):
    with pytest.raises(RayStartError):
        run_tiny_study(tmp_path, "ray.workers=null", override, **keys)


def test_large_cell_selects_ray(forbid_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 10**5)
    with pytest.raises(RayStartError):
        run_tiny_study(tmp_path, "ray.workers=null")


def test_growing_demand_moves_shared_input_to_ray_once():
    remote = mock.Mock(wraps=InlineExecutor(), is_remote=True)
    executor = AdaptiveExecutor(2, lambda: remote)
    task = Task(lambda value: (value, threading.current_thread()), executor.put_input(7), (), 0, "")
    executor.set_demand(10)
    value, thread = executor.submit(task).result()
    assert value == 7 and thread is not threading.current_thread() and not executor.is_remote
    executor.set_demand(1e9)
    assert [executor.submit(task).result()[0] for _ in range(2)] == [7, 7]
    executor.close()
    calls = [name for name, *_ in remote.method_calls]
    assert calls == ["put_input", "submit", "submit", "close"]


def test_estimate_after_compiling_does_not_start_ray():
    executor = AdaptiveExecutor(2, mock.Mock(side_effect=RayStartError))
    shared_input = executor.put_input(1)
    executor.submit(Task(numba.njit(lambda value: value), shared_input, (), 0, "")).result()
    for _ in range(executor.capacity):
        executor.set_demand(1e15)
        executor.submit(Task(sum, executor.put_input(range(10**5)), (), 0, "")).result()
    with closing(executor), pytest.raises(RayStartError):
        executor.set_demand(1e15)


def test_close_interrupts_running_task():
    switch_interval, started = sys.getswitchinterval(), threading.Event()

    def run_until_interrupted(deadline):
        started.set()
        while time.monotonic() < deadline:
            time.sleep(0.001)

    executor = ThreadExecutor(1)
    task = Task(run_until_interrupted, time.monotonic() + 60, (), 0, "")
    running, queued = executor.submit(task), executor.submit(task)
    started.wait()
    executor.close()
    assert isinstance(running.exception(), KeyboardInterrupt)
    assert queued.cancelled() or queued.exception()
    assert sys.getswitchinterval() == pytest.approx(switch_interval)


@pytest.mark.parametrize(("n", "is_remote"), [(60, True), (500, False)])
def test_kernel_bound_cells_stay_longer_on_threads(n, is_remote, monkeypatch):
    monkeypatch.setattr(resources, "count_local_workers", lambda _: 2)
    monkeypatch.setattr(resources, "_open_ray_executor", lambda *_: mock.Mock(is_remote=True))
    cells = [build_first_cell([f"n={n}"])]
    with closing(resources.open_executor(cells, None, None, print, True)) as executor:
        executor.set_demand(60)
        assert executor.is_remote == is_remote
        executor.set_demand(600)
        assert executor.is_remote

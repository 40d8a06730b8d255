"""Runs a short study on threads of the driver, and starts Ray once the work justifies it."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from raysweep.execution.executor import Executor, Task

RAY_STARTUP_SECONDS = 4.0
"""The wall time that starting Ray and importing the libraries on its workers adds to a run."""
MAX_THREAD_COUNT = 4
"""More threads would only wait for the GIL."""
SWITCH_INTERVAL_SECONDS = 0.0005
"""A thread that returns from a kernel waits this long for the GIL. Python's default is 5 ms."""


class ThreadExecutor:
    """Runs tasks on `slot_count` threads, which overlap where BLAS and the kernels release the GIL.

    Attributes:
        cpu_seconds: The CPU time of the finished tasks, except those during which Numba compiled.
        wall_seconds: The sum of their wall times.
        warmup_task_count: How many tasks must finish until no time estimate includes compiling.
    """

    is_remote = False
    max_reservation_bytes = math.inf

    def __init__(self, slot_count: int) -> None:
        self.slot_count, self.capacity = slot_count, 2 * slot_count
        self.cpu_seconds = self.wall_seconds = 0.0
        self.warmup_task_count = 0
        self._threads = ThreadPoolExecutor(slot_count, "raysweep-task")
        self._lock, self._busy_thread_ids, self._is_closed = threading.Lock(), set[int](), False
        self._exit_stack = ExitStack()
        self._compiler_events = self._exit_stack.enter_context(_record_compilations())
        self._exit_stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)

    def set_demand(self, work_seconds: float) -> None:
        pass

    def put_input(self, value: Any) -> Any:
        return value

    def submit(self, task: Task) -> Future[Any]:
        return self._threads.submit(self._run_task, task)

    def close(self) -> None:
        """Raise KeyboardInterrupt in the running tasks, as Ctrl-C does in the main thread."""
        with self._lock:
            self._is_closed = True
            for thread_id in self._busy_thread_ids:
                arguments = ctypes.c_ulong(thread_id), ctypes.py_object(KeyboardInterrupt)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(*arguments)
        with self._exit_stack:
            self._threads.shutdown(cancel_futures=True)

    def _run_task(self, task: Task) -> Any:
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        event_count = len(self._compiler_events)
        try:
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                self._busy_thread_ids.add(threading.get_ident())
            return task.function(task.shared_input, *task.arguments)
        finally:
            with self._lock:
                self._busy_thread_ids.discard(threading.get_ident())
                if len(self._compiler_events) > event_count:
                    self.warmup_task_count = self.capacity
                else:
                    self.warmup_task_count = max(self.warmup_task_count - 1, 0)
                    self.wall_seconds += time.monotonic() - start_time
                    self.cpu_seconds += time.thread_time() - start_cpu_time


@contextmanager
def _record_compilations() -> Iterator[list[Any]]:
    """Yield a list that grows whenever Numba starts or finishes compiling a function.

    This also imports Numba, whose cyclic imports would be unsafe from two threads at once.
    """
    from numba.core import event

    with event.install_recorder("numba:compile") as recorder:
        yield recorder.buffer


@dataclass
class _SharedInput:
    """A value, and its handle on Ray once a task there has used it."""

    value: Any
    ray_handle: Any = None


class AdaptiveExecutor:
    """Submits tasks to threads until Ray would finish the remaining work sooner, and then to Ray.

    Args:
        cpu_count: The number of CPUs that the run may use.
        open_ray_executor: Starts Ray.
        is_kernel_bound: Whether the tasks spend nearly all their time in kernels, without the GIL.
    """

    max_reservation_bytes = math.inf  # This machine's memory is checked before the run.

    def __init__(
        self,
        cpu_count: int,
        open_ray_executor: Callable[[], Executor],
        is_kernel_bound: bool = False,
    ) -> None:
        self._open_ray_executor = open_ray_executor
        self._threads = ThreadExecutor(min(cpu_count, MAX_THREAD_COUNT))
        self._current: Executor = self._threads
        # Because of the GIL, k threads are less than k times as fast as one.
        speedup = self._threads.slot_count ** (0.9 if is_kernel_bound else 0.5)
        self._saved_fraction = 1 / speedup - 1 / cpu_count

    @property
    def is_remote(self) -> bool:
        return self._current.is_remote

    @property
    def slot_count(self) -> int:
        return self._current.slot_count

    @property
    def capacity(self) -> int:
        return self._current.capacity

    def set_demand(self, work_seconds: float) -> None:
        threads = self._threads
        if self.is_remote or threads.warmup_task_count:
            return
        if threads.wall_seconds:  # The estimate includes the time that tasks wait for the GIL.
            work_seconds *= threads.cpu_seconds / threads.wall_seconds
        # With `precision`, only the next checkpoint is known, and past work predicts the remainder.
        expected_seconds = max(work_seconds, threads.cpu_seconds / 2 if work_seconds else 0)
        if expected_seconds * self._saved_fraction > RAY_STARTUP_SECONDS:
            self._current = self._open_ray_executor()

    def put_input(self, value: Any) -> Any:
        return _SharedInput(value)

    def submit(self, task: Task) -> Future[Any]:
        shared_input: _SharedInput = task.shared_input
        if not self.is_remote:
            return self._threads.submit(task._replace(shared_input=shared_input.value))
        if shared_input.ray_handle is None:
            shared_input.ray_handle = self._current.put_input(shared_input.value)
        return self._current.submit(task._replace(shared_input=shared_input.ray_handle))

    def close(self) -> None:
        try:
            if self.is_remote:
                self._current.close()
        finally:
            self._threads.close()

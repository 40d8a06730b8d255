"""Starts tasks and driver-side work, and runs their completion callbacks on the calling thread."""

import math
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from typing import Any

from raysweep.errors import RaysweepError
from raysweep.execution.executor import Executor, run_as_future
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.shared_output import SharedOutput, share_output


class EventLoop(ExitStack):
    """A queue of completion callbacks. As a context manager, it owns the executor.

    Args:
        open_executor: Creates the executor. It is called only if a task has to run.
        directory: The study's `output`.
        is_inline: Whether `run_on_driver` is synchronous. Otherwise it uses a background thread, so
            that workers never wait for the driver's own computations.

    Attributes:
        in_flight_count: The number of tasks whose results are not stored yet.
    """

    def __init__(
        self, open_executor: Callable[[], Executor], directory: StorageDirectory, is_inline: bool
    ) -> None:
        super().__init__()
        self._open_executor, self._work_seconds = open_executor, 0.0
        # The marker file is deleted after the executor has stopped its tasks.
        enter_context = self.enter_context(ExitStack()).enter_context
        self._share_output = cache(lambda: enter_context(share_output(directory)))
        self._executor: Executor | None = None
        self._callbacks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.in_flight_count, self.is_stopping = 0, False
        thread = ThreadPoolExecutor(1, "raysweep-driver")
        self.callback(thread.shutdown, wait=False, cancel_futures=True)
        self.run_on_driver: Any = run_as_future if is_inline else thread.submit

    @property
    def slot_count(self) -> int:
        return self._executor.slot_count if self._executor else 1

    @property
    def is_remote(self) -> bool:
        """Whether an executor is open, and runs its tasks in other processes."""
        return self._executor is not None and self._executor.is_remote

    @property
    def max_reservation_bytes(self) -> float:
        return self._executor.max_reservation_bytes if self._executor else math.inf

    def get_shared_output(self) -> SharedOutput | None:
        """Return the `output` that a task submitted now should try to use, or None."""
        return self._share_output() if self.is_remote else None

    def set_demand(self, work_seconds: float) -> None:
        self._work_seconds = work_seconds
        if self._executor:
            self._executor.set_demand(work_seconds)

    def has_capacity(self) -> bool:
        return self._executor is None or self.in_flight_count < self._executor.capacity

    def get_executor(self) -> Executor:
        if self._executor is None:
            self._executor = self.enter_context(closing(self._open_executor()))
            self._executor.set_demand(self._work_seconds)
        return self._executor

    def call_when_done(self, future: Future[Any], handler: Callable[..., None], *args: Any) -> None:
        """Queue the call `handler(*args, future)` when `future` completes."""
        future.add_done_callback(lambda _: self._callbacks.put(partial(handler, *args, future)))

    def run_next_callback(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._callbacks.get(timeout=timeout)()

    def flush_callbacks(self) -> None:
        """Run the queued callbacks, so that finished results are stored when a run stops early."""
        self.is_stopping = True
        for _ in range(self._callbacks.qsize()):
            with suppress(RaysweepError):
                self._callbacks.get()()
